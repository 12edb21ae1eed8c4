"""What a result records about the host."""

import os
import platform
import re
from pathlib import Path

from ortpatch.files import key_of
from ortpatch.host import machine
from ortpatch.results import Machine


def this_machine() -> Machine:
    gpu = machine.gpu()
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return Machine(
        id=key_of(platform.node(), gpu)[:8],
        system=f"Linux {platform.release()}, {' '.join(platform.libc_ver())}",
        cpu=f"{model[1] if model else platform.machine()}, {machine.cores()} cores",
        python=platform.python_version(),
        gpu=gpu.name if gpu else None,
        driver=gpu.driver if gpu else None,
    )


def environment() -> dict[str, str]:
    """The variables that decide which libraries a worker loads, and how they behave."""
    return {
        name: value for name, value in os.environ.items() if name.startswith(("LD_", "CUDA", "CUDNN", "ORT_"))
    }
