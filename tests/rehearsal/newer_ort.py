"""The edits that give ORT 1.21.0 the ways of later tags. Each fails if its text is not found."""

import difflib
import re
import shutil

from ortpatch.support import resources

CUDA = "onnxruntime/core/providers/cuda"
BERT = "onnxruntime/contrib_ops/cuda/bert"
_HEADERS_ONLY = """add_library({0} INTERFACE)
target_include_directories({0} INTERFACE ${{CMAKE_CURRENT_SOURCE_DIR}}/include)
"""
# The registries have these three without their CMake files.
CMAKE_LISTS = {
    "cudnn_frontend": _HEADERS_ONLY.format("cudnn_frontend")
    + "target_link_libraries(cudnn_frontend INTERFACE CUDA::nvrtc)\n",
    "mp11": _HEADERS_ONLY.format("boost_mp11") + "add_library(Boost::mp11 ALIAS boost_mp11)\n",
    "pybind11": "find_package(pybind11 CONFIG REQUIRED GLOBAL NO_DEFAULT_PATH\n"
    "  PATHS ${CMAKE_CURRENT_SOURCE_DIR}/share/cmake/pybind11)\n",
}
_PATCH_COMMAND = (
    "PATCH_COMMAND ${{Patch_EXECUTABLE}} --binary --ignore-whitespace -p1"
    " < ${{PROJECT_SOURCE_DIR}}/patches/{}\n  EXCLUDE_FROM_ALL"
)
_NEW_GSL_HEADER = """\
diff --git a/include/gsl/rehearsal b/include/gsl/rehearsal
new file mode 100644
--- /dev/null
+++ b/include/gsl/rehearsal
@@ -0,0 +1 @@
+// Only the edited patch makes this file.
"""


def replaced(text, pattern, new):
    edited, count = re.subn(pattern, lambda match: new.replace("&&&", match[0]), text)
    assert count, f"Nothing matches {pattern}"
    return edited


def edit(file, pattern, new):
    """`&&&` in `new` stands for what matched."""
    file.write_text(replaced(file.read_text(), pattern, new))


def append(file, text):
    file.write_text(file.read_text() + text)


def build_as_newer_tags_do(root, frontend):
    _link_the_driver(root)
    _patch_eigen_as_eigen3(root)
    _patch_the_frontend(root, frontend)
    _load_cuda_at_import(root)
    _preload_cuda_13(root)
    _prefer_cudnn_attention(root)
    external = root / "cmake/external/onnxruntime_external_deps.cmake"
    edit(external, r"(?s)onnxruntime_fetchcontent_declare\(\s+utf8_range.*?utf8_range_SOURCE_DIR\}\)", "")
    # No registry has cpuinfo's source.
    edit(root / "cmake/CMakeLists.txt", r'(?<="Enable cpuinfo" )ON', "OFF")
    # With these 32 files, a build on two cores would take twice as long.
    edit(
        root / "cmake/CMakeLists.txt",
        r'(?<=flash attention kernel for scaled dot product attention" )ON',
        "OFF",
    )


def _link_the_driver(root):
    edit(root / "cmake/onnxruntime_providers_cuda.cmake", "CUDA::cufft CUDA::cudart", "&&& CUDA::cuda_driver")
    factory = root / CUDA / "cuda_provider_factory.cc"
    edit(factory, "#include <chrono>\n", "&&&#include <cuda.h>\n")
    # cuda.h turns this name into cuDeviceTotalMem_v2. The answer is not used.
    edit(
        factory, r"    InitializeRegistry\(\);\n", "&&&    size_t bytes;\n    cuDeviceTotalMem(&bytes, 0);\n"
    )


def _patch_eigen_as_eigen3(root):
    script = root / "cmake/external/eigen.cmake"
    edit(script, r"(?<=[ (])eigen(?=[\n)])", "Eigen3")
    edit(script, "EXCLUDE_FROM_ALL", _PATCH_COMMAND.format("eigen/nan-min-max.patch"))
    (root / "cmake/patches/eigen").mkdir()
    shutil.copy(resources.PATCHES / "eigen-nan-min-max.patch", root / "cmake/patches/eigen/nan-min-max.patch")


