"""The times of a new shape, of one that recurs, and of one that is run again at once. Needs a GPU.

Each process runs the pattern `recurring`, and then each of its shapes twice in a row.
"""

import argparse
import itertools
import statistics
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ortpatch import catalogue
from ortpatch.cache.store import Store
from ortpatch.config import reader
from ortpatch.fetch.index import Index
from ortpatch.measure import devices, launch
from ortpatch.measure.worker import stress
from ortpatch.measure.worker.opening import open_session
from ortpatch.ort.binary import open_binary
from ortpatch.workloads.tensors import materialize

MODELS = ("fastconformer", "piper", "detector-pages", "recogniser", "resnet-images")


class Medians(NamedTuple):
    new: float
    recurring: float
    repeated: float


def medians_ms(job, spec):
    stress.load(job)
    session = open_session(job, spec)
    arrays = {feed: materialize(feed, spec.seed) for feed in spec.runs}

    def run_ms(feed):
        started = time.perf_counter()
        session.run(arrays[feed])
        return (time.perf_counter() - started) * 1e3

    new = [run_ms(feed) for feed in spec.warmup]
    recurring = [run_ms(feed) for feed in spec.runs]
    repeated = [run_ms(feed) for feed in spec.runs for _ in range(2)][1::2]
    return [statistics.median(times) for times in (new, recurring, repeated)]


def show(wheel, by_model):
    print(f"{Path(wheel).name}\n  {'Median ms':16}", *(f"{kind:>10}" for kind in Medians._fields))
    for name, ms in by_model.items():
        ratios = f"new {ms.new / ms.repeated:.2f} times, recurring {ms.recurring / ms.repeated:.2f} times"
        print(f"  {name:16}", *(f"{time:10.2f}" for time in ms), f"  {ratios}")
    mean = statistics.geometric_mean(ms.recurring / ms.repeated for ms in by_model.values())
    print(f"  As a geometric mean, a shape that recurs takes {mean:.2f} times as long as a repeated one.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="real_models.yaml, beside its models")
    parser.add_argument("wheels", nargs="+", type=Path)
    parser.add_argument("--option", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--workload", nargs="+", default=MODELS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--shapes", type=int, default=50)
    asked = parser.parse_args()
    store = Store.open()
    device = devices.choose("gpu", Index(store))
    jobs = {w: launch.prepare_ort(device, open_binary(store, w)) for w in asked.wheels}
    workloads = reader.read(asked.file).workloads
    options = dict(option.split("=") for option in asked.option)
    rounds = defaultdict(list)
    for name in asked.workload:
        settings = workloads[name].model_copy(update={"patterns": ["recurring"], "runs": asked.shapes})
        (case,) = catalogue.cases(store, name, settings)
        spec = replace(case.session_specs[0], options=case.session_specs[0].options | options)
        for _, wheel in itertools.product(range(asked.rounds), asked.wheels):
            rounds[wheel, name].append(launch.call(jobs[wheel], "new_and_repeated:medians_ms", spec)[0])
    for wheel in asked.wheels:
        by_kind = {name: zip(*rounds[wheel, name], strict=True) for name in asked.workload}
        show(wheel, {name: Medians(*map(statistics.median, times)) for name, times in by_kind.items()})


if __name__ == "__main__":
    main()
