"""Official wheels, on the null device."""

import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from fakes.devices import NullAsGpu
from ortpatch.compile import graft, vtables
from ortpatch.host import compilers
from ortpatch.ort import binary
from ortpatch.support.errors import CheckFailedError
from ortpatch.workloads import generated, model

pytestmark = pytest.mark.real


README = Path(__file__).parents[2] / "README.md"


def rows_of(text):
    """Without attention's plans, whose number varies by chance."""
    return re.findall(r"(?m)^(1\.\d\d\S* +\S+ +\d+ +\d+ +\d+) +\d+  (\S.*?) *$", text)


def test_the_default_matrix(ortpatch):
    finished = ortpatch("matrix", "--device", "null", "--out", "out", "--json")
    assert (finished.status, {verdict["verdict"] for verdict in finished.json["verdicts"]}) == (0, {"pass"})
    plans = {(r["build"], r["workload"], r["pattern"]): r["plans"] for r in finished.json["results"]}
    assert [plans[build, "fastconformer", "unique"] for build in ("1.32", "1.32-fast")] == [20 * 77, 20 * 8]
    queries = {}
    for result in finished.json["results"]:
        queries.setdefault((result["workload"], result["pattern"]), {})[result["build"]] = result["queries"]
    clean = dict.fromkeys(["1.27", "1.28", "1.28-hotfix", "1.32", "1.32-fast"], 0)
    for workload, convolutions in (("fastconformer", 77), ("vocoder", 23)):
        assert queries[workload, "fixed"] == clean
        assert (
            queries[workload, "alternating"]
            == queries[workload, "unique"]
            == clean | {"1.28": 20 * convolutions}
        )
    attention = {r["build"]: r["attention"] for r in finished.json["results"] if r["workload"] == "attention"}
    assert {build for build, counts in attention.items() if counts["queries"]} == {"1.28", "1.32"}
    assert {build for build, counts in attention.items() if not counts["plans"]} == {"1.27"}
    (said,) = finished.json["conclusions"].values()
    assert said[0].endswith("`ortpatch hotfix --install --fast` cuts 100 plans to 22.")
    assert "arrive with frontend 1.24.0 in 1.28, and there are none in 1.32" in said[1]
    assert said[3].startswith("From 1.28 on, attention needs plans")
    folder = Path("out")
    printed = ortpatch("report", folder).out
    assert len(printed.splitlines()) <= 23  # Two more say where the full report is.
    assert "\n".join(said[:4]) in printed
    assert rows_of(README.read_text()) == rows_of(printed) != []
    assert " ".join(said[:4]) in (folder / "report.md").read_text().splitlines()[:20]


@pytest.mark.parametrize(
    "expected",
    [
        ("1.26.0", "1.12.0", 12, False),
        ("1.27.0", "1.12.0", 13, False, "8f0278c77b"),
        ("1.28.0", "1.24.0", 13, True, "0368187f84"),
        ("1.32.0", "1.27.0", 13, False, "adf4e9713"),
    ],
    ids=lambda expected: expected[0],
)
def test_inspect(ortpatch, expected):
    found = ortpatch("inspect", expected[0], "--json").json
    fields = ("ort_version", "cudnn_frontend", "cuda_major", "affected", "ort_commit")[: len(expected)]
    assert tuple(found[field] for field in fields) == expected
    assert 90 in found["architectures"]
    # A key with stray bytes in it can cost a length more than one plan.
    queries, plans = found["attention"].values()
    assert queries == 2 * plans
    assert (plans >= 4) == (expected[0] >= "1.28")


def test_no_option_changes_the_count_and_the_search_mode_reaches_cudnn(ortpatch):
    base = (
        "bench",
        "1.28.0",
        "--device",
        "null",
        "--workload",
        "fastconformer",
        "--pattern",
        "unique",
        "--runs",
        "2",
        "--json",
    )
    results = ortpatch(
        *base,
        "--option",
        "cudnn_conv_algo_search=HEURISTIC,EXHAUSTIVE,DEFAULT",
        "--option",
        "use_tf32=0",
        "--option",
        "fuse_conv_bias=0,1",
    ).json["results"]
    assert {(r["queries"], *r["samples"][0]["search_modes"]) for r in results} == {
        (154, "A"),
        (154, "B"),
        (154, "FALLBACK"),
    }
    misspelt = ortpatch(*base, "--option", "use_tf23=0")
    assert misspelt.status == 3
    assert "use_tf23" in misspelt.json["results"][0]["message"]


