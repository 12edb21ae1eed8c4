"""What a recording holds, and whether its replay counts what the program does, on real ORT."""

import subprocess
import time
from pathlib import Path

import pytest

from fakes import models, operators, toy_ort
from fakes.programs import other_warnings, replayed
from ortpatch.recording import recorder, schema

pytestmark = pytest.mark.real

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
given, made = ort.capi._pybind_state.OrtValueVector(), ort.capi._pybind_state.OrtValueVector()
kept = ort.OrtValue.ortvalue_from_numpy(x(15)); given.push_back(kept._ortvalue)
plain.run_with_ortvaluevector(ort.RunOptions(), ["x"], given, ["y"], made, [ort.OrtDevice.make("cpu", 0)._ort_device])
print(made[0].numpy(), len(plain.get_output_memory_infos()))
branch = session("branch.onnx")
for sr in (16000, 8000): print(branch.run(None, {"x": x(20), "sr": np.array(sr)}))
print(session(open("loop.onnx", "rb").read()).run(None, {"x": x(9), "n": np.array(3)}))
for name in ("common", "stale"): print(session(name + ".onnx").run(None, {"x": x(15)}))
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
THREAD_FOR_EACH_REQUEST = """
import time
made = session("plain.onnx")
for t in (9, 20, 9):
    thread = threading.Thread(target=made.run, args=(None, {"x": x(t)}))
    thread.start(); thread.join(); time.sleep(0.02)
"""
THREE_LENGTHS_EACH = """
for name in (name for name in sys.argv[1:] if name != "cuda"):
    made = session(name + ".onnx")
    for t in (9, 20, 30): made.run(None, {"x": x(t)})
"""


def test_a_program_runs_unchanged_and_its_true_shapes_are_kept(ortpatch, app):
    command = app(EVERY_WAY_TO_RUN, "plain", "branch", "loop", "common", "stale", "scan", "function")
    finished = ortpatch("record", "--out", "my app", "--", *command)
    assert finished.status == 7
    assert finished.out == subprocess.run(command, capture_output=True, text=True).stdout
    recording = schema.read(Path("my app"))
    lengths = {
        model.name: [[call.shapes[0][2] for call in model.calls(run)] for run in model.sessions[0].runs]
        for model in recording.models
    }
    assert lengths == {
        "plain.onnx": [[t, t - 2] for t in range(10, 16)],
        "branch.onnx": [[20, 18, 16], [20]],
        "model-in-memory.onnx": [[9, 7, 5]],
        "common.onnx": [[15]],
        "stale.onnx": [[15]],
    }
    about_scan, about_format = other_warnings(recording.warnings)
    assert "Scan" in about_scan
    assert ".ort format" in about_format
    assert Path("my app", schema.FILE).stat().st_size < 3000  # The weights alone take more.
    results = replayed(ortpatch, "my app")["results"]
    assert [(r["startup"]["plans"], r["plans"]) for r in results] == [(2, 10), (3, 1), (3, 0), (1, 0), (1, 0)]


def test_a_thread_for_each_request_is_warned_of(ortpatch, app):
    """Such threads live one after another, so Python gives them all one `get_ident`."""
    assert ortpatch("record", "--", *app(THREAD_FOR_EACH_REQUEST, "plain")).status == 0
    (warning,) = other_warnings(schema.read(Path("recording")).warnings)
    assert warning.startswith("Several threads ran plain.onnx")


def test_a_replay_counts_what_the_program_itself_does(ortpatch, app):
    command = app(SHAPES_ALONE, "plain", "function", "lstm", "computed_weight")
    counted = ortpatch("count", "--null", "1.28.0", "--json", "--", *command, "cuda").json
    assert counted["startup"] == {"queries": 12, "plans": 7, "attention": {"queries": 0, "plans": 0}}
    assert counted["shape_changes"] == {"queries": 8, "plans": 8, "attention": {"queries": 0, "plans": 0}}
    (warning,) = counted["warnings"]
    assert "cannot be trusted. Use `ortpatch record`" in warning
    assert ortpatch("record", "--", *command, "cuda").status == 0  # With no CUDA here, it falls back.
    report = ortpatch(
        "bench", "1.28.0", "--recording", "recording", "--device", "null", "--out", "out", "--json"
    ).json
    for name in ("queries", "plans"):
        assert sum(result[name] for result in report["results"]) == counted["shape_changes"][name]
        assert sum(result["startup"][name] for result in report["results"]) == counted["startup"][name]
    assert report["results"][0]["options"] == {"cudnn_conv_algo_search": "HEURISTIC"}
    page = Path("out/report.md").read_text()
    assert report["results"][0]["model_sha256"] in page
    assert "1,8,20..40" in page
    assert "**Plans**:" in page
    assert "your changes of shape cost 8 plans" in page.partition("<details>")[0]


