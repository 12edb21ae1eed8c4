"""Chooses CUDA and cuDNN: the user's if they can build what is asked, else a locked set of wheels."""

import re
import tempfile
from pathlib import Path

from packaging.version import Version

from ortpatch import process, progress
from ortpatch.compile import environment
from ortpatch.compile.needs import Needs
from ortpatch.config.settings import ToolchainSettings
from ortpatch.errors import DiskFullError, InputError, OrtpatchError
from ortpatch.fetch.index import Index
from ortpatch.host import compilers, cuda, machine
from ortpatch.records import Record

_LOCKED_OLDEST_GPU = 75
_HEADERS = ("cuda.h", "cuda_runtime.h", "cublas_v2.h", "cufft.h", "curand.h", "cusparse.h", "nvrtc.h")
_FAILS_ON_ABSEIL = "13.3."
_TINY_PROGRAM = """#include <cudnn.h>
#include <string>
__global__ void kernel() {}
int main() { kernel<<<1, 1>>>(); }
"""


class Toolchain(Record):
    cuda_home: Path
    cudnn_home: Path
    versions: dict[str, str]  # Of cuda, cudnn and cxx.

    def header(self, name: str) -> Path:
        found = cuda.find(name, [self.cuda_home])
        assert found
        return found


def on_offer(settings: ToolchainSettings) -> object:
    """For keys: all that `select` chooses from. A build that is cached then needs no toolchain."""
    _require_named_folders(settings)
    toolkits = (
        [settings.cuda_home] if settings.cuda_home else [h for h in _host_toolkits() if not _lacking(h)]
    )
    cudnns = filter(None, [settings.cudnn_home, *(_own_cudnn(home) for home in toolkits)])
    return [
        compilers.cxx_version(),
        cuda.pins(13, "toolchain"),
        cuda.pins(12, "cudnn"),
        [(home, _nvcc_version(home)) for home in toolkits],
        [(home, _cudnn_version(home)) for home in cudnns],
    ]


def select(index: Index, settings: ToolchainSettings, needs: Needs) -> Toolchain:
    """One that has compiled and linked a tiny program, so that a mismatch shows in seconds."""
    _require_named_folders(settings)
    chosen = _choose(index, settings, needs)
    gpu, major = machine.gpu(), Version(chosen.versions["cuda"]).major
    if gpu and gpu.arch in needs.architectures and major > gpu.newest_cuda:
        progress.note(
            f"This GPU's driver, {gpu.driver}, cannot run CUDA {major}, so the wheel will not run here. "
            "Update the driver, or name a CUDA 12 toolkit in CUDA_HOME."
        )
    return chosen


def _require_named_folders(settings: ToolchainSettings) -> None:
    if settings.cuda_home and (lack := _lacking(settings.cuda_home)):
        raise _unsuitable(settings.cuda_home, lack)
    if settings.cudnn_home and not _cudnn_version(settings.cudnn_home):
        raise InputError(f"{settings.cudnn_home} has no cuDNN 9 headers.", "Correct or remove `cudnn_home`.")


def _choose(index: Index, settings: ToolchainSettings, needs: Needs) -> Toolchain:
    if home := settings.cuda_home:
        if why := _unfit(home, needs):
            raise _unsuitable(home, why)
        return _proven(index, home, settings.cudnn_home, needs)
    for home in _host_toolkits():
        why = _lacking(home) or _unfit(home, needs)
        if not why and _nvcc_version(home).startswith(_FAILS_ON_ABSEIL):
            why = "this nvcc is reported to fail on Abseil. To try it, name it as `cuda_home`"
        try:
            if not why:
                return _proven(index, home, settings.cudnn_home, needs)
        except _MismatchError as error:
            why = error.cause
        progress.note(f"Passing over the CUDA toolkit in {home}: {why}.")
    if min(needs.architectures) < _LOCKED_OLDEST_GPU:
        raise InputError(
            f"No toolkit here can compile for sm_{min(needs.architectures)}: "
            f"CUDA 13, which ortpatch can install, starts at sm_{_LOCKED_OLDEST_GPU}.",
            "Install a CUDA 12 toolkit, such as conda-forge's, and set CUDA_HOME; or give another --arch.",
        )
    packages = cuda.locked(index, 13, "toolchain", _add_links)
    if why := _unfit(packages / "cu13", needs):
        raise InputError(f"ortpatch's own CUDA toolkit cannot build this: {why}.", "Give another --arch.")
    return _proven(index, packages / "cu13", settings.cudnn_home or packages / "cudnn", needs)


