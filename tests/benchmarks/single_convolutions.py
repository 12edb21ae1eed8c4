"""Seeded single convolutions: the error under use_tf32=0, and the time of a repeated run. Needs a GPU.

python tests/benchmarks/single_convolutions.py STOCK_WHEEL REPAIRED_WHEEL...

It exits with 1 if a repaired wheel is further than 1e-5 from float32 on the CPU.
"""

import math
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from ortpatch.cache.store import Store
from ortpatch.fetch.index import Index
from ortpatch.measure import devices, launch
from ortpatch.measure.worker import stress
from ortpatch.ort.binary import open_binary
from ortpatch.workloads.sessions import SEARCH

sys.path.append(str(Path(__file__).parents[1] / "rankings"))
import convolutions

TOLERANCE = 1e-5
SEEDED = [one for one in convolutions.seeded(300) if not one.option]
TIMED = SEEDED[:100]
# Small enough for the CPU, and ordinary ones for which cuDNN 9.29's mode A has only tensor cores.
CHECKED = [c for c in SEEDED if c.dtype == "float32" and math.prod(c.x) * math.prod(c.w[1:]) < 3e9][:48] + [
    convolutions.Convolution("Conv", "float32", (batch, width, side, side + 4), (width, width, 3, 3))
    for width in (256, 512)
    for batch, side in ((1, 56), (8, 28), (16, 14), (32, 7))
]


def inputs(one):
    random = np.random.default_rng(0)
    return {
        name: random.standard_normal(shape, np.float32).astype(one.dtype)
        for name, shape in one.inputs.items()
    }


def session(one, provider="CUDAExecutionProvider", **options):
    import onnxruntime as ort

    return ort.InferenceSession(one.model(), providers=[(provider, options)], enable_fallback=0)


def errors(job):
    """For each search, the relative error of each convolution."""
    stress.load(job)
    found = {"EXHAUSTIVE": [], "HEURISTIC": []}
    for one in CHECKED:
        feed = inputs(one)
        (wanted,) = session(one, "CPUExecutionProvider").run(None, feed)
        for search, own in found.items():
            (output,) = session(one, use_tf32="0", **{SEARCH: search}).run(None, feed)
            own.append(float(np.linalg.norm(output - wanted) / np.linalg.norm(wanted)))
    return found


def repeated_us(job):
    """The least of 20 runs, with the tensors left on the GPU."""
    stress.load(job)
    import onnxruntime as ort

    found = []
    for one in TIMED:
        made, times = session(one), []
        binding = made.io_binding()
        for name, shape in one.inputs.items():
            binding.bind_ortvalue_input(
                name, ort.OrtValue.ortvalue_from_numpy(np.ones(shape, one.dtype), "cuda")
            )
        binding.bind_output("y", "cuda")
        for _ in range(20):
            started = time.perf_counter()
            made.run_with_iobinding(binding)
            times.append((time.perf_counter() - started) * 1e6)
        found.append(min(times))
    return found


def main(wheels):
    store, stock_us, wrong = Store.open(), None, 0
    device = devices.choose("gpu", Index(store))
    for wheel in wheels:
        print(Path(wheel).name)
        job = launch.prepare_ort(device, open_binary(store, Path(wheel)))
        for search, found in launch.call(job, "single_convolutions:errors")[0].items():
            over = sum(not error <= TOLERANCE for error in found)
            print(
                f"  {search}: {over} of {len(found)} are over {TOLERANCE:.0e}. The worst is {max(found):.1e}."
            )
            wrong += over if stock_us else 0
        own_us = launch.call(job, "single_convolutions:repeated_us")[0]
        stock_us = stock_us or own_us
        ratios = [ours / theirs for ours, theirs in zip(own_us, stock_us, strict=True)]
        print(
            f"  Repeated, against stock: a median of {statistics.median(ratios):.2f}. Of {len(ratios)}, "
            f"{sum(r > 1.5 for r in ratios)} take over 1.5 times as long, "
            f"and {sum(r < 1 / 1.5 for r in ratios)} under two thirds."
        )
        for one, ours, theirs in zip(TIMED, own_us, stock_us, strict=True):
            if ours > 1.5 * theirs:
                print(f"    {ours:.0f} against {theirs:.0f} us: {one}")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
