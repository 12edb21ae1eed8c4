"""The two devices. Each supplies the libraries that a binary runs on."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

from ortpatch import elf
from ortpatch.errors import InputError, UnavailableError, suggest
from ortpatch.fetch.index import Index
from ortpatch.host import cuda, machine
from ortpatch.measure import null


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
        folder = null.libraries(self.index, binary, major)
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
