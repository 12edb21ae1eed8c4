"""Chooses CUDA and cuDNN: the user's if they can build what is asked, else ortpatch's own."""

import re
from pathlib import Path

from packaging.version import Version

from ortpatch.compile import own_toolkit, try_compile
from ortpatch.compile.needs import Needs
from ortpatch.config.settings import ToolchainSettings
from ortpatch.fetch.index import Index
from ortpatch.host import compilers, cuda, machine
from ortpatch.ort import query_cost
from ortpatch.support import process, progress
from ortpatch.support.errors import InputError
from ortpatch.support.records import Record

_USUAL_CUDA = 13
_HEADERS = ("cuda.h", "cuda_runtime.h", "cublas_v2.h", "cufft.h", "curand.h", "cusparse.h", "nvrtc.h")


class Toolchain(Record):
    """Every field is part of a build tree's key, so a new one makes each user compile from scratch."""

    cuda_home: Path
    cudnn_home: Path
    older_gcc: int | None  # The GCC to use where the default one is too new for this nvcc.
    versions: dict[str, str]  # Of cuda, cudnn and cxx.

    @property
    def cuda_major(self) -> int:
        return Version(self.versions["cuda"]).major

    def header(self, name: str) -> Path:
        path = cuda.find(name, [self.cuda_home])
        assert path
        return path


def on_offer(settings: ToolchainSettings) -> object:
    """All that `select` chooses from. A wheel's key holds this, so a cached build installs no toolchain."""
    _require_named_folders(settings)
    if settings.cuda_home:
        toolkits = [settings.cuda_home]
    else:
        toolkits = [home for home in _host_toolkits() if not _lacking(home)]
    cudnns = [settings.cudnn_home, _cudnn_in_environment(), *filter(_cudnn_version, toolkits)]
    return [
        compilers.cxx_version(),
        [compilers.cxx_version(gcc) for gcc in compilers.other_gccs()],
        [own_toolkit.pins(major) for major in cuda.MAJORS],
        cuda.pins(12, "cudnn"),
        [(home, _nvcc_version(home)) for home in toolkits],
        [(home, _cudnn_version(home)) for home in cudnns if home],
    ]


def announce(settings: ToolchainSettings, major: int | None) -> None:
    """Says which CUDA a build is for, as far as that is known before its source has been fetched."""
    _require_named_folders(settings)
    proviso = ""
    if not major:
        home = settings.cuda_home or host_toolkit()
        major = _nvcc_major(home) if home else _USUAL_CUDA
        if home:
            proviso = f", if the toolkit in {home} can do it"
    (other,) = set(cuda.MAJORS) - {major}
    progress.note(f"This build is for CUDA {major}{proviso}. For CUDA {other}, give --cuda {other}.")
    progress.note(query_cost.in_words(major))


def select(index: Index, settings: ToolchainSettings, needs: Needs, major: int | None) -> Toolchain:
    """The first of the user's toolkits that compiles here, or else ours. `major` is the CUDA asked for."""
    _require_named_folders(settings)
    chosen = _of_the_user(index, settings, needs, major) or _our_own(index, settings, needs, major)
    gpu = machine.gpu()
    if gpu and gpu.arch in needs.architectures and chosen.cuda_major > gpu.newest_cuda:
        progress.note(
            f"This GPU's driver, {gpu.driver}, cannot run CUDA {chosen.cuda_major}, so the wheel will not "
            "run here. Update the driver, or give --cuda 12."
        )
    return chosen


def _require_named_folders(settings: ToolchainSettings) -> None:
    if settings.cuda_home:
        why = _lacking(settings.cuda_home)
        if why:
            raise _unsuitable(settings.cuda_home, why)
    if settings.cudnn_home and not _cudnn_version(settings.cudnn_home):
        raise InputError(f"{settings.cudnn_home} has no cuDNN 9 headers.", "Correct or remove `cudnn_home`.")


