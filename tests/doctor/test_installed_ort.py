"""`doctor` and `inspect --expect` judge the ORT that a program would really get."""

import errno
import os
import shutil
import struct
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from fakes import installs, toy_ort
from ortpatch.cache.store import Store
from ortpatch.checks import expecting
from ortpatch.checks.inspection import Inspection
from ortpatch.fetch.index import Index
from ortpatch.host import cuda
from ortpatch.host.machine import Gpu
from ortpatch.measure import launch
from ortpatch.measure.devices import NullDevice
from ortpatch.ort import binary, patchelf
from ortpatch.support.errors import UnavailableError

CLEAN = ("inspect", "--env", "env", "--expect", "clean")
RARE = "libnvtoy.so.{}"  # One of CUDA's libraries that this machine is sure to lack.
CORE = "void *OrtGetApiBase(void) { return 0; }"


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    return installs.with_toy(tmp_path, affected=False)


def doctor(ortpatch, env="env"):
    return ortpatch("doctor", "--env", env, "--json").json


def with_cuda(tmp_path, site, major):
    """Where NVIDIA's wheels put their libraries."""
    toy_ort.provider(tmp_path / "cuda", major=major)
    toy_ort.library(tmp_path / "cuda/stubs" / RARE.format(major), "")
    for name in (cuda.runtime_soname(major), cuda.CUDNN, RARE.format(major)):
        folder = site / cuda.pip_folder(name, major)
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(tmp_path / "cuda/stubs" / name, folder)


def test_pythonpath_is_followed_but_never_repaired_for_an_environment(ortpatch, site, tmp_path, monkeypatch):
    other = installs.with_toy(tmp_path / "other", "other")
    before = installs.contents(other)
    assert ortpatch(*CLEAN).status == 0
    monkeypatch.setenv("PYTHONPATH", os.path.relpath(other))
    assert ortpatch(*CLEAN).status == 1
    assert doctor(ortpatch)["next"].endswith(f"--fast {other}/onnxruntime")
    assert "Python imports another ORT" in ortpatch("hotfix", "--install", "--env", "env").err
    assert installs.contents(other) == before


@pytest.mark.parametrize(
    ("hotfix", "in_force", "met"),
    [
        (None, None, "clean same-bytes"),
        ("queries", "queries", "clean same-bytes"),
        ("fast", "fast", "clean fast same-bytes"),
        ("fastest", "fastest", "clean fast fastest"),
        ("fastest", "fast", "clean fast same-bytes"),
        ("fastest", "queries", "clean same-bytes"),
    ],
)
def test_what_each_level_meets(hotfix, in_force, met):
    counts = {
        "queries": 0,
        "plans": 2 if hotfix in ("fast", "fastest") else 4,
        "convolutions": 2,
        "shape_changes": 2,
    }
    inspection = Inspection(target="", kind="binary", hotfix=hotfix, in_force=in_force, **counts)
    everything = ["clean", "fast", "fastest", "same-bytes"]
    assert [level for level in everything if not expecting.held_to(inspection, [level]).unmet] == met.split()
    assert expecting.held_to(inspection, everything).unmet.count("It is not") == 4 - len(met.split())


def test_expect_may_repeat(ortpatch, site):
    assert ortpatch(*CLEAN, "--expect", "same-bytes").status == 0
    assert ortpatch("inspect", "--env", "env", "--expect", "fastest", "--expect", "clean").status == 1


def test_an_expectation_is_answered_on_the_first_line(ortpatch, site):
    passed = ortpatch(*CLEAN, "--expect", "same-bytes", "--expect", "clean")
    assert passed.out.startswith("Passed: this ORT meets --expect clean and --expect same-bytes.\n\n")
    failed = ortpatch(*CLEAN, "--expect", "fastest")
    assert failed.out.startswith("Failed. It is not fastest: ")
    assert failed.out.count("It is not fastest") == 1
    assert ortpatch("inspect", "--env", "env").out.startswith("Target:")


def test_a_false_claim_is_no_pass(ortpatch, site, monkeypatch):
    monkeypatch.setattr("ortpatch.hotfixes.condition.damage", lambda *_: "Its library is gone.")
    finished = ortpatch(*CLEAN)
    assert finished.status == 1
    assert finished.out.startswith("Failed. Its library is gone.")


