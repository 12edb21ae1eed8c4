"""CUDA's names, and where its files are: on this host, or in locked wheels from the index."""

import os
import re
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from ortpatch.fetch.index import Index

QUERY = {12: "cudaGetDeviceProperties_v2", 13: "cudaGetDeviceProperties"}
CUDNN = "libcudnn.so.9"
DRIVER = "libcuda.so.1"
NVIDIA_LIBRARY = re.compile(
    r"lib(cuda|cudart|cudnn\w*|cublas\w*|cufft|curand|cusparse|cusolver|cupti|nv\w+|nccl)\.so"
)
_CUDA_12_FOLDERS = {
    "cudart": "cuda_runtime",
    "cublaslt": "cublas",
    "nvrtc": "cuda_nvrtc",
    "cupti": "cuda_cupti",
}

# Our own lists: the extras of some ORT wheels name placeholder packages.
RUNTIME_PACKAGES = {
    12: {
        "nvidia-cuda-runtime-cu12": "12.9.79",
        "nvidia-cuda-nvrtc-cu12": "12.9.86",
        "nvidia-nvjitlink-cu12": "12.9.86",
        "nvidia-cublas-cu12": "12.9.1.4",
        "nvidia-cufft-cu12": "11.4.1.4",
        "nvidia-curand-cu12": "10.3.10.19",
        "nvidia-cudnn-cu12": "9.13.0.50",
    },
    13: {
        "nvidia-cuda-runtime": "13.0.96",
        "nvidia-cuda-nvrtc": "13.0.88",
        "nvidia-nvjitlink": "13.0.88",
        "nvidia-cublas": "13.1.0.3",
        "nvidia-cufft": "12.0.0.61",
        "nvidia-curand": "10.4.0.35",
        "nvidia-cudnn-cu13": "9.13.0.50",
    },
}


def runtime_soname(major: int) -> str:
    return f"libcudart.so.{major}"


def pip_folder(soname: str, major: int) -> str | None:
    """Where NVIDIA's wheels put this library, from the top of site-packages."""
    library = NVIDIA_LIBRARY.match(soname)
    if not library or soname == DRIVER:
        return None
    name = library[1].lower()
    if name.startswith(("cudnn", "nccl")):
        return f"nvidia/{name.partition('_')[0]}/lib"
    return f"nvidia/{_CUDA_12_FOLDERS.get(name, name) if major == 12 else f'cu{major}'}/lib"


def locked(index: Index, name: str, major: int, projects: Iterable[str] = ()) -> Path:
    """The `nvidia` folder of some, or all, of the runtime packages."""
    packages = RUNTIME_PACKAGES[major]
    return index.tools(name, [f"{p}=={packages[p]}" for p in projects or packages]) / "nvidia"


def locked_cudnn(index: Index, major: int) -> Path:
    return locked(index, "cuDNN", major, [f"nvidia-cudnn-cu{major}"]) / "cudnn"


def host_prefixes() -> list[Path]:
    """Folders that may hold CUDA's `include` and `lib`, most deliberate first."""
    named = [os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH", "CUDNN_HOME", "CUDNN_PATH")]
    prefixes = [Path(folder).absolute() for folder in named if folder]
    for site in filter(None, sys.path):
        prefixes += sorted(Path(site).glob("nvidia/*/"))
    if conda := os.environ.get("CONDA_PREFIX"):
        prefixes += [Path(conda), Path(conda, "targets/x86_64-linux")]
    if nvcc := shutil.which("nvcc"):
        prefixes.append(Path(nvcc).resolve().parents[1])
    return list(dict.fromkeys([*prefixes, Path("/usr/local/cuda"), Path("/usr")]))


def library_folders(prefixes: Iterable[Path]) -> list[Path]:
    return [prefix / name for prefix in prefixes for name in ("lib64", "lib", "lib/x86_64-linux-gnu")]


def first(folders: Iterable[Path], name: str) -> Path | None:
    return next((folder / name for folder in folders if (folder / name).exists()), None)