def test_every_conformance_case_reaches_cudnn_in_each_search(ortpatch):
    flags = "--device null --workload conformance --option cudnn_conv_algo_search=HEURISTIC,EXHAUSTIVE --json"
    samples = [result["samples"][0] for result in ortpatch("bench", "1.28.0", *flags.split()).json["results"]]
    assert [[case["status"] for case in sample["cases"]] for sample in samples] == [["ran"] * 48] * 2
    assert [sample["search_modes"] for sample in samples] == [["A"], ["B"]]


@pytest.mark.slow
def test_a_c_api_archive_driven_by_a_c_program(ortpatch, wheel_1_28, real_index, monkeypatch, tmp_path):
    monkeypatch.setenv("ORTPATCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(compilers, "_zig", lambda index, to, zig=compilers._zig: zig(real_index, to))
    libraries = binary.open_binary(real_index.store, wheel_1_28).provider.parent
    links = {"libonnxruntime.so": "libonnxruntime.so.1", "libonnxruntime.so.1": "libonnxruntime.so.1.28.0"}
    archive = Path("onnxruntime-gpu_cuda13-1.28.0.tar")  # Compression is tested on small archives.
    Path("ort/lib64").mkdir(parents=True)
    for library in libraries.glob("libonnxruntime*"):
        shutil.copy(library, "ort/lib64")
    for name, target in links.items():
        Path("ort/lib64", name).symlink_to(target)
    with tarfile.open(archive, "w") as tar:
        tar.add("ort")

    output = ortpatch("hotfix", archive, "--json").json["output"]
    subprocess.run(["tar", "-xf", output, "--one-top-level=fixed"], check=True)
    assert Path("fixed/ort/lib64/libonnxruntime.so").readlink() == Path("libonnxruntime.so.1")
    subprocess.run(
        [
            "cc",
            "-w",
            "-std=gnu11",
            Path(__file__).parents[1] / "native" / "c_api_user.c",
            "-o",
            "user",
            "-ldl",
        ],
        check=True,
    )
    vocoder = model.read(generated.model_file(real_index.store, "vocoder", 0))

    def queries(folder):
        core = Path(folder, "lib64/libonnxruntime.so").absolute()
        counted = ortpatch(
            "count", "--null", "ort", "--json", "--", "./user", core, vocoder.path, *vocoder.outputs
        ).json
        assert counted["exit_status"] == 0
        return counted["queries"]

    assert queries("ort") > 10 * vocoder.convolutions
    assert queries("fixed/ort") == 1
    shutil.rmtree(tmp_path)  # Over a gigabyte.


def test_graft_checks_tell_real_releases_apart(real_index, wheel_1_28):
    official = binary.open_binary(real_index.store, wheel_1_28)
    other = binary.open_binary(real_index.store, real_index.wheel("onnxruntime-gpu", "1.32.0"))
    conv = "onnxruntime/core/providers/cuda/nn/conv.cc"
    graft.require_same_source(official, "0368187f84" + "0" * 30, [conv])
    graft.require_same_host(official, 820)
    graft.require_same_interfaces(official, official.provider)
    for refused in (
        lambda: graft.require_same_source(official, "33ca962823" + "0" * 30, [conv]),
        lambda: graft.require_same_source(
            official, "0368187f84", ["onnxruntime/core/session/inference_session.cc"]
        ),
        lambda: graft.require_same_host(official, vtables.slots(other.core, "ProviderHostImpl")),
        lambda: graft.require_same_interfaces(official, other.provider),
    ):
        with pytest.raises(CheckFailedError, match="graft is refused"):
            refused()


def test_bisecting_releases(ortpatch):
    found = ortpatch("bisect", "releases", "1.26.0", "1.28.0", "--json").json
    assert (found["last_good"], found["first_bad"]) == ("1.27.0", "1.28.0")


def test_breakdown_sees_each_phase_and_the_cpu_runs_no_cuda(ortpatch, real_index, wheel_1_28, monkeypatch):
    """Through the C API. The null libraries pose as a GPU, so only the presence of a time means anything."""
    monkeypatch.setattr("ortpatch.measure.devices.choose", lambda name, index: NullAsGpu(index))
    Path("lib").mkdir()
    for library in binary.open_binary(real_index.store, wheel_1_28).provider.parent.glob("libonnxruntime*"):
        Path("lib", library.name).symlink_to(library)
    flags = "--workload vocoder --shape t=8..40 --pattern unique --runs 2 --rounds 1 --cpu --breakdown --json"
    on_gpu, on_cpu = (
        result["samples"][0] for result in ortpatch("bench", "lib", *flags.split()).json["results"]
    )
    assert [ms > 0 for ms in on_gpu["timing"]["cudnn_ms"].values()] == [True] * 5
    assert 50 < on_gpu["timing"]["host_mb"] < 2000
    assert (on_gpu["plans"], on_cpu["plans"]) == ([23, 23], [0, 0])
