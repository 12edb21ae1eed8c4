"""The two devices. Each supplies the libraries that a binary runs on."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from ortpatch import elf
from ortpatch.errors import UnavailableError
from ortpatch.fetch.index import Index
from ortpatch.host import cuda, machine
from ortpatch.measure import null


class Libraries(NamedTuple):
    files: dict[str, Path]  # By soname.
    env: dict[str, str]


class Device(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def index(self) -> Index: ...

    def libraries(self, binary: Path, sha256: str, major: int) -> Libraries: ...


@dataclass(frozen=True)
class NullDevice:
    index: Index
    env: dict[str, str] = field(default_factory=dict)
    name: str = "null"

    def libraries(self, binary: Path, sha256: str, major: int) -> Libraries:
        folder = null.libraries(self.index, binary, sha256, major)
        return Libraries({file.name: file for file in folder.iterdir()}, self.env)


@dataclass(frozen=True)
class GpuDevice:
    index: Index
    name: str = "gpu"

    def libraries(self, binary: Path, sha256: str, major: int) -> Libraries:
        """The host's own CUDA and cuDNN if it has all that is needed, else the locked wheels."""
        linked = [name for name in elf.linkage(binary).needed if name.startswith(("libcu", "libnvrtc"))]
        always = [cuda.runtime_soname(major), f"libcublasLt.so.{major}", f"libnvrtc.so.{major}", cuda.CUDNN]
        sonames = [name for name in dict.fromkeys(always + linked) if name != cuda.DRIVER]
        user_folders = cuda.loader_folders()
        files = _find(sonames, cuda.host_prefixes(), user_folders)
        if missing := [name for name in sonames if name not in files]:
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
        return Libraries({**files, cuda.DRIVER: Path(cuda.DRIVER)}, env)


def _find(sonames: list[str], prefixes: list[Path], first: list[Path]) -> dict[str, Path]:
    return {name: path for name in sonames if (path := cuda.find(name, prefixes, first))}


def choose(name: str, index: Index) -> Device:
    if name == "null" or (name == "auto" and not machine.gpu()):
        return NullDevice(index)
    if not machine.gpu():
        raise UnavailableError(
            "No NVIDIA GPU was found.", "Check `nvidia-smi`, or count without one: --device null."
        )
    return GpuDevice(index)
