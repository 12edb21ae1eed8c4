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
    """Compares the calls that two builds make to cuDNN, on the null device.

    :param first: A build, named as on the command line.
    :param second: The build to compare it with.
    :param common: The options that every command has.
    :returns: How many sessions and calls there were, and the titles of the sessions that differ.
    """
    with opened(**common) as project:
        builds = build_kinds.open_target(project, first), build_kinds.open_target(project, second)
        sessions = transcripts.scenarios(project.store)
        with progress.step("Recording both on the null device"):
            compared = transcripts.compare(project.index, *builds, sessions)
    return Verification(sessions=len(sessions), **compared._asdict())


def stress(target: str, checks: Sequence[str], device: str, **common: Any) -> Stress:
    """Looks for wrong outputs under many threads, and on a busy GPU.

    :param target: A build, named as on the command line.
    :param checks: `threads`, `busy` or both. Empty means both.
    :param device: `auto`, `gpu` or `null`.
    :param common: The options that every command has.
    :returns: For each check, its runs and how many were wrong.
    """
    with opened(**common) as project:
        chosen = devices.choose(device, project.index)
        binary = build_kinds.open_target(project, target)
        results = stressing.stress(chosen, binary, checks or ("threads", "busy"))
    return Stress(device=chosen.name, results=results)
