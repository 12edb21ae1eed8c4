"""The processors that ORT is built for. A file has one, and so has this machine; the two may differ.

The word "architecture" is kept for GPUs."""

import os
import platform
import sys
from typing import NamedTuple

from ortpatch.support.errors import OrtpatchError

THIS_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


class Platform(NamedTuple):
    name: str  # As uname, wheels and qemu spell it.
    debian: str  # As Debian and Docker spell it.
    elf_machine: str
    relative_relocation: int
    largest_page: int  # Of the kernels in use. Those for GH200 have 64 KiB pages.
    loader: str
    first_glibc: str  # The version of its oldest symbols.
    cuda_target: str
    protoc: str  # Its name in deps.txt.

    @property
    def triplet(self) -> str:
        return f"{self.name}-linux-gnu"

    def keyed(self, key: str) -> str:
        """A cache entry's key. Machines of both kinds may share a cache, as in a cluster's home folders."""
        return key if self == X86_64 else f"{key}-{self.name}"


X86_64 = Platform(
    name="x86_64",
    debian="amd64",
    elf_machine="EM_X86_64",
    relative_relocation=8,
    largest_page=4 << 10,
    loader="ld-linux-x86-64.so.2",
    first_glibc="GLIBC_2.2.5",
    cuda_target="x86_64-linux",
    protoc="protoc_linux_x64",
)
AARCH64 = Platform(
    name="aarch64",
    debian="arm64",
    elf_machine="EM_AARCH64",
    relative_relocation=1027,
    largest_page=64 << 10,
    loader="ld-linux-aarch64.so.1",
    first_glibc="GLIBC_2.17",
    cuda_target="sbsa-linux",
    protoc="protoc_linux_aarch64",
)
SUPPORTED = {known.name: known for known in (X86_64, AARCH64)}
IN_WORDS = " or ".join(SUPPORTED)


def this() -> Platform:
    system, machine = platform.system(), platform.machine()
    if system == "Linux" and machine in SUPPORTED and "CS_GNU_LIBC_VERSION" in os.confstr_names:
        return SUPPORTED[machine]
    raise OrtpatchError(
        f"ortpatch runs on {IN_WORDS} Linux with glibc, and this is {system} {machine}.",
        "Use such a machine, a container or WSL 2.",
    )
