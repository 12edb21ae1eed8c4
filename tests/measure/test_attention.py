"""Attention and FusedConv: counted apart from convolutions, and never taken for them."""

import sys
import zipfile

import pytest

from fakes import operators, ort_tree, toy_ort
from fakes.devices import NullAsGpu
from ortpatch.formats.results import Check
from ortpatch.host.machine import Gpu
from ortpatch.ort import binary
from ortpatch.source import fix
from ortpatch.support import resources

NONE, PLANNED, QUERIED = ({"queries": queries, "plans": plans} for queries, plans in ((0, 0), (0, 4), (8, 4)))
_HUNK = (resources.PATCHES / "set-sm-version-attention.patch").read_text().split("@@\n")[1]
_SITE = "".join(f"{line[1:]}\n" for line in _HUNK.splitlines() if line.startswith(" "))
_PROGRAM = """
import sys; sys.path.insert(0, sys.argv[1])
import numpy, onnxruntime
session = onnxruntime.InferenceSession("both.onnx", providers=["CUDAExecutionProvider"])
for length in range(20, 25):
    session.run(None, {"x": numpy.zeros((2, 64, length), "float16")})
"""


@pytest.fixture
def bench(ortpatch):
    def run(releases, name, *more, shape="t=100..400"):
        flags = ("--shape", shape, "--runs", "4", "--pattern", "unique", "--device", "null", "--json")
        finished = ortpatch("bench", *releases.split(), "--model", operators.write(name), *flags, *more)
        assert finished.status == 0, finished.out
        return finished.json

    return run


def conclusion(report):
    return " ".join(*report["conclusions"].values())


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "releases", "counts"),
    [
        ("multi_head", "1.27.0 1.28.0 1.32.0", [NONE, QUERIED, QUERIED]),
        ("bert", "1.28.0 1.32.0", [NONE, QUERIED]),
        ("bfloat16", "1.32.0", [QUERIED]),
        ("grouped", "1.28.0 1.32.0", [QUERIED, QUERIED]),
        ("standard", "1.32.0", [QUERIED]),
        ("unfused", "1.32.0", [NONE]),
    ],
)
def test_each_operator_that_goes_to_cudnn(bench, name, releases, counts):
    shape = "t=100..400 total=t last=0" if name == "grouped" else "t=100..400"
    report = bench(releases, name, shape=shape)
    assert [result["attention"] for result in report["results"]] == counts
    assert [result["own_kernels"][0]["attention"] for result in report["results"]] == [NONE] * len(counts)
    assert {verdict["observed"] for verdict in report["verdicts"]} == {None}
    assert ("ORT_ENABLE_CUDNN_FLASH_ATTENTION=0" in conclusion(report)) == (QUERIED in counts)
    assert "sm_90" in report["invocations"][0]["stands_for"]


@pytest.mark.real
@pytest.mark.parametrize(
    "more", [(), ("--pattern", "alternating", "--option", "cudnn_conv_algo_search=DEFAULT")]
)
def test_a_model_with_both_is_judged_by_its_convolutions(bench, more):
    report = bench("1.28.0 1.32.0", "both", *more)
    assert [verdict["observed"] for verdict in report["verdicts"]] == ["regressed", "clean"]
    (newer,) = (r for r in report["results"] if (r["build"], r["pattern"]) == ("1.32.0", "unique"))
    assert (newer["queries"], newer["plans"], newer["attention"]) == (8, 8, QUERIED)
    assert newer["samples"][0]["search_modes"] == ["FALLBACK" if more else "B"]


@pytest.mark.real
def test_a_model_that_computes_a_shape_on_the_device_is_replayed_with_its_attention(bench):
    report = bench("1.32.0", "shape_on_device")
    assert [(r["source"], r["plans"], r["attention"]["plans"]) for r in report["results"]] == [
        ("trace", 8, 4)
    ]


