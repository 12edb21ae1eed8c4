"""Where a workload's runs spend their wall time, by the call that ORT is in. Needs a GPU.

python tests/benchmarks/host_profile.py WHEEL [MATRIX_FILE WORKLOAD [OPTION=VALUE...]]

The default is the built-in fastconformer.
"""

import collections
import ctypes
import functools
import re
import sys
import time
from pathlib import Path

import numpy as np

from ortpatch import catalogue
from ortpatch.cache.store import Store
from ortpatch.config import reader
from ortpatch.config.settings import WorkloadSettings
from ortpatch.fetch.index import Index
from ortpatch.host import compilers
from ortpatch.measure import devices, launch
from ortpatch.measure.worker import stress
from ortpatch.measure.worker.opening import open_session
from ortpatch.ort.binary import open_binary
from ortpatch.support import platforms
from ortpatch.workloads.tensors import materialize

SAMPLER = Path(__file__).parents[1] / "native" / "sampler.c"
PATTERNS = ("unique", "recurring", "fixed")  # `unique` first, while the process has seen no shape.
PROCESSES = 2
RUNS = 50
INTERVAL_NS = 500_000
DEPTH = 128
NVIDIA = re.compile(r"libcu(dnn|dart|da|blas)")


class Symbol(ctypes.Structure):
    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_size_t),
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_size_t),
    )


@functools.cache
def locate(address):
    """The library, and the exported function if there is one."""
    symbol = Symbol()
    ctypes.CDLL(None).dladdr(ctypes.c_size_t(address), ctypes.byref(symbol))
    return Path((symbol.file or b"").decode()).name, (symbol.name or b"").decode()


def activity(stack):
    """The outermost call into NVIDIA's libraries, or else the innermost part of ORT."""
    for library, function in reversed(stack):
        if NVIDIA.match(library):
            return function or library
    for library, _ in stack:
        if "onnxruntime" in library:
            if "hotfix" in library:
                return "The repair"
            return "ORT's CUDA provider" if "providers_cuda" in library else "ORT's core"
    return "Python"


def sample(job, sampler_file, session_specs):
    """For each session, the mean ms of a run, and the stacks that were seen."""
    stress.load(job)
    sampler, found = ctypes.CDLL(sampler_file), []
    for spec in session_specs:
        session, rows = open_session(job, spec), np.zeros((20_000, DEPTH), np.uintp)
        for feed in spec.warmup:
            session.run(materialize(feed, spec.seed))
        feeds = [materialize(feed, spec.seed) for feed in spec.runs]
        assert not sampler.sampler_start(ctypes.c_void_p(rows.ctypes.data), *rows.shape, INTERVAL_NS)
        started = time.perf_counter()
        for feed in feeds:
            session.run(feed)
        run_ms = (time.perf_counter() - started) * 1e3 / len(feeds)
        taken = rows[: sampler.sampler_stop()].tolist()
        found.append((run_ms, [[locate(address) for address in row if address] for row in taken]))
    return found


def profile(device, wheel, file=None, name="fastconformer", *options):
    settings = reader.read(Path(file)).workloads[name] if file else WorkloadSettings()
    values = {option: [value] for option, value in (option.split("=") for option in options)}
    changes = {"patterns": PATTERNS, "runs": RUNS, "options": settings.options | values}
    cases = catalogue.cases(device.index.store, name, settings.model_copy(update=changes))
    session_specs = [case.session_specs[0] for case in cases]
    sampler = compilers.library(device.index, platforms.this(), "sampler.so", SAMPLER.read_text(), ["-lrt"])
    job = launch.prepare_ort(device, open_binary(device.index.store, Path(wheel)))
    return [launch.call(job, "host_profile:sample", str(sampler), session_specs)[0] for _ in range(PROCESSES)]


def show(processes):
    spent = collections.defaultdict(collections.Counter)
    for found in processes:
        for pattern, (run_ms, stacks) in zip(PATTERNS, found, strict=True):
            spent["Total"][pattern] += run_ms / len(processes)
            for stack in stacks:
                spent[activity(stack)][pattern] += run_ms / len(stacks) / len(processes)
    print(f"{'Mean ms a run':40}", *(f"{pattern:>12}" for pattern in PATTERNS))
    for name, ms in sorted(spent.items(), key=lambda item: -item[1].total()):
        print(f"{name:40}", *(f"{ms[pattern]:12.2f}" for pattern in PATTERNS))


if __name__ == "__main__":
    if len(sys.argv) in (1, 3):
        sys.exit(__doc__)
    show(profile(devices.choose("gpu", Index(Store.open())), *sys.argv[1:]))
