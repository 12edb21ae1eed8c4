"""The two devices. Each supplies the libraries that a binary runs on."""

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
_SM_VERSION, _CUDNN_MINOR = 90, 29
STANDS_FOR = f"an sm_{_SM_VERSION} GPU, such as the H100, with cuDNN 9.{_CUDNN_MINOR}"
_CLAIMS = [f"-DSM_VERSION={_SM_VERSION}", f"-DCUDNN_VERSION=9{_CUDNN_MINOR:02}00"]
# They make it claim another GPU, such as 86, or another cuDNN, as cudnnGetVersion gives it.
SM_VARIABLE, CUDNN_VARIABLE = "ORTPATCH_NULL_SM", "ORTPATCH_NULL_CUDNN"
_NVIDIA_SYMBOL = re.compile(r"(__)?(cuda|cudnn|cu|nvrtc)[A-Z]\w*")
_BY_NAME = r"cu(?:dnn)?[A-Z]\w+(?=\0)"


class Libraries(NamedTuple):
    files: dict[str, Path]  # By soname.
    env: dict[str, str]


@dataclass(frozen=True)
class Device(ABC):
    index: Index
    env: dict[str, str] = field(default_factory=dict)
    own: dict[str, Path] = field(default_factory=dict)  # An environment's libraries, to be used alone.
    name: ClassVar[str]
    computes: ClassVar[bool]  # If not, it gives counts alone: no times and no outputs.

    @abstractmethod
    def libraries(self, binary: Path, major: int) -> Libraries: ...


class NullDevice(Device):
    name, computes = "null", False

    def libraries(self, binary: Path, major: int) -> Libraries:
        folder = null_libraries(self.index, binary, major)
        return Libraries({file.name: file for file in folder.iterdir()}, self.env)


class GpuDevice(Device):
    name, computes = "gpu", True

    def libraries(self, binary: Path, major: int) -> Libraries:
        """The host's own CUDA and cuDNN if it has all that is needed, else the locked wheels."""
        linked = [name for name in elf.linkage(binary).needed if name.startswith(("libcu", "libnvrtc"))]
        always = [cuda.runtime_soname(major), f"libcublasLt.so.{major}", f"libnvrtc.so.{major}", cuda.CUDNN]
        sonames = [name for name in dict.fromkeys(always + linked) if name != cuda.DRIVER]
        user_folders = cuda.loader_folders()
        files = self.own or _find(sonames, cuda.host_prefixes(), user_folders)
        if not self.own and (missing := [name for name in sonames if name not in files]):
            try:
                packages = cuda.locked(self.index, major, "runtime")
            except UnavailableError as error:
                raise UnavailableError(
                    f"This host lacks {', '.join(missing)}. {error.cause}",
                    f"Add the folders of CUDA {major} and cuDNN 9 to LD_LIBRARY_PATH, or run with a network.",
                ) from None
            files = _find(sonames, sorted(packages.iterdir()), [])
        # cuDNN opens its own parts by name. NVML counts GPUs by bus, and CUDA must agree with it.
        folders = dict.fromkeys(
            [files[cuda.CUDNN].parent, *(f.parent for f in files.values()), *user_folders]
        )
        env = {"LD_LIBRARY_PATH": ":".join(map(str, folders)), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        return Libraries({**files, cuda.DRIVER: Path(cuda.DRIVER)}, env | self.env)


def _find(sonames: list[str], prefixes: list[Path], first: list[Path]) -> dict[str, Path]:
    return {name: path for name in sonames if (path := cuda.find(name, prefixes, first))}


def choose(name: str, index: Index) -> Device:
    if name not in (names := ("auto", "gpu", "null")):
        raise InputError(f"There is no device {name!r}.", suggest(name, names))
    if name == "gpu" and not machine.gpu():
        raise UnavailableError(
            "No NVIDIA GPU was found.", "Check `nvidia-smi`, or count without one: --device null."
        )
    return GpuDevice(index) if name != "null" and machine.gpu() else NullDevice(index)


def null_libraries(index: Index, binary: Path, major: int) -> Path:
    """A folder of libraries that define exactly what this binary imports from NVIDIA's."""
    bodies = {
        cuda.runtime_soname(major): resources.native_source("null/null_cudart.c"),
        cuda.CUDNN: resources.native_source("null/null_cudnn.c"),
    }

    platform = elf.platform(binary)

    def fill(folder: Path) -> None:
        for soname, names in _null_symbols(binary, major).items():
            body = bodies.get(soname, "")
            defined = set(re.findall(r"^API .*?(\w+)\(", body, re.MULTILINE))
            stubs = "".join(f"int {name}(void) {{ return 0; }}\n" for name in sorted(names - defined))
            flags = [f"-DCUDA_MAJOR={major}", *_CLAIMS, "-fno-builtin", "-w"]
            compilers.compile_library(index, platform, folder / soname, body + stubs, flags, version=soname)

    key = key_of("null", compilers.cc(platform), index.store.digest(binary), bodies, _CLAIMS, _BY_NAME)
    return index.store.entry("native", key, fill)


def _null_symbols(binary: Path, major: int) -> dict[str, set[str]]:
    linkage, runtime = elf.linkage(binary), cuda.runtime_soname(major)
    sonames = [
        name for name in linkage.needed if cuda.NVIDIA_LIBRARY.match(name) and re.fullmatch(r"[\w.]+", name)
    ]
    wanted: dict[str, set[str]] = {soname: set() for soname in (*sonames, runtime, cuda.CUDNN, cuda.DRIVER)}
    for name, version in linkage.imports.items():
        if version in wanted and name.isidentifier():
            wanted[version].add(name)
        elif match := _NVIDIA_SYMBOL.fullmatch(name):
            wanted[{"cuda": runtime, "cudnn": cuda.CUDNN}.get(match[2], cuda.DRIVER)].add(name)
    # ORT finds cuDNN's functions by name since 1.28, and up to 1.22 the driver's, as it loads.
    for name in elf.strings(binary, _BY_NAME.encode()):
        wanted[cuda.CUDNN if name.startswith("cudnn") else cuda.DRIVER].add(name)
    return wanted
