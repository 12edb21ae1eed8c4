"""Loads the device's libraries and attaches `native/counters/counter.c` to them."""

import ctypes
import re
import time
from pathlib import Path

from ortpatch.measure.job import Job, Tally

PHASES = ("heuristic", "candidates", "plan", "descriptors", "execute")
SEARCH_MODES = ("A", "B", "FALLBACK", "A")  # cuDNN's INSTANT is the older name of A.
_OF_CUDNN = (
    "cudnnBackendCreateDescriptor",
    "cudnnBackendSetAttribute",
    "cudnnBackendExecute",
    "cudnnConvolutionForward",
    "cudnnConvolutionBiasActivationForward",
    "cudnnFindConvolutionForwardAlgorithmEx",
)
_OF_RUNTIME = ("cudaSetDevice", "__cudaPopCallConfiguration")
_FOR_BREAKDOWN = ("cudnnBackendFinalize", "cudnnBackendGetAttribute")


class Counts(ctypes.Structure):
    """`ortpatch_counts` in counter.c."""

    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("queries", "query_ns", "plans")),
        *((name, ctypes.c_uint64) for name in ("attention_queries", "attention_plans")),
        *((name, ctypes.c_uint64) for name in ("executions", "launches", "searches")),
        ("search_modes", ctypes.c_uint64 * len(SEARCH_MODES)),
        *((f"{phase}_ns", ctypes.c_uint64) for phase in PHASES),
    )

    def since(self, earlier: "Counts") -> Tally:
        return Tally(*(getattr(self, name) - getattr(earlier, name) for name in Tally._fields))


class Counter:
    def __init__(self, job: Job, breakdown: bool = False, mode: int = ctypes.RTLD_LOCAL) -> None:
        # Loaded by path first, these win over any library of the same name that ORT would find.
        self._runtime = ctypes.CDLL(job.runtime, mode)
        self._cudnn = ctypes.CDLL(job.cudnn, mode)
        for library in job.libraries:
            ctypes.CDLL(library, mode)
        self._uncounted_query = self._runtime[job.query]
        native = ctypes.CDLL(job.counter)
        hooks = [(self._cudnn, name) for name in _OF_CUDNN]
        if breakdown:
            hooks += [(self._cudnn, name) for name in _FOR_BREAKDOWN]
        hooks += [(self._runtime, name) for name in (job.query, *_OF_RUNTIME)]
        for target, name in hooks:
            if not native.ortpatch_attach(ctypes.c_void_p(target._handle), name.encode()):
                raise RuntimeError(f"The counter could not attach to {name}.")
        self._counts = Counts.in_dll(native, "ortpatch_counts")

    def read(self) -> Counts:
        return Counts.from_buffer_copy(self._counts)

    def query_cost_us(self) -> float | None:
        """The median time of one query, or None if it fails."""
        properties = ctypes.create_string_buffer(4096)
        times = []
        for _ in range(101):
            started = time.perf_counter()
            if self._uncounted_query(properties, 0):
                return None
            times.append(time.perf_counter() - started)
        return sorted(times)[50] * 1e6

    def libraries(self) -> list[str]:
        """The versions in use, then every CUDA library that is really mapped."""
        runtime = ctypes.c_int()
        self._runtime.cudaRuntimeGetVersion(ctypes.byref(runtime))
        cudnn = self._cudnn.cudnnGetVersion()
        maps = Path("/proc/self/maps").read_text(errors="replace")
        paths = re.findall(
            r" (/(?:.*/)?lib(?:cud|cublas|cufft|curand|nvrtc|nvJit)[^/\n]*)$", maps, re.MULTILINE
        )
        return [
            f"CUDA {runtime.value // 1000}.{runtime.value % 1000 // 10}",
            f"cuDNN {cudnn // 10000}.{cudnn // 100 % 100}.{cudnn % 100}",
            *sorted(set(paths)),
        ]
