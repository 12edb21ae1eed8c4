"""The time of a new shape against that of the same shape run again. Needs a GPU.

python tests/benchmarks/new_and_repeated.py MATRIX_FILE WHEEL... [OPTION=VALUE...]
"""

import itertools
import statistics
import sys
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from ortpatch import catalogue
from ortpatch.cache.store import Store
from ortpatch.config import reader
from ortpatch.fetch.index import Index
from ortpatch.measure import devices, launch
from ortpatch.measure.worker import stress
from ortpatch.measure.worker.python_api import PythonSession
from ortpatch.ort.binary import open_binary
from ortpatch.workloads.tensors import materialize

MODELS = ("fastconformer", "piper", "detector", "recogniser", "resnet")
ROUNDS, SHAPES = 3, 10


def medians_ms(job, spec):
    """Of each shape's first run, and of its third. ORT makes its memory pattern in the second."""
    stress.load(job)
    session, times = PythonSession(spec), []
    for feed in (*spec.warmup, *spec.runs):
        arrays = materialize(feed, spec.seed)
        for _ in range(3):
            started = time.perf_counter()
            session.run(arrays)
            times.append((time.perf_counter() - started) * 1e3)
    measured = times[3 * len(spec.warmup) :]
    return statistics.median(measured[::3]), statistics.median(measured[2::3])


def main(file, wheels, options):
    store, found = Store.open(), defaultdict(list)
    device, workloads = devices.choose("gpu", Index(store)), reader.read(Path(file)).workloads
    jobs = {w: launch.prepare_ort(device, open_binary(store, Path(w)), needs_module=True) for w in wheels}
    for name in MODELS:
        (case,) = catalogue.cases(store, name, workloads[name].model_copy(update={"runs": SHAPES}))
        spec = replace(case.session_specs[0], options=case.session_specs[0].options | options)
        for _, wheel in itertools.product(range(ROUNDS), wheels):
            found[wheel, name].append(launch.call(jobs[wheel], "new_and_repeated:medians_ms", spec)[0])
    for wheel in wheels:
        times = {name: list(map(statistics.median, zip(*found[wheel, name], strict=True))) for name in MODELS}
        print(Path(wheel).name)
        for name, (new, repeated) in times.items():
            print(f"  {name:14} new {new:7.2f} ms, repeated {repeated:6.2f} ms: {new / repeated:.2f} times")
        print(f"  Geometric mean: {statistics.geometric_mean(a / b for a, b in times.values()):.2f} times")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    words = sys.argv[2:]
    main(sys.argv[1], [w for w in words if "=" not in w], dict(w.split("=") for w in words if "=" in w))
