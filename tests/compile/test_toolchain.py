"""Which CUDA toolkit a build takes. The toolkits are toys."""

import pytest

from fakes import toy_compiler
from ortpatch import progress
from ortpatch.compile import needs, toolchain
from ortpatch.config.settings import ToolchainSettings
from ortpatch.errors import InputError
from ortpatch.fetch.index import Index
from ortpatch.host.machine import Gpu
from ortpatch.source import frontend
from ortpatch.values.trees import File, Sources, Tree

FP4 = 'cmake_dependent_option(onnxruntime_USE_FP4_QMOE "FP4" ON "onnxruntime_USE_CUDA" OFF)'


@pytest.fixture
def notes(monkeypatch):
    monkeypatch.setattr(progress, "note", (said := []).append)
    return said


@pytest.fixture
def select(store, tmp_path, monkeypatch):
    good = toy_compiler.toolkit(tmp_path / "good", architectures="90 120")
    monkeypatch.setattr("ortpatch.host.cuda.host_prefixes", lambda: [tmp_path / "first", good])
    wanted = needs.Needs((120,), "12.8", "its FP4 kernels")
    return lambda **settings: toolchain.select(Index(store), ToolchainSettings(**settings), wanted)


@pytest.mark.parametrize(
    ("toolkit", "why"),
    [
        ({"version": "12.6.85"}, "it is CUDA 12.6.85, and this source needs 12.8 for its FP4 kernels"),
        ({"architectures": "80 90"}, "cannot compile for sm_120"),
        ({"status": "false"}, "unsupported GNU version"),
        ({"version": "13.3.33"}, "reported to fail on Abseil"),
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
    stock, shim = frontend.headers(real_index, "1.24.0"), "include/cudnn_frontend_shim.h"
    direct = stock.changed(
        {shim: File(content=stock.read(shim).replace(b"get_cuda_symbol(CudaLibrary::", b"("))}
    )
    ort = {"cmake/onnxruntime_providers_cuda.cmake": "NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING"}
    found = [
        needs.read(sources(tree, ort, {"cudnn_frontend": each}), (90,), True) for each in (stock, direct)
    ]
    assert [each.oldest_cuda for each in found] == ["12.0", "12.8"]
