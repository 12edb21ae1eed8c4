"""What binaries must be built for, to run here. Another processor is an entry, and hashes in `cuda.lock`."""

import os
import platform
import sys
from typing import NamedTuple

from ortpatch.errors import OrtpatchError

THIS_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


class Architecture(NamedTuple):
    machine: str  # As uname and wheels spell it.
    label: str
    elf_machine: str
    relative_relocation: int
    cuda_target: str
    protoc: str  # Its name in deps.txt.
    first_glibc: str  # The version of its oldest symbols.

    @property
    def triplet(self) -> str:
        return f"{self.machine}-linux-gnu"


SUPPORTED = [
    Architecture("x86_64", "x86-64", "EM_X86_64", 8, "x86_64-linux", "protoc_linux_x64", "GLIBC_2.2.5")
]


def this() -> Architecture:
    system, machine = platform.system(), platform.machine()
    for known in SUPPORTED:
        if (system, machine) == ("Linux", known.machine) and "CS_GNU_LIBC_VERSION" in os.confstr_names:
            return known
    labels = " or ".join(known.label for known in SUPPORTED)
    raise OrtpatchError(
        f"ortpatch runs on {labels} Linux with glibc, and this is {system} {machine}.",
        "Use such a machine, a container or WSL 2.",
    )
