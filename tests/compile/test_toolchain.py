"""Which CUDA toolkit a build takes. The toolkits are toys."""

import os

import pytest

from fakes import toy_compiler
from ortpatch.compile import environment, needs, own_toolkit, toolchain, try_compile
from ortpatch.config.settings import ToolchainSettings
from ortpatch.fetch.index import Index
from ortpatch.host.machine import Gpu
from ortpatch.source import frontend
from ortpatch.source.trees import File, Sources, Tree
from ortpatch.support.errors import InputError, OrtpatchError

FP4 = 'cmake_dependent_option(onnxruntime_USE_FP4_QMOE "FP4" ON "onnxruntime_USE_CUDA" OFF)'
# As nvcc 12.9.86 prints them.
OF_GLIBC = 'error: exception specification is incompatible with that of previous function "cospi"'
OF_GCC = "error: #error -- unsupported GNU version! gcc versions later than 14 are not supported!"


@pytest.fixture
def select(store, tmp_path, monkeypatch):
    good = toy_compiler.toolkit(tmp_path / "good", architectures="90 120")
    monkeypatch.setattr("ortpatch.host.cuda.host_prefixes", lambda: [tmp_path / "first", good])

    def install(index, major):
        return (toy_compiler.toolkit(tmp_path / f"our {major}", f"{major}.9.1", "60 120"),) * 2

    def select(cuda=None, arch=120, abseil=None, **settings):
        wanted = needs.Needs((arch,), "12.8", "its FP4 kernels", abseil)
        return toolchain.select(Index(store), ToolchainSettings(**settings), wanted, cuda)

    monkeypatch.setattr(own_toolkit, "install", install)
    return select


@pytest.mark.parametrize(
    ("toolkit", "why"),
    [
        ({"version": "12.6.85"}, "it is CUDA 12.6.85, and this source needs 12.8 for its FP4 kernels"),
        ({"architectures": "80 90"}, "cannot compile for sm_120"),
        ({"status": "false"}, "unsupported GNU version"),
        ({"status": "false", "error": OF_GLIBC}, "is older than this machine's glibc"),
        ({"version": "11.8.89"}, "it is not CUDA 12 or 13"),
    ],
)
def test_a_toolkit_that_cannot_build_it_is_passed_over(select, tmp_path, notes, toolkit, why):
    toy_compiler.toolkit(tmp_path / "first", **{"architectures": "120", **toolkit})
    assert select().cuda_home == tmp_path / "good"
    (note,) = notes
    assert note.startswith(f"Passing over the CUDA toolkit in {tmp_path / 'first'}: ")
    assert why in note


def test_a_named_toolkit_is_used_or_refused(select, tmp_path):
    first = toy_compiler.toolkit(tmp_path / "first", version="13.3.33", architectures="120")
    assert select(cuda_home=first).cuda_home == first
    with pytest.raises(InputError, match=r"needs 12\.8"):
        select(cuda_home=toy_compiler.toolkit(first, version="12.6.85", architectures="120"))


def test_the_cuda_that_is_asked_for_is_the_users_or_else_ours(select, tmp_path, notes):
    assert select(13).cuda_home == select().cuda_home == tmp_path / "good"
    assert select(12).cuda_home == select(12, cuda_home=tmp_path / "good").cuda_home == tmp_path / "our 12"
    assert "it is CUDA 13.0.88, and CUDA 12 was asked for" in notes[0]
    first = toy_compiler.toolkit(tmp_path / "first", "12.9.86", "120")
    assert select(12).cuda_home == first
    assert select(13).cuda_home == tmp_path / "good"


def test_a_named_toolkit_that_cannot_compile_here_gives_way_to_ours_of_its_cuda(select, tmp_path, notes):
    first = toy_compiler.toolkit(tmp_path / "first", "12.9.86", "120", "false", OF_GLIBC)
    assert select(cuda_home=first).cuda_home == tmp_path / "our 12"
    assert "clashes with its cospi" in notes[0]


def test_a_toolkit_that_was_only_discovered_also_gives_way_to_ours_of_its_cuda(select, tmp_path, monkeypatch):
    first = toy_compiler.toolkit(tmp_path / "first", "12.9.86", "120", "false", OF_GLIBC)
    monkeypatch.setattr("ortpatch.host.cuda.host_prefixes", lambda: [first])
    monkeypatch.setattr(own_toolkit, "pins", lambda major: ["a package"])
    assert select().cuda_home == tmp_path / "our 12"
    monkeypatch.setattr(own_toolkit, "pins", lambda major: ["a package"] if major == 13 else [])  # As on Arm.
    assert select().cuda_home == tmp_path / "our 13"