def test_beside_a_gpu_a_folder_must_find_its_libraries(ortpatch, tmp_path, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    wheel = toy_ort.wheel(tmp_path, affected=False)
    shutil.unpack_archive(wheel, "app", "zip")
    patchelf.run("--add-needed", RARE.format(13), Path("app", toy_ort.PROVIDER))
    check = ("inspect", "app", "--expect", "clean", "--json")
    monkeypatch.setattr("ortpatch.host.machine.gpu", lambda: None)
    assert ortpatch(*check).status == 0
    monkeypatch.setattr("ortpatch.host.machine.gpu", lambda: Gpu("a GPU", 90, "580", "GPU-0"))
    finished = ortpatch(*check)
    assert finished.status == 1
    assert RARE.format(13) in finished.json["unmet"]
    assert "LD_LIBRARY_PATH" in finished.json["unmet"]
    assert ortpatch("inspect", wheel, "--expect", "clean").status == 0  # It is not installed yet.
    with_cuda(tmp_path, tmp_path / "site", 13)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "cuda/stubs"))
    assert ortpatch(*check).status == 0


def test_a_bundled_ort_is_named_judged_and_repaired(ortpatch, site, tmp_path):
    folder = installs.bundle(tmp_path, site)
    finished = ortpatch(*CLEAN)
    assert finished.status == 1
    assert "somepkg 1.0 bundles an ORT for CUDA" in finished.out
    (site / toy_ort.PROVIDER).unlink()  # Now it is the CPU package.
    diagnosis = doctor(ortpatch)
    assert "bundled by somepkg 1.0: its convolutions are affected" in diagnosis["installed_detail"]
    assert diagnosis["next"] == f"ortpatch hotfix --install --fast {folder}"
    assert ortpatch("hotfix", "--install", "--env", "env").status == 0
    assert ortpatch(*CLEAN).status == 1
    shutil.rmtree(site / "onnxruntime")
    assert ortpatch(*CLEAN).status == 0


def test_a_bundled_ort_for_the_cpu_is_called_that(ortpatch, site, tmp_path):
    core = toy_ort.library(tmp_path / "libonnxruntime.so", CORE).read_bytes()
    installs.package(site, "speech_core", {"speech/lib/libonnxruntime.so": core})
    installs.package(site, "user", {"user/libonnxruntime-genai.so": toy_ort.provider(tmp_path).read_bytes()})
    installs.package(site, "stranger", {"stranger/libonnxruntime_extensions.so": b"no library"})
    (note,) = (note for note in ortpatch(*CLEAN, "--json").json["notes"] if "bundles" in note)
    assert ortpatch(*CLEAN).status == 0
    assert "speech-core 1.0 bundles an ORT for the CPU alone" in note
    shutil.rmtree(site / "onnxruntime")
    assert "That is for the CPU alone" in doctor(ortpatch)["installed_detail"]
    assert ortpatch(*CLEAN).status == 1


@pytest.mark.parametrize(
    "path", ["onnxruntime_ep_cuda/libonnxruntime_providers_cuda_plugin.so", f"ep/{binary.PROVIDER}"]
)
def test_the_cuda_plugin_is_named_and_refused(ortpatch, site, tmp_path, path):
    plugin = toy_ort.library(tmp_path / "plugin.so", "int CreateEpFactories(void) { return 0; }")
    installs.package(site, "onnxruntime_ep_cuda13", {path: plugin.read_bytes()})
    finished = ortpatch(*CLEAN)
    assert finished.status == 1
    assert "onnxruntime-ep-cuda13 1.0 is ORT's CUDA plugin" in finished.out
    (site / toy_ort.PROVIDER).unlink()  # Now it is the CPU package.
    assert "is ORT's CUDA plugin" in doctor(ortpatch)["installed_detail"]
    finished = ortpatch("hotfix", "--install", "--env", "env")
    assert finished.status == 2
    assert "is ORT's CUDA plugin" in finished.err


def test_only_the_environments_own_libraries_count(ortpatch, site, tmp_path, monkeypatch):
    ours = tmp_path / "ours"
    with_cuda(tmp_path, ours, 13)
    monkeypatch.setattr(sys, "path", [*sys.path, str(ours)])
    patchelf.run("--add-needed", RARE.format(13), site / toy_ort.PROVIDER)
    diagnosis = doctor(ortpatch)
    assert diagnosis["loads"]["ok"] is None
    assert RARE.format(13) in diagnosis["loads"]["detail"]
    with_cuda(tmp_path, site, 12)
    diagnosis = doctor(ortpatch)
    assert "needs CUDA 13, and this environment has CUDA 12" in diagnosis["conclusion"][0]
    assert (
        diagnosis["next"]
        == f"{sys.executable} -m pip --python {Path('env/bin/python3').absolute()} install 'onnxruntime-gpu<1.27'"
    )
    assert ortpatch(*CLEAN).status == 1
    with_cuda(tmp_path, site, 13)
    assert "preload_dlls()" in doctor(ortpatch)["loads"]["detail"]
    finished = ortpatch(*CLEAN)
    assert finished.status == 0
    assert "preload_dlls()" in finished.out
    toy_ort.versioned(site / "nvidia/cu13/lib/libcudart.so.13", "int other(void) { return 0; }")
    assert "too old, as it lacks cudaGetDeviceProperties" in doctor(ortpatch)["loads"]["detail"]
    monkeypatch.setattr("ortpatch.host.machine.gpu", lambda: Gpu("a GPU", 90, "580", "GPU-0"))
    assert "install --force-reinstall 'nvidia-" in ortpatch(*CLEAN, "--json").json["unmet"]


