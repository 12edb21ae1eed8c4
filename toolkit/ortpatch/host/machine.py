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
        name = pynvml.nvmlDeviceGetName(handle)
        uuid = pynvml.nvmlDeviceGetUUID(handle)
        return Gpu(name, major * 10 + minor, pynvml.nvmlSystemGetDriverVersion(), uuid)
    except pynvml.NVMLError:
        return None


def interpreter(python: str) -> Path | None:
    """The program for a version such as 3.12."""
    if python == THIS_PYTHON:
        return Path(sys.executable)
    program = shutil.which(f"python{python}")
    return Path(program) if program and not process.run([program, "-V"]).returncode else None


def cores() -> int:
    return len(os.sched_getaffinity(0))


def available_memory(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """Bytes that a build may use: what is free, within every cgroup limit above this process."""
    limits = [psutil.virtual_memory().available]
    for group in _enclosing_cgroups():
        in_v2 = cgroups / group / "memory.max"
        in_v1 = cgroups / "memory" / group / "memory.limit_in_bytes"
        for file in (in_v2, in_v1):
            with suppress(OSError, ValueError):  # No such file, or "max".
                limits.append(int(file.read_text()))
    return min(limits)


def _enclosing_cgroups() -> list[Path]:
    groups = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            groups += [group, *group.parents]
    return groups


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
