"""`record`, `count` and `bench --model`, on real ORT and on models whose work depends on values."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from fakes import models, toy_ort
from ortpatch.recording import schema
from ortpatch.wheels import binary

pytestmark = pytest.mark.real

PRELUDE = """\
import numpy as np, onnxruntime as ort, os, pathlib, sys, tempfile, threading
def x(t): return np.linspace(-1, 1, 8 * t, dtype="f").reshape(1, 8, t)
def session(model, options=None, **cuda):
    providers = [("CUDAExecutionProvider", cuda)] if "cuda" in sys.argv else ["CPUExecutionProvider"]
    return ort.InferenceSession(model, options, providers=providers)
"""
EVERY_WAY_TO_RUN = """
options = ort.SessionOptions()
options.optimized_model_filepath, options.intra_op_num_threads = "saved.onnx", 2
options.enable_profiling, options.profile_file_prefix = True, tempfile.mkdtemp(dir=".") + "/"
plain = session(pathlib.Path("plain.onnx"), options)
print(len(os.listdir(options.profile_file_prefix)), session("stale.onnx").get_outputs()[0].shape)
print([o.name for o in plain.get_outputs()], b"ortpatch" in open("saved.onnx", "rb").read(), sys.theirs)
print(plain.run(None, {"x": x(10)}))
print([v.numpy() for v in plain.run_with_ort_values(["y"], {"x": ort.OrtValue.ortvalue_from_numpy(x(11))})])
bound = plain.io_binding()
bound.bind_cpu_input("x", x(12))
try: plain.run_with_iobinding(bound)
except RuntimeError as error: print(error)
bound.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(x(6)))
print(bound.copy_outputs_to_cpu())
try: plain.run_with_iobinding(bound)
except RuntimeError: print(bound.copy_outputs_to_cpu())
for t in (12, 13):
    bound.clear_binding_outputs(); bound.bind_cpu_input("x", x(t)); bound.bind_output("y")
    plain.run_with_iobinding(bound)
    print(bound.copy_outputs_to_cpu(), [v.numpy() for v in bound.get_outputs()])
done, feed = threading.Event(), {"x": x(14)}
plain.run_async(["y"], feed, lambda outputs, *_: (print(outputs), done.set()), None); done.wait()
branch = session("branch.onnx")
for sr in (16000, 8000): print(branch.run(None, {"x": x(20), "sr": np.array(sr)}))
print(session(open("loop.onnx", "rb").read()).run(None, {"x": x(9), "n": np.array(3)}))
for name in ("twins", "stale"): print(session(name + ".onnx").run(None, {"x": x(15)}))
print(session("scan.onnx").run(None, {"x": x(5)[None]}))
options = ort.SessionOptions(); options.optimized_model_filepath = "saved.ort"
session("function.onnx", options); print(session("saved.ort").run(None, {"x": x(5)}))
sys.exit(7)
"""
SHAPES_ALONE = """
for name, lengths in (("plain", (20, 30, 30, 20)), ("plain", (20, 40)), ("function", (9, 9)), ("lstm", (9, 10))):
    made = session(name + ".onnx", cudnn_conv_algo_search="HEURISTIC", device_id=0)
    for t in lengths: made.run(None, {"x": x(t)})
made = session("computed_weight.onnx")
for k in (2, 3, 3): made.run(None, {"x": x(9), "v": np.ones((8, 4, k), "f")})
"""
THREE_LENGTHS_EACH = """
for name in (name for name in sys.argv[1:] if name != "cuda"):
    made = session(name + ".onnx")
    for t in (9, 20, 30): made.run(None, {"x": x(t)})