def test_cudnn_home_chooses_the_cudnn_of_any_toolkit_and_is_in_the_key(select, tmp_path, monkeypatch):
    cudnn = toy_compiler.toolkit(tmp_path / "cudnn")
    monkeypatch.setenv("CUDNN_HOME", str(cudnn))
    assert select().cudnn_home == cudnn
    monkeypatch.setattr("ortpatch.host.cuda.host_prefixes", list)
    assert select(12).cudnn_home == cudnn
    with_variable = toolchain.on_offer(ToolchainSettings())
    monkeypatch.delenv("CUDNN_HOME")
    assert select(12).cudnn_home == tmp_path / "our 12"
    assert toolchain.on_offer(ToolchainSettings()) != with_variable


def test_an_old_gpu_is_sent_to_cuda_12(select, tmp_path):
    with pytest.raises(InputError, match=r"CUDA 13 starts at sm_75\.\nGive --cuda 12"):
        select(arch=60)
    assert select(12, arch=60).cuda_home == tmp_path / "our 12"


def test_an_nvcc_is_passed_over_only_for_an_abseil_that_it_fails_on(select, tmp_path, tree, notes):
    fails_on_addptr = '! grep -rqs AddPtr $(printf "%s\\n" "$@" | sed -n s/^-I//p) /dev/null'
    first = toy_compiler.toolkit(tmp_path / "first", "13.3.33", "120", fails_on_addptr, "error: no AddPtr")
    assert select(abseil=Tree(root=tree)).cuda_home == first
    newer = Tree(root=tree, changes={"absl/container/flat_hash_map.h": File(content=b"AddPtr")})
    assert select(abseil=newer).cuda_home == tmp_path / "good"
    assert notes[0].endswith("nvcc 13.3.33 fails on this source's Abseil.\n  error: no AddPtr")


def test_an_older_gcc_is_taken_where_the_default_is_too_new(select, tmp_path, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    (tmp_path / "bin").mkdir()
    for gcc in (14, 15):
        (tmp_path / f"bin/g++-{gcc}").write_text(f"#!/bin/sh\necho {gcc}.1.0\n")
        (tmp_path / f"bin/g++-{gcc}").chmod(0o755)
    first = toy_compiler.toolkit(tmp_path / "first", "12.9.86", "120", '[ "$2" = g++-14 ]', OF_GCC)
    chosen = select()
    assert chosen.cuda_home == first
    assert chosen.versions["cxx"] == "14.1.0"
    env = environment.for_build(tmp_path, chosen.older_gcc, None)
    assert env["CC"] == "gcc-14"
    assert env["CXX"] == "g++-14"
    assert env["CUDAHOSTCXX"] == "g++-14"
    monkeypatch.setenv("CXX", "g++-15")
    with pytest.raises(
        OrtpatchError, match=r"takes GCC 14 at most, and this is 15\.1\.0\.\nInstall g\+\+-14"
    ):
        try_compile.working_gcc(first, "12.9.86", 120)


@pytest.mark.parametrize(("driver", "warned"), [("570.124.06", True), ("580.65.06", False)])
def test_a_driver_that_is_too_old_for_the_wheel_is_named(select, notes, monkeypatch, driver, warned):
    monkeypatch.setattr("ortpatch.host.machine.gpu", lambda: Gpu("a GPU", 120, driver, "GPU-0"))
    select()
    assert any("cannot run CUDA 13" in note for note in notes) is warned


def sources(tree, ort, dependencies=None):
    changes = {name: File(content=text.encode()) for name, text in ort.items()}
    return Sources(
        ort=Tree(root=tree, changes=changes), dependencies=dependencies or {}, prefixes={}, cmake={}
    )


@pytest.mark.parametrize(
    ("option", "lean", "oldest"), [(FP4, False, "12.8"), (FP4, True, "12.0"), ("", False, "12.0")]
)
def test_fp4_kernels_need_cuda_12_8(tree, option, lean, oldest):
    assert needs.read(sources(tree, {"cmake/CMakeLists.txt": option}), (90,), lean).oldest_cuda == oldest


@pytest.mark.real
def test_the_real_frontend_needs_cuda_12_8_once_it_calls_cuda_directly(tree, real_index):
    stock = frontend.headers(real_index, "1.24.0")
    shim = "include/cudnn_frontend_shim.h"
    direct = stock.changed(
        {shim: File(content=stock.read(shim).replace(b"get_cuda_symbol(CudaLibrary::", b"("))}
    )
    ort = {"cmake/onnxruntime_providers_cuda.cmake": "NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING"}
    for headers, oldest in [(stock, "12.0"), (direct, "12.8")]:
        assert needs.read(sources(tree, ort, {"cudnn_frontend": headers}), (90,), True).oldest_cuda == oldest
