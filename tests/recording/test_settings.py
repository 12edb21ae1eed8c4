"""Where and how each session ran: what a recording keeps of that, and what it must not keep."""

import json
from pathlib import Path

import pytest

from ortpatch import catalogue
from ortpatch.config.settings import WorkloadSettings
from ortpatch.recording import schema

STORED = Path(__file__).parents[1] / "formats/0.3.0/recording.json"
ATTENTION = "ORT_ENABLE_CUDNN_FLASH_ATTENTION"


@pytest.mark.real
def test_no_path_or_address_is_kept_and_what_is_left_out_is_named(ortpatch, app):
    program = """
os.environ.update(ORT_ENABLE_XQA="/s3cr3t", CUDNN_ERRATA_JSON_FILE="s3cr3t", ORTPATCH_SPEED="0", ORT_KEY="s3cr3t", NVIDIA_TF32_OVERRIDE="0")
cuda = {"user_compute_stream": 140737488355328, "sdpa_kernel": 140737488355328, "cudnn_conv_algo_search": "s3cr3t",
        "use_tf32": False, "enable_cuda_graph": 1}
use(ort.InferenceSession("plain.onnx", providers=[("TensorrtExecutionProvider", {"trt_engine_cache_path": "s3cr3t"}), ("CUDAExecutionProvider", cuda)]))
"""
    assert "A replay runs on CUDA, as it asked" in ortpatch("record", "--", *app(program, "plain")).err
    recording = schema.read(Path("recording"))
    (session,) = recording.models[0].sessions
    assert (session.options, session.variables) == ({"use_tf32": "0"}, {"NVIDIA_TF32_OVERRIDE": "0"})
    named = ["TensorrtExecutionProvider", "CUDA graph", "cudnn_conv_algo_search", "sdpa_kernel"]
    named += ["ORT_ENABLE_XQA", "CUDNN_ERRATA_JSON_FILE", "ORTPATCH_SPEED"]
    assert all(name in warning for name, warning in zip(named, recording.warnings, strict=True))
    text = schema.dump(recording)
    assert "s3cr3t" not in text
    assert "140737488355328" not in text


@pytest.mark.real
def test_runs_on_the_cpu_use_up_no_limit(ortpatch, app, monkeypatch):
    program = """
on_cpu = ort.InferenceSession("function.onnx", providers=["CPUExecutionProvider"]); use(on_cpu)
on_cuda = session("plain.onnx"); use(on_cpu, range(9, 30)); use(on_cuda)
"""
    monkeypatch.setattr(schema, "MAX_RUNS", 4)
    made = ortpatch("record", "--json", "--", *app(program, "function", "plain"), "cuda").json
    assert [(model["name"], model["runs"]) for model in made["models"]] == [("plain.onnx", 3)]
    assert made["warnings"] == [
        "Runs of function.onnx on the CPU are left out, as other sessions asked for CUDA."
    ]


@pytest.mark.real
def test_count_says_what_was_in_force(ortpatch, app):
    program = f"""
options = ort.SessionOptions(); options.add_provider("CUDAExecutionProvider", {{"cudnn_conv_algo_search": "DEFAULT"}})
os.putenv("{ATTENTION}", "0"); ort.InferenceSession("plain.onnx", options)
"""
    said = ortpatch("count", "--null", "1.28.0", "--", *app(program, "plain")).err
    assert f"1 session ran on CUDA with cudnn_conv_algo_search=DEFAULT, {ATTENTION}=0." in said


def test_the_callers_own_variable_wins(store, monkeypatch):
    def variables():
        return [case.env for case in catalogue.cases(store, "app", WorkloadSettings(recording=STORED))]

    monkeypatch.delenv(ATTENTION, raising=False)
    assert variables() == [{}, {ATTENTION: "0"}]
    monkeypatch.setenv(ATTENTION, "1")
    assert variables() == [{}, {}]


@pytest.mark.parametrize("variables", [{"LD_PRELOAD": "1"}, {ATTENTION: "/a/path"}])
def test_a_recording_can_set_no_other_variable(ortpatch, variables):
    document = json.loads(STORED.read_text())
    document["models"][0]["sessions"][0]["variables"] = variables
    Path(schema.FILE).write_text(json.dumps(document))
    finished = ortpatch("bench", "--recording", ".")
    assert finished.status == 2
    assert "variables" in finished.err
