"""`verify` and `stress`: checks of a build that shares or skips cuDNN's work."""

from collections.abc import Sequence
from typing import Any

from ortpatch.matrix import build_kinds
from ortpatch.measure import devices, stressing, transcripts
from ortpatch.project import opened
from ortpatch.support import progress
from ortpatch.support.records import Versioned


class Verification(Versioned):
    device: str = "null"
    sessions: int
    calls: dict[str, int]  # The first build's, by kind.
    differing: list[str]
    held_to_heuristic: bool = False  # One build is `fastest`, so the other ran ORT's HEURISTIC search.


class Stress(Versioned):
    device: str
    results: list[stressing.Stressed]


def verify(first: str, second: str, **common: Any) -> Verification:
    with opened(**common) as project:
        builds = build_kinds.open_target(project, first), build_kinds.open_target(project, second)
        sessions = transcripts.scenarios(project.store)
        with progress.step("Recording both on the null device"):
            compared = transcripts.compare(project.index, *builds, sessions)
    return Verification(sessions=len(sessions), **compared._asdict())


def stress(target: str, checks: Sequence[str], device: str, **common: Any) -> Stress:
    with opened(**common) as project:
        chosen = devices.choose(device, project.index)
        found = stressing.stress(
            chosen, build_kinds.open_target(project, target), checks or ("threads", "busy")
        )
    return Stress(device=chosen.name, results=found)
