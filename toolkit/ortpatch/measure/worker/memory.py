"""The peaks of a worker's memory, in MiB."""

import re
from contextlib import suppress
from pathlib import Path

import psutil


class Peaks:
    """Make it before CUDA starts, so that the GPU's figure includes CUDA's context.

    A container cannot tell whose GPU memory is whose, so that figure is the whole card's growth.
    """

    def __init__(self, gpu: str | None) -> None:
        self._gpu, self._host_bytes = gpu, 0
        self._idle = self._most = self._in_use()

    def _in_use(self) -> int | None:
        if not self._gpu:
            return None
        import pynvml

        with suppress(pynvml.NVMLError):  # MIG and unified memory give no figure.
            pynvml.nvmlInit()
            return int(pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByUUID(self._gpu)).used)
        return None

    def sample(self) -> None:
        """After the last run is enough, since ORT's arena keeps all that it takes."""
        self._host_bytes = max(self._host_bytes, psutil.Process().memory_info().rss)
        if self._most is not None:
            self._most = max(self._most, self._in_use() or 0)

    def gpu_mb(self) -> float | None:
        return None if self._most is None or self._idle is None else (self._most - self._idle) / 2**20

    def host_mb(self) -> float:
        # getrusage would give the parent's peak, if that was greater. Sandboxes may keep no peak at all.
        kept = re.findall(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes())
        return max([self._host_bytes, *(int(kb) << 10 for kb in kept)]) / 2**20