@pytest.mark.parametrize(
    ("kind", "arch", "driver", "reason"),
    [
        (2, 86, "580", None),
        (2, 90, "580", "no code for this GPU, sm_90"),
        (1, 90, "580", None),
        (1, 75, "580", "no code for this GPU, sm_75"),
        (2, 70, "580", "install onnxruntime-gpu==1.26.0 'nvidia-cudnn-cu12<9.11'"),
        (2, 86, "550", "driver 550 runs only CUDA 12"),
    ],
)
def test_an_install_must_fit_this_gpu(ortpatch, tmp_path, monkeypatch, kind, arch, driver, reason):
    """It has machine code (2) or PTX (1) for sm_80."""
    fatbin = struct.pack("<IHHQ", 0xBA55ED50, 1, 16, 32) + struct.pack("<H2xIQ12xI", kind, 32, 0, 80)
    code = f'__attribute__((section(".nv_fatbin"))) unsigned char code[] = {{{", ".join(map(str, fatbin))}}};'
    monkeypatch.setattr(toy_ort, "_PROVIDER_SOURCE", toy_ort._PROVIDER_SOURCE + code)
    with_cuda(tmp_path, installs.with_toy(tmp_path, affected=False), 13)
    monkeypatch.setattr("ortpatch.host.machine.gpu", lambda: Gpu("a GPU", arch, driver, "GPU-0"))
    unmet = ortpatch(*CLEAN, "--json").json["unmet"]
    if reason:
        assert reason in unmet
    else:
        assert unmet is None


def test_every_cure_names_the_environment_that_was_given(ortpatch, site):
    next(site.glob("onnxruntime/capi/*pybind11*")).unlink()
    installs.environment("empty")
    for name in ("env", "empty"):
        diagnosis = doctor(ortpatch, name)
        commands = "\n".join([*diagnosis["conclusion"], diagnosis["next"]]).replace("&&", "\n").splitlines()
        commands = [line for line in commands if "pip " in line or "uv sync" in line]
        assert commands
        for line in commands:
            assert str(Path(name).absolute()) in line


def test_a_folder_inside_an_environment_stands_for_it(ortpatch, site):
    for folder in (site.parent, site / "onnxruntime/capi"):
        assert doctor(ortpatch, folder)["installed"]["target"] == str(site / "onnxruntime")


def test_a_lack_of_ours_is_not_the_status_of_a_failed_expectation(ortpatch, site, monkeypatch):
    def no_compiler(*_):
        raise UnavailableError("The cache lacks a C compiler.")

    monkeypatch.setattr("ortpatch.measure.devices.null_libraries", no_compiler)
    assert ortpatch(*CLEAN).status == 3
    assert ortpatch("inspect", site, "--expect", "clean").status == 3


def test_a_user_with_no_name_and_no_home_is_told_of_the_cache(ortpatch, site, monkeypatch):
    monkeypatch.setattr("pwd.getpwuid", Mock(side_effect=KeyError))
    for name in ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    assert ortpatch(*CLEAN).status == 0
    monkeypatch.delenv("ORTPATCH_CACHE")
    finished = ortpatch(*CLEAN)
    assert finished.status == 3
    assert "Set ORTPATCH_CACHE" in finished.err
    assert ortpatch("hotfix", "--undo", "--env", "env").status == 0


def test_a_read_only_cache_is_named_at_whatever_step_it_is_met(ortpatch, site, monkeypatch):
    refusal = OSError(errno.EROFS, "Read-only file system", f"{os.environ['ORTPATCH_CACHE']}/locks/models")
    monkeypatch.setattr(Store, "lock", Mock(side_effect=refusal))
    finished = ortpatch(*CLEAN)
    assert finished.status == 3
    assert "Set ORTPATCH_CACHE" in finished.err


def test_libraries_from_conda_run_with_its_own_libstdcxx(store, tmp_path):
    Path("conda/conda-meta").mkdir(parents=True)
    toy_ort.library(Path("conda/opt/libonnxruntime.so"), CORE)
    shutil.copy(toy_ort.provider(tmp_path), "conda/opt")
    job = launch.prepare_ort(NullDevice(Index(store)), binary.open_binary(store, Path("conda/opt")))
    assert job.env["LD_LIBRARY_PATH"].endswith(str(Path("conda/lib").absolute()))