def test_a_replay_is_not_misled_by_declared_shapes_or_common_subexpressions(ortpatch, app):
    names = ["stale_output", "stale_loop", "common_chains", "common_output", "alike_weights"]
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
    (conclusion,) = map(" ".join, report["conclusions"].values())
    assert "3 sessions" in conclusion
    assert "need no repair" not in conclusion


def test_count_says_when_it_did_not_count_the_target(ortpatch, app, tmp_path):
    command = app("session('plain.onnx').run(None, {'x': x(9)})", "plain")
    assert "did not ask for CUDA" in ortpatch("count", "--null", "1.28.0", "--", *command).err
    printed = ortpatch("count", "--null", toy_ort.wheel(tmp_path), "--", *command, "cuda").err
    assert "fell back to the CPU" in printed
    assert "another ORT than the target: 1.28.0" in printed


def test_a_long_run_is_cut_at_the_limit_and_an_earlier_recording_is_kept(ortpatch, app, monkeypatch):
    program = "for name in 'no_convolution', 'plain': use(session(name + '.onnx'), range(9, 20))"
    command = app(program, "no_convolution", "plain")
    monkeypatch.setattr(schema, "MAX_RUNS", 4)
    Path("recording").mkdir()
    Path("recording", schema.FILE).write_text("mine")
    made = ortpatch("record", "--json", "--", *command).json
    assert made["models"][0]["runs"] == 4
    assert "only its first 4 runs" in made["warnings"][-1]
    assert [file.read_text() for file in Path("recording").glob("earlier-*")] == ["mine"]


EVERY_SLOW_KIND = """
half = lambda *dims: np.zeros(dims, "e")
def bfloat16(t): return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.zeros((1, 8, t), "u2"), 16)
FEEDS = {
    "multi_head": lambda t: {"x": half(2, t, 64)},
    "bert": lambda t: {"x": half(2, t, 64)},
    "bfloat16": lambda t: {"x": np.zeros((2, t, 64), "f")},
    "in_fp32": lambda t: {"x": np.zeros((2, t, 64), "f")},
    "both": lambda t: {"x": half(2, 64, t)},
    "grouped": lambda t: {"x": half(1, t, 128), "k": half(1, t, 64), "last": np.int32([t - 1]), "total": np.array(t, "i")},
    "standard": lambda t: {"q": half(1, 2, 1, 64), "x": half(1, 2, t, 64), "total": np.array([t])},
    "fused_conv": lambda t: {"x": np.zeros((1, 8, 8, t), "f")},
}
for name, feed in FEEDS.items():
    made = session(name + ".onnx")
    for t in (16, 24, 40): made.run(None, feed(t))
if "cuda" in sys.argv:  # The CPU has no such Conv.
    made, twice = session("bfloat16_loop.onnx"), ort.OrtValue.ortvalue_from_numpy(np.array(2))
    for t in (16, 24): made.run_with_ort_values(["y"], {"x": bfloat16(t), "n": twice})
"""


def test_attention_fused_convolutions_and_bfloat16_replay_as_they_count(ortpatch, app, on_null_device):
    for name in ("multi_head", "bert", "bfloat16", "in_fp32", "both", "grouped", "standard", "fused_conv"):
        operators.write(name)
    models.write("bfloat16_loop", opset=22)
    command = app(EVERY_SLOW_KIND)
    counted = ortpatch("count", "--null", "1.28.0", "--json", "--", *command, "cuda").json
    assert ortpatch("record", "--json", "--", *on_null_device, *command, "cuda").json["warnings"] == []
    report = replayed(ortpatch)
    by_name = {result["workload"][11:-5]: result for result in report["results"]}
    assert "in_fp32" not in by_name
    assert by_name["fused_conv"]["searches"] == 2
    assert by_name["bfloat16_loop"]["runs"] == 1
    for name in ("queries", "plans"):
        assert sum(r[name] for r in by_name.values()) == counted["shape_changes"][name]
        of_attention = sum(r["attention"][name] for r in by_name.values())
        assert of_attention == counted["shape_changes"]["attention"][name]
        assert of_attention > 0
    assert sum(r["startup"]["plans"] for r in by_name.values()) == counted["startup"]["plans"]
    assert "Attention needs no plans with" in " ".join(*report["conclusions"].values())


def test_format_1_replays_with_the_counts_that_its_release_gave(ortpatch):
    results = replayed(ortpatch, Path(__file__).parents[1] / "formats/c1fee5f/recording.json")["results"]
    assert [(r["startup"]["plans"], r["plans"], r["queries"]) for r in results] == [
        (4, 6, 6),
        (1, 0, 0),
        (1, 1, 1),
        (1, 1, 1),
    ]


