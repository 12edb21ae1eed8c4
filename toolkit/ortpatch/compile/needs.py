"""What a source tree asks of a CUDA toolkit, as far as reading it shows."""

import re
from typing import NamedTuple

from ortpatch.source.trees import Sources, Tree


class Needs(NamedTuple):
    architectures: tuple[int, ...]
    oldest_cuda: str = "12.0"
    reason: str = "ORT"  # What needs that CUDA, for messages.
    abseil: Tree | None = None  # Which nvcc must be able to parse.


def read(sources: Sources, architectures: tuple[int, ...], lean: bool) -> Needs:
    fp4 = re.search(
        r'option\(onnxruntime_USE_FP4_QMOE\s+"[^"]*"\s+ON\b', sources.ort.text("cmake/CMakeLists.txt")
    )
    if fp4 and not lean and "onnxruntime_USE_FP4_QMOE" not in sources.cmake:
        return Needs(architectures, "12.8", "its FP4 kernels", sources.abseil)
    if _calls_cuda_12_8(sources):
        return Needs(architectures, "12.8", "its patch to the frontend", sources.abseil)
    return Needs(architectures, abseil=sources.abseil)


def _calls_cuda_12_8(sources: Sources) -> bool:
    """Whether the frontend will call cudaLibraryLoadData directly, which CUDA has only from 12.8.

    The frontend checks CUDA's version for that call only where dynamic loading is off. ORT turns dynamic
    loading on, and then patches the dlsym out, which leaves a direct call with no check.
    """
    frontend = sources.dependencies.get("cudnn_frontend")
    dynamic = "NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING"
    if not frontend or dynamic not in sources.ort.text("cmake/onnxruntime_providers_cuda.cmake"):
        return False
    by_dlsym = "get_cuda_symbol(CudaLibrary::CUDART" in frontend.text("include/cudnn_frontend_shim.h")
    guards = frontend.text("include/cudnn_frontend/experimental/attention_utils.h")
    return not by_dlsym and bool(re.search(rf"!defined\({dynamic}\).*CUDART_VERSION < 12080", guards))
