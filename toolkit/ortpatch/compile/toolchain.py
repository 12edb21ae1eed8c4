"""Chooses CUDA and cuDNN: the user's if they suit, else a locked set of wheels."""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ortpatch.core import cuda, process
from ortpatch.core.errors import InputError, OrtpatchError
from ortpatch.core.index import Index
from ortpatch.core.records import Record
from ortpatch.core.settings import ToolchainSettings

_LOCK = Path(__file__).with_name("cuda13.lock")
_HEADERS = ("cuda_runtime.h", "cublas_v2.h", "cufft.h", "curand.h", "cusparse.h", "nvrtc.h")
_OLDEST_GCC = 11
_TINY_PROGRAM = """#include <cudnn.h>
#include <string>
__global__ void kernel() {}
int main() { kernel<<<1, 1>>>(); }
"""


class Toolchain(Record):
    cuda_home: Path
    cudnn_home: Path
    versions: dict[str, str]  # Of cuda, cudnn and cxx.


def host_cxx() -> str:
    """Without a launcher such as ccache."""
    words = shlex.split(os.environ.get("CXX", ""))
    return next((word for word in reversed(words) if shutil.which(word)), words[0] if words else "g++")


def cxx_version() -> str:
    cxx = process.check(
        [host_cxx(), "-dumpfullversion", "-dumpversion"], "The C++ compiler does not run."
    ).strip()
    if int(cxx.partition(".")[0]) < _OLDEST_GCC:
        raise OrtpatchError(
            f"ORT needs GCC {_OLDEST_GCC} or newer, and this is {cxx}.", "Set CC and CXX to a newer one."
        )
    return cxx


def select(index: Index, settings: ToolchainSettings) -> Toolchain:
    cxx = cxx_version()
    if settings.cuda_home and (lack := lacking(settings.cuda_home)):
        raise InputError(f"{settings.cuda_home} cannot build ORT: {lack}.", "Correct or remove `cuda_home`.")
    if settings.cudnn_home and not _cudnn_version(settings.cudnn_home):
        raise InputError(f"{settings.cudnn_home} has no cuDNN 9 headers.", "Correct or remove `cudnn_home`.")
    cuda_home = settings.cuda_home or host_toolkit()
    cudnn_home = settings.cudnn_home
    if cuda_home:
        major = int(_nvcc_version(cuda_home).partition(".")[0])
        # A cuDNN elsewhere on the host may be for another CUDA.
        beside = cuda_home if _cudnn_version(cuda_home) else None
        named = next((Path(p) for p in map(os.environ.get, ("CUDNN_HOME", "CUDNN_PATH")) if p), None)
        named = named.absolute() if named and _cudnn_version(named) else None
        cudnn_home = cudnn_home or named or beside or cuda.locked_cudnn(index, major)
    else:
        packages = index.tools("the CUDA 13 toolchain", _LOCK.read_text().splitlines(), _add_links) / "nvidia"
        cuda_home, cudnn_home = packages / "cu13", cudnn_home or packages / "cudnn"
    versions = {"cuda": _nvcc_version(cuda_home), "cudnn": _cudnn_version(cudnn_home) or "", "cxx": cxx}
    return Toolchain(cuda_home=cuda_home, cudnn_home=cudnn_home, versions=versions)


def host_toolkit() -> Path | None:
    return next((prefix for prefix in cuda.host_prefixes() if not lacking(prefix)), None)


def lacking(home: Path) -> str | None:
    """Why this folder is not a CUDA toolkit that can build ORT."""
    if not (home / "bin/nvcc").exists():
        return "it has no bin/nvcc"
    for header in _HEADERS:
        if not cuda.first([home / "include", home / "targets/x86_64-linux/include"], header):
            return f"it has no {header}"
    if not cuda.first(cuda.library_folders([home, home / "targets/x86_64-linux"]), "libcudart.so"):
        return "it has no libcudart.so to link with"
    return None if _nvcc_version(home).startswith(("12.", "13.")) else "it is not CUDA 12 or 13"


def prove(toolchain: Toolchain, architectures: Sequence[int]) -> None:
    """Compiles and links a tiny program, so that a mismatch shows in seconds and not in an hour."""
    nvcc, version = toolchain.cuda_home / "bin/nvcc", toolchain.versions["cuda"]
    offered = re.findall(r"sm_(\d+)", process.check([nvcc, "--list-gpu-code"], "nvcc does not run."))
    for arch in architectures:
        if str(arch) not in offered:
            raise InputError(
                f"nvcc {version} cannot compile for sm_{arch}.", f"Choose --arch from: {', '.join(offered)}."
            )
    with tempfile.TemporaryDirectory(prefix="ortpatch-") as scratch:
        Path(scratch, "tiny.cu").write_text(_TINY_PROGRAM)
        # nvcc pastes paths into shell commands, so it gets plain ones.
        Path(scratch, "cuda").symlink_to(toolchain.cuda_home)
        Path(scratch, "cudnn").symlink_to(toolchain.cudnn_home)
        process.check(
            [
                f"{scratch}/cuda/bin/nvcc",
                "-ccbin",
                host_cxx(),
                f"-arch=sm_{architectures[0]}",
                "-Icudnn/include",
                "tiny.cu",
            ],
            f"nvcc {version} with C++ compiler {toolchain.versions['cxx']} cannot build a tiny program.",
            "If the compiler is too new for nvcc, set CC and CXX to an older GCC.",
            cwd=Path(scratch),
        )


def _nvcc_version(home: Path) -> str:
    match = re.search(r"\bV(\d+\.\d+\.\d+)", process.run([home / "bin/nvcc", "--version"]).stdout)
    return match[1] if match else ""


def _cudnn_version(home: Path) -> str | None:
    header = cuda.first([home / "include", home / "include/x86_64-linux-gnu"], "cudnn_version.h")
    parts = re.findall(r"define CUDNN_(?:MAJOR|MINOR|PATCHLEVEL) (\d+)", header.read_text() if header else "")
    return ".".join(parts) if parts[:1] == ["9"] else None


def _add_links(folder: Path) -> None:
    """Wheels hold no links, and CMake looks for `lib64` and unversioned libraries."""
    (folder / "nvidia/cu13/lib64").symlink_to("lib")
    for library in sorted(folder.glob("nvidia/*/lib/lib*.so.*")):
        library.with_name(library.name.partition(".so.")[0] + ".so").symlink_to(library.name)
