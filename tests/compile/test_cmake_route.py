"""The route through git, deps.txt and real CMake, on a tree that compiles in a second."""

import ctypes.util
import difflib
import sys
import zipfile
from pathlib import Path

import pytest

from fakes import mini_ort, ort_tree, toy_ort
from ortpatch.cache.store import Store
from ortpatch.checks import frontend_probe, wheel_test
from ortpatch.compile import arguments, driver, finishing
from ortpatch.compile.toolchain import Toolchain
from ortpatch.fetch.index import Index
from ortpatch.formats.provenance import Provenance
from ortpatch.ort import binary, elf
from ortpatch.source.trees import Tree
from ortpatch.support import platforms
from ortpatch.support.errors import OrtpatchError

pytestmark = pytest.mark.real


@pytest.fixture
def mini(tmp_path, server):
    return mini_ort.repository(tmp_path, server)


@pytest.fixture
def build(ortpatch, mini, tmp_path, tmp_path_factory, monkeypatch):
    # One cache, so that CMake is downloaded once. Its name is one that CMake cannot read from deps.txt.
    monkeypatch.setenv("ORTPATCH_CACHE", str(tmp_path_factory.getbasetemp() / "caché"))
    monkeypatch.setenv("ORTPATCH_WORK", str(tmp_path / "plain"))
    monkeypatch.setenv("CUDA_HOME", str(mini_ort.toolkit(tmp_path / "cuda")))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return lambda *more: ortpatch("build", "main", "--source", mini, "--json", *more)


def test_it_builds_with_no_driver_and_follows_main(build, mini, server, tmp_path):
    first = build()
    assert first.status == 0, first.err
    assert "/dawn.tar.gz" not in server.requests
    zipfile.ZipFile(first.json["file"]).extractall("unpacked")
    linkage = elf.linkage(Path("unpacked", toy_ort.PROVIDER))
    assert "libcuda.so.1" in linkage.needed
    assert "cuDeviceTotalMem_v2" in linkage.imports
    assert linkage.runpath == []
    assert Path("unpacked/onnxruntime/capi/_ld_preload.py").read_text() == "from_the_source = 1\n"

    (mini / "cmake/patches/eigen/own.patch").write_text(mini_ort.eigen_patch(2))
    for name in (ort_tree.CONV, ort_tree.TRANSPOSE):
        (mini / name).write_text(mini_ort.CONV.replace("1", "2"))
    ort_tree.commit(mini, "Edit the patch to Eigen")
    second = build("--offline")
    assert second.status == 0, second.err
    assert "Compiled 2 files" in second.err  # Not provider.c, whose dependency came out the same.
    assert len(list((tmp_path / "plain").iterdir())) == 1


@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="this machine has NVIDIA's driver")
def test_without_the_link_stub_configuring_fails(build, monkeypatch):
    real = arguments.build_py
    monkeypatch.setattr(arguments, "build_py", lambda *a: [w for w in real(*a) if "cuda_driver" not in w])
    finished = build("--check")
    assert finished.status == 3
    assert "CUDA::cuda_driver" in finished.err


@pytest.mark.skipif(platforms.this() != platforms.X86_64, reason="only x86-64 takes such a stack by default")
def test_assembly_without_a_stack_note_gets_no_executable_stack(build, mini, monkeypatch):
    (mini / "like_mlas.S").write_text(".text\n")
    ort_tree.commit(mini, "Add assembly")
    assert build().status == 0
    monkeypatch.setitem(arguments._DEFINES, "CMAKE_SHARED_LINKER_FLAGS_INIT", "")
    refused = build()
    assert refused.status == 1
    assert "asks for an executable stack" in refused.err


def test_eigen_as_an_archive_is_patched_and_as_a_folder_is_not(build, server):
    Path("eigen.tar.gz").write_bytes(mini_ort.archive(mini_ort.EIGEN | {"mine": ""}))
    assert build("--check", "--dependency", "eigen=eigen.tar.gz").status == 0
    Path("eigen").mkdir()
    Path("eigen/eigen.h").write_text("#define PATCHED 1\n")
    finished = build("--check", "--dependency", "eigen=eigen")
    assert finished.status == 0
    assert "CMake applies them only to an archive" in finished.err
    assert "/eigen.tar.gz" not in server.requests


