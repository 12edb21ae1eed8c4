"""Facts about this machine."""

import os
import platform
import re
import shutil
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

from ortpatch.formats.results import Machine
from ortpatch.support import process
from ortpatch.support.files import key_of
from ortpatch.support.platforms import THIS_PYTHON


class Gpu(NamedTuple):
    name: str
    arch: int
    driver: str
    uuid: str

    @property
    def newest_cuda(self) -> int:
        """The newest major version that its driver runs."""
        return 13 if int(self.driver.partition(".")[0]) >= 580 else 12


def gpu() -> Gpu | None:
    """The first GPU that CUDA_VISIBLE_DEVICES allows."""
    return _gpu(os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip())


@cache
def _gpu(chosen: str) -> Gpu | None:
    import pynvml

    try:
        pynvml.nvmlInit()
        if chosen.isdigit():
            handle = pynvml.nvmlDeviceGetHandleByIndex(int(chosen))
        elif chosen.startswith("GPU-"):
            handle = pynvml.nvmlDeviceGetHandleByUUID(chosen)
        elif chosen.startswith("MIG-"):
            handle = pynvml.nvmlDeviceGetHandleByIndex(0)
        else:
            return None
        major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
        name, uuid = pynvml.nvmlDeviceGetName(handle), pynvml.nvmlDeviceGetUUID(handle)
        return Gpu(name, major * 10 + minor, pynvml.nvmlSystemGetDriverVersion(), uuid)
    except pynvml.NVMLError:
        return None


def interpreter(python: str) -> Path | None:
    """The program for a version such as 3.12."""
    if python == THIS_PYTHON:
        return Path(sys.executable)
    found = shutil.which(f"python{python}")
    return Path(found) if found and not process.run([found, "-V"]).returncode else None


def cores() -> int:
    return len(os.sched_getaffinity(0))


def available_memory(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """Bytes that a build may use: what is free, within every cgroup limit above this process."""
    limits = [psutil.virtual_memory().available]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            for level in (group, *group.parents):
                for file in (
                    cgroups / level / "memory.max",
                    cgroups / "memory" / level / "memory.limit_in_bytes",
                ):
                    with suppress(OSError, ValueError):  # No such file, or "max".
                        limits.append(int(file.read_text()))
    return min(limits)


def described() -> Machine:
    card = gpu()
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return Machine(
        id=key_of(platform.node(), card)[:8],
        system=f"Linux {platform.release()}, {' '.join(platform.libc_ver())}",
        cpu=f"{model[1] if model else platform.machine()}, {cores()} cores",
        python=platform.python_version(),
        gpu=card.name if card else None,
        driver=card.driver if card else None,
    )
