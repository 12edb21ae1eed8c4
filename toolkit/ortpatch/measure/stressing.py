"""Runs the checks of `worker/stress.py`."""

from collections.abc import Sequence

from ortpatch.measure import launch
from ortpatch.measure.devices import Device
from ortpatch.ort.binary import Binary
from ortpatch.support import progress
from ortpatch.support.errors import NotObservableError
from ortpatch.support.records import Record
from ortpatch.workloads import generated


class Stressed(Record):
    check: str
    runs: int
    wrong: int | None  # The null device has no outputs, so there only a crash shows.


def stress(device: Device, binary: Binary, checks: Sequence[str]) -> list[Stressed]:
    job = launch.prepare_ort(device, binary)
    spec = generated.few_signatures(device.index.store)
    results = []
    for check in checks:
        with progress.step(f"Checking {check} on the {device.name} device"):
            arguments = [spec]
            if check == "threads":
                arguments.append(launch.call(job, f"{launch.WORKER}.stress:alone", spec)[0])
            (tallies, executions), _ = launch.call(job, f"{launch.WORKER}.stress:{check}", *arguments)
        if not executions:
            raise NotObservableError("No convolution went to cuDNN, so agreement would mean nothing.")
        for title, (wrong, runs) in tallies.items():
            results.append(Stressed(check=title, runs=runs, wrong=wrong if device.computes else None))
    return results
