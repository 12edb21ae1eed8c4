"""`verify` and `stress`: checks of a build that shares or skips cuDNN's work."""

from collections import Counter
from collections.abc import Sequence

from ortpatch import progress
from ortpatch.builds import kinds
from ortpatch.builds.project import Place, Project, binary_build, opened
from ortpatch.measure import devices, launch, requests
from ortpatch.records import Binary, Record, Versioned
from ortpatch.wheels.binary import open_binary
from ortpatch.workloads import generated


class Verification(Versioned):
    device: str = "null"
    sessions: int
    calls: dict[str, int]  # The first build's, by kind.
    differing: list[str]


class Stressed(Record):
    check: str
    runs: int
    wrong: int | None  # The null device has no outputs, so there only a crash shows.


class Stress(Versioned):
    device: str
    results: list[Stressed]


def verify(first: str, second: str, file: Place | None, offline: bool) -> Verification:
    with opened(file, offline) as project:
        builds = [(target, _open(project, target)) for target in (first, second)]
        sessions, recorded = requests.scenarios(project.store), []
        for target, binary in builds:
            with progress.step(f"Recording {target} on the null device"):
                recorded.append(requests.record(project.index, binary, sessions))
    return Verification(
        sessions=len(sessions),
        calls=Counter(call[0] for calls in recorded[0].values() for call in calls),
        differing=[name for name in sessions if recorded[0][name] != recorded[1][name]],
    )


def stress(target: str, checks: Sequence[str], device: str, file: Place | None, offline: bool) -> Stress:
    with opened(file, offline) as project:
        chosen, found = devices.choose(device, project.index), []
        job = launch.prepare_ort(chosen, _open(project, target), needs_module=True)
        for check in checks or ("threads", "busy"):
            with progress.step(f"Checking {check} on the {chosen.name} device"):
                task = f"ortpatch.measure.worker.stress:{check}"
                tallies, _ = launch.call(job, task, generated.few_signatures(project.store))
            for title, (wrong, runs) in tallies.items():
                found.append(Stressed(check=title, runs=runs, wrong=wrong if chosen.computes else None))
    return Stress(device=chosen.name, results=found)


def _open(project: Project, target: str) -> Binary:
    return open_binary(project.store, kinds.obtain(project, binary_build(target)))