def _of_the_user(
    index: Index, settings: ToolchainSettings, needs: Needs, major: int | None
) -> Toolchain | None:
    named = settings.cuda_home
    for home in [named] if named else _host_toolkits():
        passing_over = f"Passing over the CUDA toolkit in {home}"
        why = _lacking(home) or _other_cuda(home, major)
        if not why:
            why = _unfit(home, needs)
            if why and named:
                raise _unsuitable(home, why)
        if why:
            progress.note(f"{passing_over}: {why}.")
            continue
        version = _nvcc_version(home)
        try:
            older_gcc = try_compile.working_gcc(home, version, needs.architectures[0])
            if needs.abseil and not named:
                try_compile.require_abseil(index.store, home, version, older_gcc, needs.abseil)
        except try_compile.MismatchError as error:
            progress.note(f"{passing_over}: {error.cause}")
            continue
        cudnn_home = settings.cudnn_home or _cudnn_in_environment() or _cudnn_for(index, home)
        return _toolchain(home, cudnn_home, older_gcc)
    return None


def _our_own(index: Index, settings: ToolchainSettings, needs: Needs, major: int | None) -> Toolchain:
    major = major or _users_cuda(settings)
    oldest = min(needs.architectures)
    first = own_toolkit.OLDEST_GPU[major]
    if oldest < first:
        raise InputError(
            f"No toolkit here can compile for sm_{oldest}: CUDA {major} starts at sm_{first}.",
            "Give --cuda 12." if oldest >= own_toolkit.OLDEST_GPU[12] else "Give another --arch.",
        )
    progress.note(f"Using ortpatch's own toolkit for CUDA {major}.")
    home, our_cudnn = own_toolkit.install(index, major)
    why = _unfit(home, needs)
    if why:
        raise InputError(f"ortpatch's own CUDA toolkit cannot build this: {why}.", "Give another --arch.")
    older_gcc = try_compile.working_gcc(home, _nvcc_version(home), needs.architectures[0])
    return _toolchain(home, settings.cudnn_home or _cudnn_in_environment() or our_cudnn, older_gcc)


def _users_cuda(settings: ToolchainSettings) -> int:
    """The CUDA of the user's toolkit. Their programs run on that one, even if its nvcc cannot build here."""
    if settings.cuda_home:
        return _nvcc_major(settings.cuda_home)
    home = host_toolkit()
    if home and own_toolkit.pins(_nvcc_major(home)):
        return _nvcc_major(home)
    return _USUAL_CUDA


def host_toolkit() -> Path | None:
    """The first complete toolkit on this machine. It may still fail to compile."""
    return next((home for home in _host_toolkits() if not _lacking(home)), None)


def _host_toolkits() -> list[Path]:
    homes: dict[Path, Path] = {}  # By the real nvcc, so that links to one toolkit count once.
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


def _other_cuda(home: Path, major: int | None) -> str | None:
    if major in (None, _nvcc_major(home)):
        return None
    return f"it is CUDA {_nvcc_version(home)}, and CUDA {major} was asked for"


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


def _toolchain(home: Path, cudnn_home: Path, older_gcc: int | None) -> Toolchain:
    cxx = compilers.cxx_version(older_gcc)
    if older_gcc:
        progress.note(f"Using GCC {cxx}, as GCC {compilers.cxx_version()} is too new for this nvcc.")
    versions = {"cuda": _nvcc_version(home), "cudnn": _cudnn_version(cudnn_home) or "", "cxx": cxx}
    return Toolchain(cuda_home=home, cudnn_home=cudnn_home, older_gcc=older_gcc, versions=versions)


def _cudnn_in_environment() -> Path | None:
    return next((home for home in cuda.named("CUDNN_HOME", "CUDNN_PATH") if _cudnn_version(home)), None)


def _cudnn_for(index: Index, cuda_home: Path) -> Path:
    """The toolkit's cuDNN, or else ours. One elsewhere on this machine may be for another CUDA."""
    if _cudnn_version(cuda_home):
        return cuda_home
    return cuda.locked(index, _nvcc_major(cuda_home), "cudnn") / "cudnn"


def _nvcc_version(home: Path) -> str:
    match = re.search(r"\bV(\d+\.\d+\.\d+)", process.run([home / "bin/nvcc", "--version"]).stdout)
    return match[1] if match else ""


def _nvcc_major(home: Path) -> int:
    return Version(_nvcc_version(home)).major


def _cudnn_version(home: Path) -> str | None:
    """None unless the folder has the headers of cuDNN 9."""
    header = cuda.find("cudnn_version.h", [home])
    if not header:
        return None
    parts = re.findall(r"define CUDNN_(?:MAJOR|MINOR|PATCHLEVEL) (\d+)", header.read_text())
    return ".".join(parts) if parts[:1] == ["9"] else None
