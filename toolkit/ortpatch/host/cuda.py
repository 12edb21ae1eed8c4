"""CUDA's names, and where its files are: on this host, or in locked wheels from the index."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from ortpatch.fetch.index import Index
from ortpatch.support import platforms
from ortpatch.support.paths import with_home

MAJORS = (12, 13)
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
    if major == 12:  # Each library has a folder of its own. From CUDA 13 they share one.
        return f"nvidia/{_CUDA_12_FOLDERS.get(name, name)}/lib"
    return f"nvidia/cu{major}/lib"


def pins(major: int, which: str) -> list[str]:
    """The packages of one set of `cuda.lock`, such as "runtime" or "toolchain", for this machine."""
    wanted = {platforms.this().name, str(major), which}
    pins = []
    for line in Path(__file__).with_name("cuda.lock").read_text().splitlines():
        pin, _, labels = line.partition("#")
        if pin and wanted <= set(labels.split()):
            pins.append(pin.strip())
    return pins


def locked(index: Index, major: int, which: str, finish: Callable[[Path], object] | None = None) -> Path:
    """Installs a set of `cuda.lock` in the cache, and returns its `nvidia` folder."""
    return index.tools(f"the CUDA {major} {which}", pins(major, which), finish) / "nvidia"


def named(*variables: str) -> list[Path]:
    """The folders in those of these environment variables that are set."""
    return [Path(with_home(os.environ[name])).absolute() for name in variables if os.environ.get(name)]


def loader_folders() -> list[Path]:
    return [Path(folder).absolute() for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]


def host_prefixes() -> list[Path]:
    """Folders that may hold CUDA's `bin`, `include` and `lib`, most deliberate first."""
    prefixes = named("CUDA_HOME", "CUDA_PATH", "CUDNN_HOME", "CUDNN_PATH")
    for site in filter(None, sys.path):
        prefixes += sorted(Path(site).glob("nvidia/*/"))
    prefixes += named("CONDA_PREFIX")
    nvcc = shutil.which("nvcc")
    if nvcc:
        prefixes.append(Path(nvcc).resolve().parents[1])
    return list(dict.fromkeys([*prefixes, Path("/usr/local/cuda"), Path("/usr")]))


def find(name: str, prefixes: Iterable[Path], first: Iterable[Path] = ()) -> Path | None:
    """A header or library in the folders `first`, or else in any of the layouts that CUDA comes in."""
    here = platforms.this()
    kind = "include" if name.endswith(".h") else "lib"
    places = (f"{kind}64", kind, f"{kind}/{here.triplet}", f"targets/{here.cuda_target}/{kind}")
    folders = [*first, *(prefix / place for prefix in prefixes for place in places)]
    return next((folder / name for folder in folders if (folder / name).exists()), None)
