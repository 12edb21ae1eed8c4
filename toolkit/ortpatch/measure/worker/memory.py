"""The peaks of a worker's memory, in MiB."""

import mmap
import re
from contextlib import suppress
from pathlib import Path


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE / 2**20


class Peaks:
    """Make it before CUDA starts, so that the GPU's figure includes CUDA's context."""

    def __init__(self, gpu: str | None) -> None:
        self._gpu = gpu
        self._idle = self._in_use()

    def gpu_mb(self) -> float | None:
        """The whole card's growth, as a container cannot tell whose memory is whose.

        ORT's arena keeps all that it takes, so what is in use now is the peak."""
        now = self._in_use()
        return None if now is None or self._idle is None else max(now - self._idle, 0) / 2**20

    def host_mb(self) -> float:
        # getrusage would give the parent's peak, if that was greater. A sandbox may keep no peak at all.
        kept = re.findall(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes())
        return max([resident_mb(), *(int(kb) / 1024 for kb in kept)])

    def _in_use(self) -> int | None:
        if not self._gpu:
            return None
        import pynvml

        with suppress(pynvml.NVMLError):  # MIG and unified memory give no figure.
            pynvml.nvmlInit()
            return int(pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByUUID(self._gpu)).used)
        return None