"""


@pytest.fixture
def app(real_index, wheel_1_28, monkeypatch):
    Path("theirs").mkdir()
    Path("theirs/sitecustomize.py").write_text("import sys; sys.theirs = 'kept'")
    monkeypatch.setenv("PYTHONPATH", f"{binary.open_binary(real_index.store, wheel_1_28).root}:theirs")
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")

    def write(text, *names):
        for name in names:
            models.write(name, external=name == "branch")
        Path("app.py").write_text(PRELUDE + text)
        return [sys.executable, "-B", "app.py"]

    return write


def test_a_program_runs_unchanged_and_its_true_shapes_are_kept(ortpatch, app):
    command = app(EVERY_WAY_TO_RUN, "plain", "branch", "loop", "twins", "stale", "scan", "function")
    finished = ortpatch("record", "--out", "my app", "--", *command)
    assert (finished.status, finished.out) == (
        7,
        subprocess.run(command, capture_output=True, text=True).stdout,
    )
    recording = schema.read(Path("my app"))
    lengths = {
        model.name: [[call.input[2] for call in model.calls(run)] for run in model.sessions[0].runs]
        for model in recording.models
    }
    assert lengths == {
        "plain.onnx": [[t, t - 2] for t in range(10, 15)],
        "branch.onnx": [[20, 18, 16], [20]],
        "model-in-memory.onnx": [[9, 7, 5]],
        "twins.onnx": [[15]],
        "stale.onnx": [[15]],
    }
    assert [word in text for word, text in zip(("Scan", ".ort format"), recording.warnings, strict=True)] == [
        True
    ] * 2
    assert Path("my app", schema.FILE).stat().st_size < 3000  # The weights alone take more.
    results = ortpatch("bench", "1.28.0", "--recording", "my app", "--device", "null", "--json").json[
        "results"
    ]
    assert [(r["startup"]["plans"], r["plans"]) for r in results] == [(2, 8), (1, 0), (3, 1), (3, 0), (1, 0)]


def test_a_replay_counts_what_the_program_itself_does(ortpatch, app):
    command = app(SHAPES_ALONE, "plain", "function", "lstm", "computed_weight")
    counted = ortpatch("count", "--null", "1.28.0", "--json", "--", *command, "cuda").json
    assert (counted["startup"], counted["shape_changes"]) == (
        {"queries": 12, "plans": 7, "attention": {"queries": 0, "plans": 0}},
        {"queries": 8, "plans": 8, "attention": {"queries": 0, "plans": 0}},
    )
    assert ["cannot be trusted" in warning for warning in counted["warnings"]] == [True]
    assert ortpatch("record", "--", *command, "cuda").status == 0  # With no CUDA here, it falls back.
    report = ortpatch(
        "bench", "1.28.0", "--recording", "recording", "--device", "null", "--out", "out", "--json"
    ).json
    for name in ("queries", "plans"):
        assert sum(result[name] for result in report["results"]) == counted["shape_changes"][name]
        assert sum(result["startup"][name] for result in report["results"]) == counted["startup"][name]
    assert report["results"][0]["options"] == {"cudnn_conv_algo_search": "HEURISTIC"}
    page = Path("out/report.md").read_text()
    assert all(part in page for part in (report["results"][0]["model_sha256"], "1,8,20..40", "**Plans**:"))
    assert "8 cuDNN plans and 8 device queries" in page.partition("### Conclusion")[2]


def test_a_replay_is_not_misled_by_declared_shapes_or_equal_nodes(ortpatch, app):
    names = ["stale_output", "stale_loop", "twin_chains", "twin_outputs", "alike_weights"]
    truth = dict.fromkeys(names, 4)  # Two convolutions, on two new shapes.
    command = app(THREE_LENGTHS_EACH, *truth)
    counted = ortpatch("count", "--null", "1.28.0", "--json", "--", *command, *truth, "cuda").json
    assert counted["shape_changes"]["plans"] == sum(truth.values())
    ortpatch("record", "--", *command, *truth)
    assert {r["workload"][11:-5]: r["plans"] for r in replayed(ortpatch)["results"]} == truth


def test_sessions_that_run_once_get_no_invented_count(ortpatch, app):
    once = "for t in (9, 12, 15): session('loop.onnx').run(None, {'x': x(t), 'n': np.array(3)})"
    ortpatch("record", "--", *app(once, "loop"))
    report = replayed(ortpatch)
    assert [(r["startup"]["plans"], r["plans"]) for r in report["results"]] == [(9, 0)]
    (said,) = map(" ".join, report["conclusions"].values())
    assert ("3 sessions" in said, "No step is needed" in said) == (True, False)


def replayed(ortpatch):
    return ortpatch("bench", "1.28.0", "--recording", "recording", "--device", "null", "--json").json


def test_count_says_when_it_did_not_count_the_target(ortpatch, app, tmp_path):
    command = app("session('plain.onnx').run(None, {'x': x(9)})", "plain")
    assert "did not ask for CUDA" in ortpatch("count", "--null", "1.28.0", "--", *command).err
    said = ortpatch("count", "--null", toy_ort.wheel(tmp_path), "--", *command, "cuda").err
    assert ("fell back to the CPU" in said, "another ORT than the target: 1.28.0" in said) == (True, True)


def test_a_long_run_is_cut_at_the_limit_and_an_earlier_recording_is_kept(ortpatch, app, monkeypatch):
    command = app("made = session('plain.onnx')\nfor t in range(9, 20): made.run(None, {'x': x(t)})", "plain")
    monkeypatch.setattr(schema, "MAX_RUNS", 4)
    Path("recording").mkdir()
    Path("recording", schema.FILE).write_text("mine")
    made = ortpatch("record", "--json", "--", *command).json
    assert (made["models"][0]["runs"], "only its first 4 runs" in made["warnings"][0]) == (4, True)
    assert [file.read_text() for file in Path("recording").glob("earlier-*")] == ["mine"]


def bench(ortpatch, target, *cases):
    flags = [word for name, shape in cases for word in ("--model", models.write(name), "--shape", shape)]
    return ortpatch(
        "bench", target, "--device", "null", "--runs", "4", "--pattern", "unique", "--json", *flags
    )


def test_a_model_gets_its_true_count(ortpatch):
    cases = {
        ("lstm", "t=100..400"): 4,
        ("branch", "t=100..400 sr=16000"): 12,
        ("branch", "t=100..400 sr=8000"): 4,
        ("function", "t=100..400"): 4,
        ("streaming", "t=100..400 past=0"): 4,
        ("loop", "t=100..400 n=3"): 12,
        ("durations", "t=100..400"): 8,
        ("scan", "n=2 t=9..30"): 4,
        ("double", "t=100..400"): 4,
    }
    assert [result["queries"] for result in bench(ortpatch, "1.28.0", *cases).json["results"]] == list(
        cases.values()
    )
    assert "--device gpu" in bench(ortpatch, "1.28.0", ("double_durations", "t=9..30")).json["cure"]
    assert "fails on the CPU" in bench(ortpatch, "1.28.0", ("branch", "t=1..6 sr=16000")).json["error"]


def test_the_cpu_run_works_through_the_c_api(ortpatch, real_index, wheel_1_28):
    Path("lib").mkdir()
    for library in binary.open_binary(real_index.store, wheel_1_28).provider.parent.glob("libonnxruntime*"):
        Path("lib", library.name).symlink_to(library)
    assert bench(ortpatch, "lib", ("branch", "t=100..400 sr=8000")).json["results"][0]["queries"] == 4


def test_a_suggested_shape_runs(ortpatch):
    names = ("stride_32", "batch_only", "length_named_n")
    refusals = [bench(ortpatch, "1.28.0", (name, "")).json for name in names]
    assert all("Its inputs are:" in refusal["error"] for refusal in refusals)
    specs = [shlex.split(refusal["cure"].partition("--shape")[2])[0] for refusal in refusals]
    finished = bench(ortpatch, "1.28.0", *zip(names, specs, strict=True))
    assert [result["queries"] for result in finished.json["results"]] == [8, 4, 4], json.dumps(specs)