def _patch_the_frontend(root, frontend):
    """One hunk for Windows and one for every system, without which conv.cc does not compile."""
    name = "include/cudnn_frontend_shim.h"
    old = (frontend / name).read_text()
    new = replaced(old, r"load_cudart_so\(\) \{\n", "&&&#ifdef _WIN32\n    SetLastError(0);\n#endif\n")
    new = replaced(new, r"#pragma once\n", "&&&#define REHEARSAL_FRONTEND_PATCHED\n")
    diff = difflib.unified_diff(old.splitlines(True), new.splitlines(True), f"a/{name}", f"b/{name}")
    (root / "cmake/patches/cudnn_frontend").mkdir()
    (root / "cmake/patches/cudnn_frontend/rehearsal.patch").write_text("".join(diff))
    script = root / "cmake/external/cudnn_frontend.cmake"
    edit(script, "EXCLUDE_FROM_ALL", _PATCH_COMMAND.format("cudnn_frontend/rehearsal.patch"))
    append(root / CUDA / "nn/conv.cc", "#ifndef REHEARSAL_FRONTEND_PATCHED\n#error Not patched\n#endif\n")


def _load_cuda_at_import(root):
    """Outside manylinux, setup.py appends to _ld_preload.py. The method that writes it is 1.21's own."""
    call = """elif cuda_version:
                self._rewrite_ld_preload_cuda([f"libcudart.so.{cuda_version[:2]}"])"""
    edit(root / "setup.py", r"else:\n +pass(?=\n\n +_bdist_wheel.run)", call)


def _preload_cuda_13(root):
    """preload_dlls() learns where the CUDA 13 wheels put their libraries."""
    package = root / "onnxruntime/__init__.py"
    edit(package, r'cuda_version.startswith\("12."\)', 'cuda_version.startswith(("12.", "13."))')
    paths = """    if cuda_version.startswith("13."):
        names = "cublasLt.so.13 cublas.so.13 nvrtc.so.13 curand.so.10 cufft.so.12 cudart.so.13".split()
        cuda_dll_paths = [("nvidia", "cu13", "lib", f"lib{name}") for name in names]
"""
    edit(package, r"    return \(cuda_dll_paths if cuda", f"{paths}&&&")


def _prefer_cudnn_attention(root):
    """In a .cc file, and the first choice of MultiHeadAttention from sm_90 on."""
    file = root / BERT / "cudnn_fmha/cudnn_flash_attention.cu"
    file = file.rename(file.with_suffix(".cc"))
    # The key is hashed byte by byte, so padding that is not cleared would make a repeated shape look new.
    edit(file, "#include <memory>\n", "#include <cstring>\n&&&")
    edit(file, "  GraphParams params;\n", "&&&  std::memset(&params, 0, sizeof(params));\n")
    edit(root / BERT / "attention_kernel_options.cc", r"(?<=kEnableCudnnFlashAttention, )false", "true")
    choice = """ && this->GetDeviceProp().major >= 9;
  disable_flash_attention_ = disable_flash_attention_ || enable_cudnn_flash_attention_;"""
    edit(root / BERT / "multihead_attention.cc", r"(?<=UseCudnnFlashAttention\(\));", choice)


def fix_in_other_words(root):
    fix = """  const cudaDeviceProp& device = GetDeviceProp();
  s_.cudnn_fe_graph->set_sm_version(10 * device.major + device.minor);
"""
    for name in ("conv.cc", "conv_transpose.cc"):
        edit(root / CUDA / "nn" / name, r"  s_.cudnn_fe_graph = std::make_unique<.*\n", f"&&&{fix}")


def edit_a_dependency_patch(root):
    """A build tree that keeps GSL as it was patched before cannot compile this."""
    append(root / "cmake/patches/gsl/1064.patch", _NEW_GSL_HEADER)
    append(root / CUDA / "nn/conv.cc", "#include <gsl/rehearsal>\n")
