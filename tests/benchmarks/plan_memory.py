"""Memory over 10,000 distinct shapes, and over 1,000 sessions made and closed.

On the null device only the host's figure means anything.

python tests/benchmarks/plan_memory.py WHEEL [shapes|sessions]
"""

import ctypes
import sys
from pathlib import Path

import numpy as np
import psutil

from ortpatch.cache.store import Store
from ortpatch.fetch.index import Index
from ortpatch.measure import devices, launch
from ortpatch.measure.worker import stress
from ortpatch.ort.binary import open_binary
from ortpatch.workloads import generated

SHAPES, SESSIONS = 10_000, 1_000


def show(job, what):
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    ctypes.CDLL(job.runtime).cudaMemGetInfo(ctypes.byref(free), ctypes.byref(total))
    host, device = psutil.Process().memory_info().rss >> 20, (total.value - free.value) >> 20
    print(f"{what}: host {host} MB, device {device} MB")


def shapes(job, spec):
    stress.load(job)
    session = stress.session_for(job, spec)
    for done, length in enumerate(np.random.default_rng(0).permutation(SHAPES) + 16, 1):
        stress.run(session, int(length))
        if done % (SHAPES // 10) == 0:
            show(job, f"{done} shapes")


def sessions(job, spec):
    stress.load(job)
    for done in range(1, SESSIONS + 1):
        stress.run(stress.session_for(job, spec), 200 + done)
        if done % (SESSIONS // 10) == 0:
            show(job, f"{done} sessions")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    store = Store.open()
    device = devices.choose("auto", Index(store))
    job = launch.prepare_ort(device, open_binary(store, Path(sys.argv[1])))
    print(f"On the {device.name} device", flush=True)
    for soak in sys.argv[2:] or ("shapes", "sessions"):
        print(launch.call(job, f"plan_memory:{soak}", generated.few_signatures(store))[1], end="")