def host_toolkit() -> Path | None:
    return next((home for home in _host_toolkits() if not _lacking(home)), None)


def _host_toolkits() -> list[Path]:
    homes: dict[Path, Path] = {}
    for prefix in cuda.host_prefixes():
        if (prefix / "bin/nvcc").exists():
            homes.setdefault((prefix / "bin/nvcc").resolve(), prefix)
    return list(homes.values())


def _unsuitable(home: Path, why: str) -> InputError:
    return InputError(f"{home} cannot build ORT: {why}.", "Correct or remove `cuda_home`.")


def _lacking(home: Path) -> str | None:
    """Why this folder is not a CUDA toolkit that can build ORT."""
    if not (home / "bin/nvcc").exists():
        return "it has no bin/nvcc"
    for name in (*_HEADERS, "libcudart.so"):
        if not cuda.find(name, [home]):
            return f"it has no {name}"
    return None if _nvcc_version(home).startswith(("12.", "13.")) else "it is not CUDA 12 or 13"


def _unfit(home: Path, needs: Needs) -> str | None:
    """Why this toolkit cannot build this source for these GPUs."""
    version = _nvcc_version(home)
    if Version(version) < Version(needs.oldest_cuda):
        return f"it is CUDA {version}, and this source needs {needs.oldest_cuda} for {needs.reason}"
    offered = re.findall(r"sm_(\d+)", process.run([home / "bin/nvcc", "--list-gpu-code"]).stdout)
    for arch in needs.architectures:
        if str(arch) not in offered:
            return f"nvcc {version} cannot compile for sm_{arch}, only for {', '.join(offered)}"
    return None


class _MismatchError(OrtpatchError):
    pass


def _proven(index: Index, cuda_home: Path, cudnn_home: Path | None, needs: Needs) -> Toolchain:
    version, cxx = _nvcc_version(cuda_home), compilers.cxx_version()
    major = Version(version).major
    cudnn_home = cudnn_home or _own_cudnn(cuda_home) or cuda.locked(index, major, "cudnn") / "cudnn"
    with tempfile.TemporaryDirectory(prefix="ortpatch-") as scratch:
        Path(scratch, "tiny.cu").write_text(_TINY_PROGRAM)
        # nvcc pastes paths into shell commands, so it gets plain ones.
        Path(scratch, "cuda").symlink_to(cuda_home)
        Path(scratch, "cudnn").symlink_to(cudnn_home)
        nvcc = [f"{scratch}/cuda/bin/nvcc", "-ccbin", compilers.cxx_program(), "-Icudnn/include"]
        try:
            process.check(
                [*nvcc, f"-arch=sm_{needs.architectures[0]}", "tiny.cu"],
                f"nvcc {version} with C++ compiler {cxx} cannot build a tiny program.",
                "If the compiler is too new for nvcc, set CC and CXX to an older GCC.",
                cwd=Path(scratch),
                env=environment.for_tools(),
            )
        except DiskFullError:
            raise
        except OrtpatchError as error:
            raise _MismatchError(error.cause, error.cure) from None
    versions = {"cuda": version, "cudnn": _cudnn_version(cudnn_home) or "", "cxx": cxx}
    return Toolchain(cuda_home=cuda_home, cudnn_home=cudnn_home, versions=versions)


def _own_cudnn(cuda_home: Path) -> Path | None:
    """One that the user names, or the toolkit's. A cuDNN elsewhere on the host may be for another CUDA."""
    return next(filter(_cudnn_version, [*cuda.named("CUDNN_HOME", "CUDNN_PATH"), cuda_home]), None)


def _nvcc_version(home: Path) -> str:
    match = re.search(r"\bV(\d+\.\d+\.\d+)", process.run([home / "bin/nvcc", "--version"]).stdout)
    return match[1] if match else ""


def _cudnn_version(home: Path) -> str | None:
    header = cuda.find("cudnn_version.h", [home])
    parts = re.findall(r"define CUDNN_(?:MAJOR|MINOR|PATCHLEVEL) (\d+)", header.read_text() if header else "")
    return ".".join(parts) if parts[:1] == ["9"] else None


def _add_links(folder: Path) -> None:
    """Wheels hold no links, and CMake looks for `lib64` and unversioned libraries."""
    (folder / "nvidia/cu13/lib64").symlink_to("lib")
    for library in sorted(folder.glob("nvidia/*/lib/lib*.so.*")):
        library.with_name(library.name.partition(".so.")[0] + ".so").symlink_to(library.name)