def test_check_finds_out_whether_a_patch_compiles(build, mini):
    def check(line, *names):
        with Path("p.patch").open("w") as patch:
            for name in names:
                old = (mini / name).read_text().splitlines(True)
                patch.writelines(difflib.unified_diff(old, [*old, line], f"a/{name}", f"b/{name}"))
        return build("--check", "--patch", "p.patch")

    checked = check("\n", "only_here.h", "VERSION_NUMBER").json
    assert checked["compiled"] == ["only_here.h", ort_tree.CONV, ort_tree.TRANSPOSE]
    assert checked["not_compiled"] == ["VERSION_NUMBER"]
    for name in ("only_here.h", ort_tree.CONV):
        failed = check("no such code\n", name)
        assert failed.status == 1
        assert f"{name}:" in failed.err
    Path("p.patch").write_text(f"--- /dev/null\n+++ b/{ort_tree.NN}/new.cc\n@@ -0,0 +1 @@\n+no such code\n")
    assert build("--check", "--patch", "p.patch").status == 1


def test_the_link_stub_has_every_driver_function_that_an_official_provider_imports(real_index):
    official = binary.open_binary(real_index.store, real_index.wheel(binary.PROJECT, "1.32.0"))
    wanted = {
        name for name in elf.linkage(official.provider).imports if name[:2] == "cu" and name[2].isupper()
    }
    home = frontend_probe.cuda_headers(real_index)[0][0].parent
    stub = ctypes.CDLL(
        driver.stub(real_index, Toolchain(cuda_home=home, cudnn_home=home, older_gcc=None, versions={}))
    )
    assert any(name.endswith("_v2") for name in wanted)
    assert [name for name in wanted if not hasattr(stub, name)] == []


def as_built(index, wheel, tmp_path):
    """The wheel after what a build does to ORT's own."""
    base = binary.open_binary(index.store, wheel)
    provider = tmp_path / binary.PROVIDER
    provider.write_bytes(base.provider.read_bytes())
    finishing.fit_provider(provider, base, 13)
    facts = {"ortpatch": "0", "key": "k", "ort_version": "1", "provider_sha256": ""}
    record = Provenance(route="whole", toolchain={"cuda": "13.1.80"}, **facts)
    files = finishing.fit_core(base, Tree(root=tmp_path), 13, tmp_path) | {base.provider: provider}
    return finishing.repacked(base, files, record, tmp_path)


def prove(index, wheel, scratch):
    scratch.mkdir()
    opened = binary.open_binary(index.store, wheel)
    wheel_test.run_as_user(index, opened, Path(sys.executable), scratch)


@pytest.mark.parametrize(
    ("has_preload_dlls", "fault"),
    [(True, "turns CUDA off at import|It loads /"), (False, "libcud|It loads /")],
)
def test_a_wheel_that_needs_cuda_on_the_loaders_path_fails_until_it_is_finished(
    tmp_path, monkeypatch, has_preload_dlls, fault
):
    monkeypatch.setenv("ORTPATCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(mini_ort.toolkit(tmp_path / "cuda") / "lib64"))
    index = Index(Store.open())
    wheel = mini_ort.wheel(tmp_path / "raw", has_preload_dlls)
    with pytest.raises(OrtpatchError, match=fault):
        prove(index, wheel, tmp_path / "before")
    prove(index, as_built(index, wheel, tmp_path), tmp_path / "after")


@pytest.mark.slow
def test_ort_1_27_whose_module_links_the_runtime_imports_once_it_is_finished(real_index, tmp_path):
    wheel = real_index.wheel(binary.PROJECT, "1.27.0")
    with pytest.raises(OrtpatchError, match="does not run on CUDA where that comes from pip"):
        prove(real_index, wheel, tmp_path / "before")
    finished = as_built(real_index, wheel, tmp_path)
    prove(real_index, finished, tmp_path / "after")
    unpacked = binary.open_binary(real_index.store, finished)
    assert "nvidia-cuda-runtime~=13.1" in next(unpacked.root.glob("*/METADATA")).read_text()