def test_shapes_that_follow_from_data_are_found_wherever_the_weights_are(ortpatch, app):
    models.write("durations", external=True)
    command = app("""
os.mkdir("elsewhere"); os.rename("durations.data", "elsewhere/durations.data")
options = ort.SessionOptions()
options.add_session_config_entry("session.model_external_initializers_file_folder_path", "elsewhere")
made, random = session(open("durations.onnx", "rb").read(), options), np.random.default_rng(0)
os.chdir("/")
for values in random.normal(size=(5, 1, 8, 30)).astype("f"):
    print(made.run(None, {"x": values})[0].shape[2] + 2)
bound = made.io_binding(); bound.bind_output("y")
bound.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(values)); made.run_with_iobinding(bound)
print(bound.get_outputs()[0].shape()[2] + 2)
""")
    lengths = list(map(int, ortpatch("record", "--", *command).out.split()))
    (model,) = schema.read(Path("recording")).models
    assert [model.calls(run)[1].shapes[0][2] for run in model.sessions[0].runs] == lengths
    assert len(set(lengths)) > 3


def test_a_shape_tracer_that_falls_behind_says_so(ortpatch, app, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_WAITING_BYTES", 0)
    program = "for name in 'durations', 'plain':\n  made = session(name + '.onnx')\n  for t in range(9, 59): made.run(None, {'x': x(t)})"
    made = ortpatch("record", "--json", "--", *app(program, "durations", "plain")).json
    runs = {model["name"]: model["runs"] for model in made["models"]}
    assert runs["plain.onnx"] == 50
    assert other_warnings(made["warnings"]) == [
        f"The recording leaves out {50 - runs['durations.onnx']} runs of durations.onnx: the shape tracer fell behind."
    ]


def test_a_long_wait_for_the_shape_tracer_saves_as_it_goes(ortpatch, app, monkeypatch):
    file = Path("recording", schema.FILE)
    calls, warnings_meanwhile = [], []

    def trace_slowly(tracer, *arguments, trace=recorder.ShapeTracer.trace):
        calls.append(arguments)
        if len(calls) == 2:  # The second run waits until the first is saved.
            deadline = time.monotonic() + 100
            while not file.exists() and time.monotonic() < deadline:
                time.sleep(0.1)
            warnings_meanwhile.extend(schema.read(file).warnings)
        return trace(tracer, *arguments)

    monkeypatch.setattr(recorder.ShapeTracer, "trace", trace_slowly)
    made = ortpatch("record", "--json", "--", *app("use(session('plain.onnx'))", "plain")).json
    (warning,) = other_warnings(warnings_meanwhile)
    assert "were not worked out in time" in warning
    assert made["models"][0]["runs"] == 3
    assert other_warnings(made["warnings"]) == []
    assert list(file.parent.iterdir()) == [file]


HIDDEN_DECIDERS = """
made = session("optional.onnx")
for t in (5, 6): made.run(None, {"x": x(10), "more": x(t)})
made = session("overridable.onnx")
for t in (7, 8): made.run(None, {"wx": x(t)})
made = session("dynamic_slice.onnx")
for end in (9, 10): made.run(None, {"x": x(30), "end": np.array([end])})
made, length = session("growing.onnx"), ort.OrtValue.ortvalue_from_numpy(np.array([11]))
bound = made.io_binding(); bound.bind_cpu_input("x", x(30)); bound.bind_output("y")
bound.bind_ortvalue_input("end", length); bound.bind_ortvalue_output("next", length)
made.run_with_iobinding(bound)
session("unsorted.onnx").run(None, {"x": x(12).astype("e")})
options, given = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(np.array([2]))
options.add_initializer("axes", given); session("growing.onnx", options)
session("sequence.onnx").run(None, {"xs": [x(5), x(6)]})
"""


def test_whatever_decides_a_shape_is_followed_or_named(ortpatch, app):
    names = "optional", "overridable", "dynamic_slice", "growing", "unsorted", "sequence"
    command = app(HIDDEN_DECIDERS, *names)
    models.write("dynamic_slice", opset=9)
    finished = ortpatch("record", "--", *command)
    assert finished.status == 0, finished.err
    recording = schema.read(Path("recording"))
    lengths = [m.calls(run)[0].shapes[0][2] for m in recording.models for run in m.sessions[0].runs]
    assert lengths == [15, 16, 7, 8, 9, 10, 11, 12]
    assert recording.models[-1].convolutions[0].dtype == "float16"
    about_weights, about_sequence = other_warnings(recording.warnings)
    assert "gives weights" in about_weights
    assert "no plain tensor" not in about_weights
    assert "no plain tensor" in about_sequence
    assert "gives weights" not in about_sequence