def test_the_callers_choice_of_kernels_is_named(ortpatch, tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_ENABLE_CUDNN_FLASH_ATTENTION", "0")
    flags = "--workload attention --pattern unique --runs 2 --device null --json"
    report = ortpatch("bench", toy_ort.wheel(tmp_path, attention="queries"), *flags.split()).json
    assert conclusion(report).startswith("Every build ran with ORT_ENABLE_CUDNN_FLASH_ATTENTION=0")


@pytest.mark.real
def test_count_tells_them_apart_too(ortpatch, real_index, wheel_1_28):
    operators.write("both")
    site = binary.open_binary(real_index.store, wheel_1_28).root
    counted = ortpatch(
        "count", "--null", wheel_1_28, "--json", "--", sys.executable, "-Bc", _PROGRAM, site
    ).json
    assert counted["shape_changes"] == {"queries": 12, "plans": 8, "attention": QUERIED}
    assert counted["startup"] == {"queries": 4, "plans": 2, "attention": {"queries": 2, "plans": 1}}


@pytest.mark.real
def test_fused_conv_searches_on_each_new_shape_unless_the_search_is_quick(bench):
    report = bench("1.32.0", "fused_conv", "--option", "cudnn_conv_algo_search=EXHAUSTIVE,HEURISTIC")
    assert [(result["searches"], result["plans"]) for result in report["results"]] == [(4, 0), (0, 0)]
    assert "No repair or patch covers that" in conclusion(report)


@pytest.mark.real
def test_a_shape_is_suggested_for_attention(ortpatch):
    finished = ortpatch("bench", "1.32.0", "--model", operators.write("bert"), "--device", "null")
    assert finished.status == 2
    assert "--shape t=100..400" in finished.err


def test_attention_in_fp32_has_nothing_to_count(ortpatch, tmp_path):
    finished = ortpatch("bench", toy_ort.wheel(tmp_path), "--model", operators.write("in_fp32"))
    assert finished.status == 2
    assert "no attention in fp16 or bf16" in finished.err


@pytest.mark.parametrize(("kind", "counts"), [("plans", PLANNED), ("queries", QUERIED)])
def test_another_operators_query_is_not_attentions(ortpatch, tmp_path, kind, counts):
    wheel = toy_ort.wheel(tmp_path, attention=kind, stray=True)
    flags = "--workload attention --pattern unique --runs 4 --device null --json"
    (result,) = ortpatch("bench", wheel, *flags.split()).json["results"]
    assert (result["attention"], result["queries"]) == (counts, counts["queries"] + 4)


def test_attention_that_never_reached_cuda_gives_no_count(ortpatch, tmp_path):
    wheel = toy_ort.wheel(tmp_path, on_cudnn=False)
    finished = ortpatch("bench", wheel, "--workload", "attention", "--pattern", "unique", "--device", "null")
    assert finished.status == 3
    assert "did not run on CUDA" in finished.out


def test_a_lean_build_passes_over_the_workload(ortpatch, tmp_path):
    flags = "--workload attention --workload vocoder --pattern unique --runs 2 --device null --json"
    finished = ortpatch("bench", toy_ort.claiming(tmp_path, profile="lean"), *flags.split())
    assert finished.status == 0
    assert [result["workload"] for result in finished.json["results"]] == ["vocoder"]
    assert "does not run the workload attention" in finished.err


def test_a_plain_hotfix_removes_attentions_queries(ortpatch, tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_ENABLE_CUDNN_FLASH_ATTENTION", "0")  # The answer is about the binary.
    wheel = toy_ort.wheel(tmp_path, affected=False, attention="queries")
    inspected = ortpatch("inspect", wheel, "--expect", "clean", "--json")
    assert inspected.status == 0
    assert inspected.json["affected"] is False
    assert inspected.json["attention"] == QUERIED
    repaired = ortpatch("hotfix", wheel, "--json").json
    assert (repaired["status"], repaired["after"]["attention"]) == ("repaired", PLANNED)


def test_attention_that_cannot_be_run_is_unknown(ortpatch, tmp_path):
    assert ortpatch("inspect", toy_ort.wheel(tmp_path), "--json").json["attention"] is None


@pytest.mark.parametrize(("kind", "status"), [("queries", 1), ("plans", 0)])
def test_the_claim_of_the_patch_is_checked(ortpatch, tmp_path, kind, status):
    claims = {"patches": [{"name": "set-sm-version-attention", "sha256": "", "status": "applies"}]}
    assert ortpatch("inspect", toy_ort.claiming(tmp_path, attention=kind, **claims)).status == status


@pytest.mark.parametrize(("arch", "touched"), [(None, None), (90, True), (86, False)])
def test_doctor_says_whether_this_gpu_is_touched(ortpatch, tmp_path, monkeypatch, arch, touched):
    # The toy takes cuDNN everywhere but on a "GPU" that is too old.
    old = f'self.on_cudnn = not ({arch == 86} and "POSES_AS_GPU" in os.environ)'
    zipfile.ZipFile(toy_ort.wheel(tmp_path, attention="queries", on_start=old)).extractall(
        tmp_path / "site-packages"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))
    monkeypatch.setattr("ortpatch.host.machine.gpu", lambda: arch and Gpu("a GPU", arch, "580", "GPU-0"))
    monkeypatch.setattr("ortpatch.doctor.diagnosis.measure_gain", lambda *_: None)
    monkeypatch.setattr("ortpatch.checks.readiness.readiness", lambda _: (Check(name="", status="pass"), {}))
    monkeypatch.setattr(
        "ortpatch.checks.readiness.GpuDevice", lambda index, **_: NullAsGpu(index, {"POSES_AS_GPU": "1"})
    )
    diagnosis = ortpatch("doctor", "--json").json
    assert diagnosis["attention"] == QUERIED | {"on_this_gpu": touched}
    assert ("On this GPU, fp16" in diagnosis["conclusion"][-1]) == bool(touched)


def test_the_patch_is_read_from_a_source_tree(ortpatch, tmp_path):
    tree = ort_tree.write(tmp_path / "ort", deps="")
    check = ("patch", "--source", tree, "--patch", "set-sm-version-attention", "--json")
    assert ortpatch(*check).json["results"][0]["patches"][0]["status"] == "not for this version"
    file = tree / fix.ATTENTION_FILE
    file.parent.mkdir(parents=True)
    file.write_text(f"void build_graph() {{\n  assert(\n{_SITE};\n  mha_graph->build(handle);\n}}\n")
    before = ortpatch("inspect", tree, "--json").json
    assert before["patches"] == []
    assert "has no call of set_sm_version" in before["notes"][-1]
    assert ortpatch(*check).json["results"][0]["changed"] == [fix.ATTENTION_FILE]
    after = ortpatch("inspect", tree, "--json").json
    assert after["patches"] == ["set-sm-version-attention"]
    assert "on each graph" in after["notes"][-1]
