"""What `count` says of the time that a program spent planning, and of what a repair would gain."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ortpatch.formats.levels import Level
from ortpatch.support.printable import quoted
from ortpatch.workloads.sessions import ATTENTION_VARIABLE

_LITTLE = 0.05  # Of the program's time.
_OVERLAPPING = 1.05  # Threads' times add up to this much of the wall time, or more.


class PlanningTime(NamedTuple):
    """In seconds of wall time, in which a moment counts once however many threads were planning."""

    convolutions_s: float
    thread_s: float  # The same, but added up over threads.
    attention_s: float
    first_graphs_s: float  # Each process's first of either kind. The other figures leave them out.


def in_words(time: PlanningTime, wall_s: float, repair: Level | None, provider: Path | None) -> list[str]:
    if not any(time):
        return ["ORT planned nothing, so this run does not show what a repair would gain.", ""]
    return [*_answer(time, wall_s, repair, provider), "", *_evidence(time)]


def _answer(time: PlanningTime, wall_s: float, repair: Level | None, provider: Path | None) -> Iterator[str]:
    share = time.convolutions_s / wall_s
    yield f"Planning convolutions took {time.convolutions_s:,.2f} s of {wall_s:,.2f} s ({share:.0%})."
    if repair == "fastest":
        yield "This ORT is repaired already, with --fastest, so no repair would gain more."
    elif share < _LITTLE:
        yield "A repair has little to gain here. If the program mostly waited, count it under load."
    elif repair == "fast":
        yield f"This ORT is repaired already, with --fast. --fastest may save more. {_next_step(provider)}"
    else:
        yield f"That is about the most that `ortpatch hotfix --fastest` would save. {_next_step(provider)}"
    if time.attention_s / wall_s >= _LITTLE:
        yield (
            f"Planning attention took {time.attention_s:,.2f} s ({time.attention_s / wall_s:.0%}), which no "
            f"repair saves. Time the program with {ATTENTION_VARIABLE}=0, which avoids it."
        )


def _evidence(time: PlanningTime) -> Iterator[str]:
    yield (
        "The figure is the wall time in which some thread was planning. It leaves out attention "
        f"({time.attention_s:,.2f} s), and each process's first graph ({time.first_graphs_s:,.2f} s), "
        "for which cuDNN loads its engines."
    )
    if time.thread_s > _OVERLAPPING * time.convolutions_s:
        yield (
            f"Several threads or processes planned at once, for {time.thread_s:,.2f} s between them. "
            "A repair gains less if others did useful work meanwhile."
        )


def _next_step(provider: Path | None) -> str:
    """`doctor` finds a program's ORT only if the program links it, so it is given the folder."""
    if provider and provider.is_file():
        return f"Next: ortpatch doctor {quoted(provider.parent)}"
    return "Next, give `ortpatch doctor` the folder or the archive that the program's ORT comes from."
