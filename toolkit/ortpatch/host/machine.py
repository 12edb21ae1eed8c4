"""Facts about this machine."""

import json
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

_FIRST_GPU = Path(__file__).with_name("first_gpu.py")


class Gpu(NamedTuple):
    name: str
    arch: int
    driver: str
    uuid: str
    fault: str = ""  # Why CUDA cannot use it, if so.

    @property
    def newest_cuda(self) -> int:
        """The newest major version that its driver runs."""
        return 13 if int(self.driver.partition(".")[0]) >= 580 else 12


def gpu() -> Gpu | None:
    """The GPU that a program started from here would use."""
    return _gpu(os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ.get("CUDA_DEVICE_ORDER"))


@cache
def _gpu(*_settings: str | None) -> Gpu | None:
    """NVML lists every card by its bus, and CUDA puts the fastest visible one first. So CUDA is asked.

    That takes a process of its own, as CUDA reads its settings only once, and does not survive a fork."""
    import pynvml

    try:
        pynvml.nvmlInit()
        driver = pynvml.nvmlSystemGetDriverVersion()
        finished = process.run([sys.executable, "-I", "-B", _FIRST_GPU], timeout=120)
        answer = "its driver crashes" if finished.returncode else json.loads(finished.stdout.splitlines()[-1])
        if answer is None:
            return None
        if isinstance(answer, list):
            name, arch, uuid = answer
            return Gpu(name, arch, driver, uuid)
        # To call this a machine with no GPU would let checks pass while ORT runs on the CPU.
        card = pynvml.nvmlDeviceGetHandleByIndex(0)
        major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(card)
        fault = (
            f"CUDA does not start here: {answer}. Check the driver's install, and that you may use the GPU."
        )
        return Gpu(
            pynvml.nvmlDeviceGetName(card), 10 * major + minor, driver, pynvml.nvmlDeviceGetUUID(card), fault
        )
    except pynvml.NVMLError:
        return None


def free_gpu_memory() -> int:
    """In bytes, or 0 if that is unknown."""
    import pynvml

    card = gpu()
    if card:
        with suppress(pynvml.NVMLError):  # MIG and unified memory give no figure.
            return int(pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByUUID(card.uuid)).free)
    return 0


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
