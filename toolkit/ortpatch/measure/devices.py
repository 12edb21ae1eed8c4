"""The two devices, a GPU and the null device. Each supplies the libraries that a binary runs on.

The null device is a set of null libraries, which take the names of NVIDIA's and compute nothing. Real ORT
runs on them without a GPU, so its calls can be counted anywhere."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

from ortpatch.fetch.index import Index
from ortpatch.host import compilers, cuda, machine
from ortpatch.ort import elf
from ortpatch.support import resources
from ortpatch.support.errors import InputError, UnavailableError, suggest
from ortpatch.support.files import key_of

# ORT sends attention to cuDNN only from sm_90 on, so what the null device claims to be decides its counts.
_NULL_SM_VERSION = 90
_NULL_CUDNN_MINOR = 29
STANDS_FOR = f"an sm_{_NULL_SM_VERSION} GPU, such as the H100, with cuDNN 9.{_NULL_CUDNN_MINOR}"
# These make it claim another GPU, such as 86, or another cuDNN, as cudnnGetVersion gives it.
SM_VARIABLE = "ORTPATCH_NULL_SM"
CUDNN_VARIABLE = "ORTPATCH_NULL_CUDNN"

_NVIDIA_SYMBOL = re.compile(r"(__)?(?P<prefix>cuda|cudnn|cu|nvrtc)[A-Z]\w*")
_DLSYM_NAME = r"cu(?:dnn)?[A-Z]\w+(?=\0)"  # A function of cuDNN's or the driver's, as a C string.


class Libraries(NamedTuple):
    files: dict[str, Path]  # By soname.
    env: dict[str, str]


@dataclass(frozen=True)
class Device(ABC):
    index: Index
    env: dict[str, str] = field(default_factory=dict)
    environment_libraries: dict[str, Path] = field(default_factory=dict)  # If set, no others serve.
    name: ClassVar[str]
    computes: ClassVar[bool]  # If not, it gives counts alone: no times and no outputs.

    @abstractmethod
    def libraries(self, binary: Path, major: int) -> Libraries:
        """What `binary`, which is linked to this major version of CUDA, needs to run here."""


def choose(name: str, index: Index) -> Device:
    names = ("auto", "gpu", "null")
    if name not in names:
        raise InputError(f"There is no device {name!r}.", suggest(name, names))
    gpu = machine.gpu() if name != "null" else None
    if gpu and gpu.fault:
        raise UnavailableError(gpu.fault, "Or count without the GPU: --device null.")
    if name == "gpu" and not gpu:
        raise UnavailableError(
            "No NVIDIA GPU was found.", "Check `nvidia-smi`, or count without one: --device null."
        )
    return GpuDevice(index) if gpu else NullDevice(index)


class GpuDevice(Device):
    name = "gpu"
    computes = True

    def libraries(self, binary: Path, major: int) -> Libraries:
        user_folders = cuda.loader_folders()
        files = self.environment_libraries or self._of_host_or_wheels(
            _gpu_sonames(binary, major), major, user_folders
        )
        # cuDNN opens its own parts by name, so its folder comes first, or it might take another cuDNN's.
        folders = [files[cuda.CUDNN].parent, *(file.parent for file in files.values()), *user_folders]
        env = {"LD_LIBRARY_PATH": ":".join(map(str, dict.fromkeys(folders)))}
        return Libraries({**files, cuda.DRIVER: Path(cuda.DRIVER)}, env | self.env)

    def _of_host_or_wheels(self, sonames: list[str], major: int, user_folders: list[Path]) -> dict[str, Path]:
        """The host's CUDA and cuDNN if it has all that is needed, else the locked wheels. Never a mix."""
        files = _find(sonames, cuda.host_prefixes(), user_folders)
        missing = [name for name in sonames if name not in files]
        if not missing:
            return files
        try:
            packages = cuda.locked(self.index, major, "runtime")
        except UnavailableError as error:
            raise UnavailableError(
                f"This host lacks {', '.join(missing)}. {error.cause}",
                f"Add the folders of CUDA {major} and cuDNN 9 to LD_LIBRARY_PATH, or run with a network.",
            ) from None
        return _find(sonames, sorted(packages.iterdir()), [])


def _gpu_sonames(binary: Path, major: int) -> list[str]:
    """All but the driver's, which only the host can supply."""
    always = [cuda.runtime_soname(major), f"libcublasLt.so.{major}", f"libnvrtc.so.{major}", cuda.CUDNN]
    linked = [name for name in elf.linkage(binary).needed if name.startswith(("libcu", "libnvrtc"))]
    return [name for name in dict.fromkeys(always + linked) if name != cuda.DRIVER]


def _find(sonames: list[str], prefixes: list[Path], first: list[Path]) -> dict[str, Path]:
    paths = {name: cuda.find(name, prefixes, first) for name in sonames}
    return {name: path for name, path in paths.items() if path}


class NullDevice(Device):
    name = "null"
    computes = False

    def libraries(self, binary: Path, major: int) -> Libraries:
        folder = null_libraries(self.index, binary, major)
        return Libraries({file.name: file for file in folder.iterdir()}, self.env)


def null_libraries(index: Index, binary: Path, major: int) -> Path:
    """A folder of libraries that define exactly what this binary imports from NVIDIA's.

    The functions whose answers ORT reads are written in `native/null`. Any other only returns success."""
    sources = {
        cuda.runtime_soname(major): resources.native_source("null/null_cudart.c"),
        cuda.CUDNN: resources.native_source("null/null_cudnn.c"),
    }
    claims = [f"-DSM_VERSION={_NULL_SM_VERSION}", f"-DCUDNN_VERSION=9{_NULL_CUDNN_MINOR:02}00"]
    flags = [f"-DCUDA_MAJOR={major}", *claims, "-fno-builtin", "-w"]
    platform = elf.platform(binary)

    def fill(folder: Path) -> None:
        for soname, functions in _null_functions(binary, major).items():
            source = sources.get(soname, "")
            defined = set(re.findall(r"^API .*?(\w+)\(", source, re.MULTILINE))
            source += "".join(f"int {name}(void) {{ return 0; }}\n" for name in sorted(functions - defined))
            compilers.compile_library(index, platform, folder / soname, source, flags, version=soname)

    key = key_of("null", compilers.cc(platform), index.store.digest(binary), sources, claims, _DLSYM_NAME)
    return index.store.entry("native", key, fill)


def _null_functions(binary: Path, major: int) -> dict[str, set[str]]:
    """Those that each null library must define, by its soname."""
    linkage = elf.linkage(binary)
    runtime = cuda.runtime_soname(major)
    sonames = [
        name for name in linkage.needed if cuda.NVIDIA_LIBRARY.match(name) and re.fullmatch(r"[\w.]+", name)
    ]
    functions: dict[str, set[str]] = {name: set() for name in (*sonames, runtime, cuda.CUDNN, cuda.DRIVER)}
    soname_by_prefix = {"cuda": runtime, "cudnn": cuda.CUDNN}
    for name, version in linkage.imports.items():
        match = _NVIDIA_SYMBOL.fullmatch(name)
        if version in functions and name.isidentifier():  # NVIDIA versions a symbol by its library's soname.
            functions[version].add(name)
        elif match:
            functions[soname_by_prefix.get(match["prefix"], cuda.DRIVER)].add(name)
    # No import names what ORT finds with dlsym: cuDNN's functions since 1.28, and the driver's up to 1.22.
    for name in elf.strings(binary, _DLSYM_NAME.encode()):
        functions[cuda.CUDNN if name.startswith("cudnn") else cuda.DRIVER].add(name)
    return functions
