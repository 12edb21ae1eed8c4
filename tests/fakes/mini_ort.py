"""A few files with the build habits of ORT 1.27 and later, for real CMake, ninja and g++."""

import hashlib
import io
import sysconfig
import tarfile

from fakes import ort_tree, toy_compiler, toy_ort
from ortpatch.source.trees import File

_CMAKE = """\
cmake_minimum_required(VERSION 3.28)
project(mini C CXX ASM)
include(FetchContent)
file(STRINGS deps.txt lines)
foreach(line IN LISTS lines)
  list(POP_FRONT line name url)
  set(DEP_URL_${name} ${url})
  set(DEP_SHA1_${name} ${line})
endforeach()
FetchContent_Declare(Eigen3 URL ${DEP_URL_eigen} URL_HASH SHA1=${DEP_SHA1_eigen}
  PATCH_COMMAND patch -p1 < ${PROJECT_SOURCE_DIR}/patches/eigen/own.patch)
FetchContent_Declare(deep_gemm URL ${DEP_URL_deep_gemm} URL_HASH SHA1=${DEP_SHA1_deep_gemm})
FetchContent_MakeAvailable(Eigen3 deep_gemm)
find_package(CUDAToolkit REQUIRED)
file(GLOB sources ../onnxruntime/core/providers/cuda/nn/*.cc ../*.c ../*.S)
add_library(onnxruntime_providers_cuda SHARED ${sources})
target_include_directories(onnxruntime_providers_cuda PRIVATE .. ${eigen3_SOURCE_DIR} ${deep_gemm_SOURCE_DIR})
target_link_options(onnxruntime_providers_cuda PRIVATE LINKER:--as-needed LINKER:--no-undefined)
target_link_libraries(onnxruntime_providers_cuda PRIVATE
  CUDA::cudart CUDA::cuda_driver ${CUDAToolkit_LIBRARY_DIR}/libcudnn.so.9)
"""
_BUILD_PY = """\
import pathlib, shutil, subprocess, sys
option = lambda name: sys.argv[sys.argv.index(name) + 1]
build, top = pathlib.Path(option("--build_dir"), "Release"), pathlib.Path(__file__).parents[2]
if "--update" in sys.argv:
    defines = ["-D" + define for define in sys.argv[sys.argv.index("--cmake_extra_defines") + 1 :]]
    defines.append("-DCUDAToolkit_ROOT=" + option("--cuda_home"))
    sys.exit(subprocess.call(["cmake", "-G", "Ninja", "-S", top / "cmake", "-B", build, *defines]))
(build / "dist").mkdir()
shutil.copy({wheel!r}, build / "dist")
"""
_PRELOAD = """\
# Comments, and then what setup.py appends.
import ctypes, os
try:
    ctypes.CDLL("libcudart.so.13")
except OSError:
    os.environ["ORT_CUDA_UNAVAILABLE"] = "1"
"""
_PRELOAD_DLLS = """
from .capi import _ld_preload
def preload_dlls():
    for library in ("cu13" + "/lib/libcudart.so.13", "cudnn/lib/libcudnn.so.9"):
        ctypes.CDLL(os.path.dirname(__file__) + "/../nvidia/" + library)
"""
_PROVIDER = """\
#define QUERY cudaGetDeviceProperties
#define RUNTIME libcudart.so.13
enum { SILENT, BY_DLSYM = 0, AFFECTED, ON_CUDNN };
#include <cuda.h>
#include "gemm.h"
#include "only_here.h"
int memory(void) { return cuDeviceTotalMem(); }
"""
CONV = "#include <eigen.h>\nstatic_assert(PATCHED == 1);\n"
EIGEN = {"eigen.h": "#define PATCHED 0\n"}


def eigen_patch(value):
    return f"--- a/eigen.h\n+++ b/eigen.h\n@@ -1 +1 @@\n-#define PATCHED 0\n+#define PATCHED {value}\n"


def archive(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(f"top/{name}")
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def toolkit(folder):
    """Like NVIDIA's wheels, it has no libcuda.so."""
    toy_compiler.toolkit(folder)
    toy_ort.provider(folder)
    (folder / "lib64/libcudart.so").unlink()
    for library in ("libcudart.so.13", "libcudnn.so.9"):
        (folder / "stubs" / library).rename(folder / "lib64" / library)
    (folder / "lib64/libcudart.so").symlink_to("libcudart.so.13")
    (folder / "include/cuda.h").write_text(
        "#define cuDeviceTotalMem cuDeviceTotalMem_v2\nint cuDeviceTotalMem();"
    )
    return folder


def wheel(folder, has_preload_dlls=True):
    members = toy_ort.files(folder / "parts", "1.28.2")
    if has_preload_dlls:
        members["onnxruntime/__init__.py"] += _PRELOAD_DLLS.encode()
    members["onnxruntime/capi/_ld_preload.py"] = _PRELOAD.encode()
    module = f"onnxruntime/capi/onnxruntime_pybind11_state{sysconfig.get_config_var('EXT_SUFFIX')}"
    members[module] = toy_ort.library(folder / "module.so", "int unused;").read_bytes()
    return toy_ort.pack(folder, members, "1.28.2")


def repository(folder, server):
    archives = {"eigen": archive(EIGEN), "deep_gemm": archive({"gemm.h": "\n"}), "dawn": b"never used"}
    server.answers |= {f"/{name}.tar.gz": [data] for name, data in archives.items()}
    deps = "".join(
        f"{n};{server.url}/{n}.tar.gz;{hashlib.sha1(data).hexdigest()}\n" for n, data in archives.items()
    )
    root = ort_tree.write(folder / "mini", conv=CONV, deps=deps)
    for name, text in {
        "cmake/CMakeLists.txt": _CMAKE,
        "cmake/patches/eigen/own.patch": eigen_patch(1),
        "tools/ci_build/build.py": _BUILD_PY.format(wheel=str(wheel(folder / "packaged"))),
        "provider.c": _PROVIDER + toy_ort._PROVIDER_SOURCE + toy_compiler._AS_IF_COMPILED,
        "only_here.h": "\n",
        "onnxruntime/python/_ld_preload.py": "from_the_source = 1\n",
    }.items():
        File(content=text.encode()).create(root / name)
    ort_tree.git(root, "init", "-qb", "main")
    ort_tree.commit(root, "first")
    return root
