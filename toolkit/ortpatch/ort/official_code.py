"""Which official release has code for a GPU."""

from typing import NamedTuple

from ortpatch.host.machine import Gpu
from ortpatch.ort.binary import PROJECT, runs_on
from ortpatch.support import platforms


class Release(NamedTuple):
    version: str
    cuda: int
    architectures: tuple[int, ...]  # Those of its machine code, in PyPI's wheel for x86-64.


# The newest comes first. Each of the others is the last to serve some GPU or driver.
RELEASES = (
    Release("1.32.0", 13, (75, 80, 86, 89, 90, 120)),
    Release("1.28.0", 13, (75, 80, 86, 89, 90, 100, 120)),
    Release("1.26.0", 12, (60, 70, 75, 80, 86, 90)),
)
_TURING = 75


def requirements_for(gpu: Gpu) -> list[str]:
    """What to install to get the newest release that fits this GPU and its driver. Empty if none does."""
    if platforms.this() != platforms.X86_64:
        return []
    for release in RELEASES:
        fits = any(runs_on(gpu.arch, arch) for arch in release.architectures)
        if fits and release.cuda <= gpu.newest_cuda:
            return [f"{PROJECT}=={release.version}", *cudnn_for(gpu)]
    return []


def cudnn_for(gpu: Gpu) -> list[str]:
    """cuDNN 9.11 dropped the GPUs before Turing."""
    return ["nvidia-cudnn-cu12<9.11"] if gpu.arch < _TURING else []
