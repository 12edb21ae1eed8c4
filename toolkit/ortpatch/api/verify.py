"""`verify` and `stress`: checks of a build that shares or skips cuDNN's work."""

from collections.abc import Sequence
from typing import Any

from ortpatch import progress
from ortpatch.builds import kinds
from ortpatch.builds.project import opened
from ortpatch.errors import NotObservableError
from ortpatch.measure import devices, launch, requests
from ortpatch.records import Record, Versioned
from ortpatch.workloads import generated


class Verification(Versioned):
    device: str = "null"
    sessions: int
    calls: dict[str, int]  # The first build's, by kind.
    differing: list[str]
    held_to_heuristic: bool = False  # One build is `fastest`, so the other ran ORT's HEURISTIC search.


class Stressed(Record):
    check: str
    runs: int
    wrong: int | None  # The null device has no outputs, so there only a crash shows.


class Stress(Versioned):
    device: str
    results: list[Stressed]


def verify(first: str, second: str, **common: Any) -> Verification:
    with opened(**common) as project:
        builds = kinds.open_target(project, first), kinds.open_target(project, second)
        sessions = requests.scenarios(project.store)
        with progress.step("Recording both on the null device"):
            compared = requests.compare(project.index, *builds, sessions)
    return Verification(sessions=len(sessions), **compared._asdict())


def stress(target: str, checks: Sequence[str], device: str, **common: Any) -> Stress:
    with opened(**common) as project:
        chosen, found = devices.choose(device, project.index), []
        job = launch.prepare_ort(chosen, kinds.open_target(project, target), needs_module=True)
        trial = generated.few_signatures(project.store)
        for check in checks or ("threads", "busy"):
            with progress.step(f"Checking {check} on the {chosen.name} device"):
                (tallies, executions), _ = launch.call(job, f"{launch.WORKER}.stress:check", check, trial)
            if not executions:
                raise NotObservableError("No convolution went to cuDNN, so agreement would mean nothing.")
            for title, (wrong, runs) in tallies.items():
                found.append(Stressed(check=title, runs=runs, wrong=wrong if chosen.computes else None))
    return Stress(device=chosen.name, results=found)
