"""A count of zero needs evidence that the work reached cuDNN. These builds go wrong on purpose."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from fakes import toy_ort
from fakes.devices import NullAsGpu
from ortpatch.fetch.index import Index
from ortpatch.measure import sampling
from ortpatch.measure.devices import GpuDevice
from ortpatch.measure.launch import native_library
from ortpatch.ort import elf
from ortpatch.support import platforms
from ortpatch.support.errors import UnavailableError

QUICK = ("--device", "null", "--workload", "vocoder", "--pattern", "unique", "--runs", "5", "--json")


@pytest.fixture
def bench(ortpatch, tmp_path):
    return lambda *more, **kind: ortpatch("bench", toy_ort.wheel(tmp_path, **kind), *QUICK, *more)


@pytest.mark.parametrize("kind", [{}, {"major": 12}, {"by_dlsym": True}])
def test_queries_are_counted_however_they_are_bound(bench, kind):
    (result,) = bench(**kind).json["results"]
    assert (result["queries"], result["plans"], result["runs"], result["device"]) == (5, 5, 5, "null")
    assert [(sample["timing"], sample["outputs"]) for sample in result["samples"]] == [(None, [])]


@pytest.mark.parametrize(
    ("kind", "status", "message"),
    [
        ({"on_start": "self.name = 'CPUExecutionProvider'"}, "error", "fell back to the CPU"),
        ({"on_cudnn": False}, "error", "No convolution went to cuDNN"),
        ({"on_start": "self.mode = 1"}, "error", "HEURISTIC did not reach cuDNN"),
        ({"on_run": "os.abort()"}, "error", "ended early (Aborted)"),
        ({"on_run": "raise Exception('Kernel not found')"}, "error", "--optimization basic"),
        (
            {"on_start": "run = self.provider.run; self.provider.run = lambda *_: run(0, 0)"},
            "not-observable",
            "built a plan",
        ),
        ({"static": True}, "not-observable", "links no shared CUDA"),
        ({"silent": True}, "not-observable", "saw no query at all"),
    ],
)
def test_never_a_clean_zero(bench, kind, status, message):
    finished = bench(affected=False, **kind)
    (result,) = finished.json["results"]
    assert finished.status == 3
    assert result["status"] == status
    assert result["queries"] is None
    assert message in result["message"]


@pytest.mark.parametrize(
    ("pattern", "changes_seen", "status"),
    [("alternating", 1, "not-observable"), ("alternating", 2, "ok"), ("unique", 2, "not-observable")],
)
def test_changing_shapes_must_be_seen_to_reach_a_convolution(
    ortpatch, tmp_path, pattern, changes_seen, status
):
    """The first run always builds plans. A build that keeps them does so once more, and then never."""
    new = f"run, new = self.provider.run, [1] * {changes_seen}"
    on_start = f"{new}; self.provider.run = lambda _, mode: run(new.pop() if new else 0, mode)"
    wheel = toy_ort.wheel(tmp_path, affected=False, on_start=on_start)
    flags = [flag.replace("unique", pattern) for flag in QUICK]
    assert ortpatch("bench", wheel, *flags).json["results"][0]["status"] == status


@pytest.mark.parametrize(("affected", "verdict"), [(True, "fail"), (False, "pass")])
def test_a_build_that_keeps_its_plans_is_judged_by_a_new_shape(
    ortpatch, tmp_path, matrix_file, affected, verdict
):
    keeps = "run, new = self.provider.run, [1, 1]; self.provider.run = lambda _, mode: run(new.pop() if new else 0, mode)"
    wheel = toy_ort.wheel(tmp_path, affected=affected, on_start=keeps)
    matrix_file(f"builds: {{a: {{wheel: '{wheel}', expect: clean}}}}")
    report = ortpatch("matrix", *(flag.replace("unique", "alternating") for flag in QUICK)).json
    assert (report["results"][0]["queries"], report["verdicts"][0]["verdict"]) == (0, verdict)


def test_colours_in_orts_log_stay_out_of_messages(bench):
    (result,) = bench(on_run=r"os.write(2, b'\x1b[1;31mred\x1b[m'); os.abort()").json["results"]
    assert "\n  red\n" in result["message"]


def test_other_copies_of_onnxruntime_are_never_imported(bench, monkeypatch):
    for name in ("onnxruntime/__init__.py", "numpy.py"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("raise SystemExit('the wrong one')")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    assert bench().json["results"][0]["queries"] == 5


def test_telemetry_is_off_and_noise_stays_out_of_the_json(bench):
    finished = bench(on_start="print('noise'); assert os.environ['ORT_DISABLE_TELEMETRY'] == '1'")
    assert finished.json["results"][0]["queries"] == 5


def test_options_are_an_axis(bench):
    results = bench(
        "--option", "cudnn_conv_algo_search=heuristic,EXHAUSTIVE", "--option", "use_tf32=yes,0,1"
    ).json["results"]
    assert len(results) == 4
    combinations = {
        (*result["options"].values(), *result["samples"][0]["search_modes"]) for result in results
    }
    assert combinations == {
        (search, tf32, mode) for search, mode in [("HEURISTIC", "A"), ("EXHAUSTIVE", "B")] for tf32 in "01"
    }


def test_an_unavailable_build_does_not_stop_the_rest(ortpatch, tmp_path, matrix_file, monkeypatch):
    toy_ort.wheel(tmp_path / "index", "1.28.0")
    toy_ort.wheel(tmp_path / "index", "1.28.1", affected=False)
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    matrix_file(
        "builds:\n  gone: {release: 1.28.2}\n  old: {release: 1.28.0, expect: regressed}\n  new: "
        "{release: 1.28, expect: clean}"
    )
    finished = ortpatch("matrix", *QUICK, "--out", "out")
    assert [v["verdict"] for v in finished.json["verdicts"]] == ["unavailable", "pass", "pass"]
    assert finished.status == 3
    assert "1.28 means onnxruntime-gpu 1.28.1" in finished.err
    assert json.loads(Path("out/results.json").read_text()) == finished.json


def test_export_measures_on_a_host_with_nothing_else(ortpatch, tmp_path, matrix_file, monkeypatch):
    wheel = toy_ort.wheel(tmp_path / "index")
    matrix_file(
        f"builds:\n  a: {{wheel: {wheel}, expect: regressed}}\n  b: "
        f"{{wheel: {wheel}, hotfix: true, baseline: a, expect: clean}}"
    )
    assert ortpatch("matrix", "b", "--workload", "vocoder", "--export", "bundle").status == 0
    assert ortpatch("matrix", "--export", ".").status == 2
    shutil.rmtree(wheel.parent)
    monkeypatch.setenv("ORTPATCH_CACHE", str(tmp_path / "other host"))
    moved = shutil.move("bundle", tmp_path / "moved")
    finished = ortpatch("matrix", "--offline", "--file", moved / "matrix.yaml", *QUICK)
    assert [(v["build"], v["verdict"]) for v in finished.json["verdicts"]] == [("a", "pass"), ("b", "pass")]


def test_asking_for_a_gpu_that_is_not_there(ortpatch, monkeypatch):
    monkeypatch.setattr("ortpatch.host.machine.gpu", lambda: None)
    finished = ortpatch("bench", "1.28.0", "--device", "gpu")
    assert finished.status == 3
    assert "--device null" in finished.err


def test_a_mix_of_libraries_is_flagged():
    clean = ["CUDA 13.0", "/a/libcudart.so.13.0.96", "/b/libcudnn.so.9", "/b/libcudnn_ops.so.9"]
    assert sampling.library_mix(clean) == ""
    assert "CUDA 12 and 13" in sampling.library_mix([*clean, "/usr/lib/libcudart.so.12"])
    assert "/b and /usr/lib" in sampling.library_mix([*clean, "/usr/lib/libcudnn_cnn.so.9"])


# A preload of the user's that makes each query slow, as on the host of upstream's report.
SLOW_QUERY = """
#include <dlfcn.h>
int usleep();
int cudaGetDeviceProperties(void *out, int device) {
  int (*real)(void *, int) = dlsym(dlopen("libcudart.so.13", RTLD_LAZY | RTLD_NOLOAD), "cudaGetDeviceProperties");
  usleep(1000);
  return real(out, device);
}"""


@pytest.fixture
def null_as_gpu(store, monkeypatch):
    monkeypatch.setattr("ortpatch.measure.devices.choose", lambda name, index: NullAsGpu(index))


@pytest.fixture
def compare_timed(ortpatch, tmp_path, null_as_gpu):
    def compare(second):
        slow = (
            "[self.provider.ask(ctypes.create_string_buffer(2048), 0) for _ in range(77)]; time.sleep(0.005)"
        )
        wheels = (
            toy_ort.wheel(tmp_path, on_run=slow),
            toy_ort.wheel(tmp_path / "second", affected=False, on_run=f"time.sleep(0.005); {second}"),
        )
        return ortpatch("bench", *wheels, *QUICK, "--rounds", "3", "--runs", "3")

    return compare


def test_a_millisecond_in_each_query_is_found(compare_timed, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", str(toy_ort.library(tmp_path / "slow.so", SLOW_QUERY, "-ldl")))
    (comparison,) = compare_timed("pass").json["comparisons"]
    assert (comparison["time"]["outcome"], comparison["outputs"]) == ("faster", "identical")


def test_cpu_adds_the_first_build_with_times_and_no_counts(ortpatch, tmp_path, null_as_gpu):
    mark = "time.sleep(0.03 * ('CPU' in self.name))"
    wheels = [toy_ort.wheel(tmp_path, version, on_run=mark) for version in ("1.28.0", "1.28.1")]
    report = ortpatch("bench", *wheels, *QUICK, "--cpu", "--rounds", "1", "--out", "out").json
    assert [(r["build"], r["device"], r["queries"]) for r in report["results"]] == [
        ("1.28.0", "gpu", 5),
        ("1.28.1", "gpu", 5),
        ("1.28.0", "cpu", None),
    ]
    assert min(report["results"][2]["samples"][0]["timing"]["run_ms"]) >= 30  # Only the CPU's sessions sleep.
    assert [verdict["build"] for verdict in report["verdicts"]] == ["1.28.0", "1.28.1"]
    assert "1.28.0 on CPU" in Path("out/report.md").read_text()


def test_cpu_is_refused_on_the_null_device(bench):
    finished = bench("--cpu")
    assert finished.status == 2
    assert "only a GPU gives times" in finished.err


@pytest.mark.parametrize("flags", [(), ("--breakdown",)])
def test_breakdown_shows_the_phases_that_ran(bench, null_as_gpu, flags):
    (result,) = bench(*flags, "--rounds", "1", "--out", "out").json["results"]
    phases = result["samples"][0]["timing"]["cudnn_ms"]
    expected = ["execute"] if flags else []  # The toy finalises nothing.
    assert [name for name, ms in phases.items() if ms] == expected
    assert ("Time inside cuDNN" in Path("out/report.md").read_text()) == bool(flags)


def test_conformance_under_another_name_still_fails_wrong_outputs(
    ortpatch, matrix_file, tmp_path, null_as_gpu
):
    as_many = "[self.provider.run(0, 0) for _ in range(9)]; return [y] * (9 if self.is_conv else 8)"
    is_conv = "self.is_conv = b'ConvTranspose' not in open(model, 'rb').read()"
    wheel = toy_ort.wheel(tmp_path, on_start=is_conv, on_run=as_many)
    matrix_file(f"builds: {{a: {{wheel: '{wheel}'}}}}\nworkloads: {{answers: {{builtin: conformance}}}}")
    finished = ortpatch("matrix", "--json")
    (result,) = finished.json["results"]
    assert finished.status == 1
    assert result["workload"] == "answers"
    assert result["pattern"] == "cases"
    assert result["runs"] == 144
    assert [(c["status"], c["detail"][:6]) for c in result["samples"][0]["cases"]] == [
        ("fail", "error ")
    ] * 48


def test_a_wrong_output_fails(compare_timed):
    finished = compare_timed("y[0, 3, 7] += 1e-3")
    assert finished.status == 1
    assert finished.json["comparisons"][0]["outputs"] == "different"
    assert "--deterministic" not in finished.out  # A steady baseline leaves no doubt.


def test_a_noisy_model_is_compared_byte_for_byte_when_deterministic(ortpatch, tmp_path, null_as_gpu):
    noise = "y[0, 0, 0] += 0 if self.deterministic else {} + os.getpid() % 1000 / 1e3"
    wheels = [toy_ort.wheel(tmp_path / str(shift), on_run=noise.format(shift)) for shift in (0, 1000)]
    command = ("bench", *wheels, *QUICK, "--rounds", "1", "--runs", "2")
    noisy = ortpatch(*command)
    assert noisy.status == 1
    assert "which vary too: check with --deterministic" in noisy.out
    steady = ortpatch(*command, "--deterministic", "--out", "steady")
    assert steady.status == 0
    assert steady.json["comparisons"][0]["outputs"] == "identical"
    assert "optimization basic, deterministic" in Path("steady/report.md").read_text()


@pytest.mark.parametrize("flags", [(), ("--deterministic",)])
@pytest.mark.parametrize("in_file", [False, True])
def test_deterministic_comes_from_the_flag_or_the_matrix_file(bench, in_file, flags):
    Path("matrix.yaml").write_text(
        f"version: 1\nbuilds: {{a: {{release: 1.28.0}}}}\nworkloads:\n  vocoder: {{deterministic: {in_file}}}\n"
    )
    wanted = in_file or bool(flags)
    (result,) = bench(*flags, on_start=f"assert self.deterministic is {wanted}").json["results"]
    assert (result["status"], result["deterministic"]) == ("ok", wanted)


@pytest.fixture
def count(ortpatch, tmp_path, monkeypatch):
    """Counts a Python program and its child, each of which starts ORT and changes shape three times."""
    monkeypatch.setenv("ORTPATCH_CACHE", str(tmp_path / "a: b"))

    def run(*flags, ending="", **kind):
        wheel = toy_ort.wheel(tmp_path, **kind)
        provider = tmp_path / "parts-1.28.0" / Path(toy_ort.PROVIDER).name
        program = f"import ctypes; p = ctypes.CDLL({str(provider)!r}); p.start(); [p.run(1, 0) for _ in 'abc']; print('hi')"
        script = f'"$0" -c "$1" && "$0" -c "$1"; {ending}'
        return ortpatch(
            "count", "--null", wheel, "--json", *flags, "--", "sh", "-c", script, sys.executable, program
        )

    return run


@pytest.mark.parametrize("kind", [{}, {"major": 12}, {"by_dlsym": True}])
def test_count_includes_children_and_can_cache(count, kind):
    plain = count(**kind).json
    assert plain["calls"] == 8
    assert plain["queries"] == 8
    cached = count("--cache", **kind).json
    assert cached["calls"] == 8
    assert cached["queries"] == 2


@pytest.mark.parametrize(("ending", "status"), [("exit 42", 42), ("kill -9 $$", 137)])
def test_count_passes_the_exit_status_on(count, ending, status):
    finished = count(ending=ending)
    assert finished.status == status
    assert finished.json["queries"] == 8
    assert finished.json["query_ms"] is None


def test_count_works_behind_a_preload_that_wraps_the_query(count, tmp_path, monkeypatch):
    source = """#define _GNU_SOURCE
    #include <dlfcn.h>
    int cudaGetDeviceProperties(void *out, int device) {
      int (*next)(void *, int) = dlsym(RTLD_NEXT, "cudaGetDeviceProperties");
      return next(out, device) != 0;
    }"""
    monkeypatch.setenv("LD_PRELOAD", str(toy_ort.library(tmp_path / "wrapper.so", source)))
    finished = count()
    assert finished.status == 0
    assert finished.json["queries"] == 8


def test_count_hands_open_files_on(tmp_path):
    script = '"$0" -m ortpatch count -- cat <(echo hi)'
    assert subprocess.run(["bash", "-c", script, sys.executable], capture_output=True).stdout == b"hi\n"


def test_count_keeps_the_users_preload_and_needs_libc_alone(ortpatch, store, tmp_path, monkeypatch):
    preload = native_library(Index(store), platforms.this(), "preload")
    assert not [
        name
        for name in elf.linkage(preload).needed
        if not name.startswith(("libc.", "libdl.", "libpthread.", "ld-"))
    ]
    monkeypatch.setenv("LD_PRELOAD", str(toy_ort.library(tmp_path / "theirs.so", "int theirs;")))
    finished = ortpatch("count", "--", "grep", "-c", "theirs.so", "/proc/self/maps")
    assert int(finished.out) > 0
    assert "Not observable" in finished.err
    assert ortpatch("count", "--", "no such program").status == 2


def test_earlier_results_are_kept(bench):
    first, second = bench("--out", "out"), bench("--out", "out")
    stored = [json.loads(file.read_text()) for file in sorted(Path("out").glob("*.json"))]
    assert stored == [first.json, second.json]


def test_a_typo_in_the_last_build_is_found_first(ortpatch, matrix_file):
    matrix_file("builds: {a: {release: 1.28.0}, b: {ref: main, patches: fsat}}")
    finished = ortpatch("matrix", *QUICK)
    assert finished.status == 2
    assert "Did you mean 'fast'" in finished.err
    assert "Downloading" not in finished.err


@pytest.mark.parametrize("missing", ["wheel: gone.whl", "source: debain-1.21.0"])
def test_a_missing_file_is_named_first_and_the_rest_run(ortpatch, matrix_file, tmp_path, missing):
    matrix_file(f"builds: {{a: {{wheel: '{toy_ort.wheel(tmp_path)}'}}, b: {{{missing}}}}}")
    finished = ortpatch("matrix", *QUICK)
    assert finished.err.index("b: ") < finished.err.index("Unpacking")
    verdicts = [(verdict["build"], verdict["verdict"]) for verdict in finished.json["verdicts"]]
    assert verdicts == [("a", "measured"), ("b", "error")]


def test_a_gpu_host_with_no_network_uses_its_own_libraries(store, tmp_path, monkeypatch):
    provider = toy_ort.provider(tmp_path)
    Path("lib").mkdir()
    for name in ("libcudart.so.13", "libcublasLt.so.13", "libnvrtc.so.13", "libcudnn.so.9"):
        Path("lib", name).touch()
    monkeypatch.setattr("ortpatch.host.cuda.host_prefixes", list)
    monkeypatch.setenv("LD_LIBRARY_PATH", "lib")
    device = GpuDevice(Index(replace(store, offline=True)))
    assert device.libraries(provider, 13).files["libcudnn.so.9"] == Path.cwd() / "lib/libcudnn.so.9"
    Path("lib/libcudnn.so.9").unlink()
    with pytest.raises(UnavailableError, match=r"This host lacks libcudnn\.so\.9"):
        device.libraries(provider, 13)


def test_stress_finds_an_output_that_depends_on_the_thread(ortpatch, tmp_path, null_as_gpu):
    racy = "y += __import__('threading').current_thread().name.endswith('_0')"
    sound, wrong = (
        ortpatch("stress", toy_ort.wheel(tmp_path, on_run=code), "threads") for code in ("pass", racy)
    )
    without_cudnn = ortpatch("stress", toy_ort.wheel(tmp_path, on_cudnn=False), "threads")
    assert without_cudnn.status == 3
    assert "No convolution went to cuDNN" in without_cudnn.err
    assert sound.status == 0
    assert sound.out.count(", 0 wrong") == 4
    assert wrong.status == 1
    assert ", 0 wrong" not in wrong.out


def test_an_untagged_module_is_for_the_python_that_its_wheel_names(ortpatch, tmp_path):
    members = {re.sub(r"\.cpython.*", ".so", name): data for name, data in toy_ort.files(tmp_path).items()}
    zipfile.ZipFile(toy_ort.pack(tmp_path, members)).extractall("site")
    assert ortpatch("inspect", "site", "--json").json["affected"] is True
    next(Path("site").glob("*.dist-info/WHEEL")).write_text("Tag: cp399-cp399-linux_x86_64\n")
    assert "neither a module for Python" in ortpatch("inspect", "site", "--json").json["notes"][0]
