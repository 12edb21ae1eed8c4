"""What a new shape costs, in a few sentences: where each cost appears, what removes it, and what is left."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from ortpatch.formats.levels import LEVELS, hotfix_name
from ortpatch.formats.results import RECORDED
from ortpatch.ort import query_cost
from ortpatch.report.overview import Cost, Overview, Row
from ortpatch.report.wording import install_command, listed, number

_SUBJECTS = {
    "unique": "A new shape",
    "recurring": "A shape that comes back",
    "alternating": "A change of shape",
    "fixed": "A repeated shape",
}
_Part = Callable[[Row], Cost | None]


class _Gain(NamedTuple):
    """A sound build that is clearly faster than its baseline."""

    row: Row
    baseline: Row

    @property
    def is_in_planning(self) -> bool:
        after, before = self.row.convolutions, self.baseline.convolutions
        return bool(self.row.build.speed or (after and before and after.plans < before.plans))

    def in_words(self) -> str:
        cure = _cure(self.baseline, self.row) or self.row.build.name
        options = f" with {self.row.options}" if self.row.options else ""
        times = f"from {number(self.baseline.ms)} ms to {number(self.row.ms)} ms{options}"
        return f"{_with_caveat(cure, self.baseline, self.row)} cuts the time {times}"


def of_convolutions(overview: Overview) -> Iterator[str]:
    counted = _counted(overview.plain_rows, lambda row: row.convolutions)
    if not counted:
        return
    subject = _SUBJECTS[overview.pattern]
    gain = _best_gain(overview)
    if not any(cost.plans for _, cost in counted):
        yield f"{subject} needs no plans for convolutions{f', and {gain.in_words()}' if gain else ''}."
        return
    if gain and gain.is_in_planning:
        yield f"{subject} makes ORT plan its convolutions again, and {gain.in_words()}."
    else:
        yield f"{subject} makes ORT plan its convolutions again{_fewer_plans(overview)}."
    if any(cost.queries for _, cost in counted):
        yield _of_queries("device queries", counted)
    elif len(counted) == len(overview.plain_rows) and not overview.has_regressed:
        yield "No build here makes device queries for those plans."
    if gain and not gain.is_in_planning:
        yield f"Against {gain.baseline.build.name}, {gain.in_words()}."


def of_attentions_queries(overview: Overview) -> Iterator[str]:
    if overview.pattern == "unique" and attentions_queries_cost(overview):
        yield _of_queries("queries for attention", _counted(overview.plain_rows, lambda row: row.attention))


def attentions_queries_cost(overview: Overview) -> bool:
    return any(
        row.attention and row.attention.queries and not query_cost.is_free(row.build.cuda_major)
        for row in overview.plain_rows
    )


def of_a_query(overview: Overview) -> Iterator[str]:
    """A query costs time with CUDA 12 and next to none with CUDA 13, so a count alone would mislead."""
    rows = [
        r for r in overview.plain_rows if r.convolutions and r.convolutions.plans and r.convolutions.queries
    ]
    if overview.pattern in ("unique", RECORDED) and attentions_queries_cost(overview):
        rows += [row for row in overview.plain_rows if row.attention and row.attention.queries]
    if rows:
        yield query_cost.in_one_sentence(*(row.build.cuda_major for row in rows))


def of_attention(overview: Overview, device: str) -> Iterator[str]:
    """ORT's key for these plans holds uninitialised bytes, so it may plan a known length again, by chance."""
    counted = _counted(overview.plain_rows, lambda row: row.attention)
    paying = [row for row, cost in counted if cost.plans]
    free = [row for row, cost in counted if not cost.plans]
    if not paying or overview.pattern != "unique":
        return
    first = min(paying, key=lambda row: _order(row.build.ort_version))
    if not free:
        subject = "Attention"
    elif all(_is_older(row.build.ort_version, first.build.ort_version) for row in free):
        subject = f"From {first.build.name} on, attention"
    else:
        subject = f"In {listed(dict.fromkeys(row.build.name for row in paying))}, attention"
    where = " on GPUs like the H100" if device == "null" else ""
    if any(row.convolutions for row in overview.rows):
        yield f"{subject} needs plans too{where}, and no repair removes those."
    else:
        yield f"{subject} needs a plan for each new length{where}, and no repair changes that."


def _counted(rows: Sequence[Row], part: _Part) -> list[tuple[Row, Cost]]:
    costs = [(row, part(row)) for row in rows]
    return [(row, cost) for row, cost in costs if cost]


def _best_gain(overview: Overview) -> _Gain | None:
    """The quickest, in the first set of options that has any."""
    gains = []
    for row in overview.sound_rows:
        baseline = overview.baseline_of(row)
        if baseline and baseline.is_sound and row.is_faster_than(baseline):
            gains.append(_Gain(row, baseline))
    if not gains:
        return None
    best = min((gain for gain in gains if gain.row.options == gains[0].row.options), key=lambda g: g.row.ms)
    if best.row.build.speed == "fastest":  # It rounds differently, so it must beat `fast` clearly.
        exact = [gain for gain in gains if gain.baseline is best.baseline and gain.row.build.speed == "fast"]
        if exact and not best.row.is_faster_than(exact[0].row):
            return exact[0]
    return best


def _with_caveat(cure: str, before: Row, after: Row) -> str:
    if after.build.speed == "fastest" and before.build.speed != "fastest":
        return f"{cure}, which rounds differently,"
    return cure


def _fewer_plans(overview: Overview) -> str:
    """The end of a sentence on the build that plans least, of those that can be advised."""
    advisable = [row for row in overview.sound_rows if not overview.is_slower(row)]
    counted = _counted(advisable, lambda row: row.convolutions)
    if not counted:
        return ""
    # `fastest` builds the plans that `fast` does, so counts cannot show that its rounding is worth it.
    best, least = min(counted, key=lambda pair: (pair[1].plans, pair[0].build.speed == "fastest"))
    peers = [(row, cost) for row, cost in counted if row.options == best.options]
    before, was = _nearest_unpatched(best, peers) or (best, least)
    if was.plans > least.plans:
        cure = _with_caveat(_cure(before, best), before, best)
        return f", and {cure} cuts {number(was.plans)} plans to {number(least.plans)}"
    worst, most = max(counted, key=lambda pair: pair[1].plans)
    if most.plans > least.plans:
        return f": {number(most.plans)} plans in {worst.name}, and {number(least.plans)} in {best.name}"
    # A build that was not measured may have been that very repair.
    if any(row.build.speed or not row.convolutions for row in overview.plain_rows):
        return f", which takes {number(least.plans)} plans in {best.name}"
    return f", and the repair for that is {install_command('fast')}"


def _of_queries(queries: str, counted: list[tuple[Row, Cost]]) -> str:
    """Where they first appear, and what removes them. At least one build must make some."""
    paying = [(row, cost) for row, cost in counted if cost.queries]
    first, cost = min(paying, key=lambda pair: (len(_patches(pair[0])), _order(pair[0].build.ort_version)))
    peers = [(row, cost) for row, cost in counted if row.options == first.options]
    free = [(row, cost) for row, cost in peers if row.is_sound and not cost.queries]
    unpatched = [(row, cost) for row, cost in free if _patches(row) <= _patches(first)]
    pin = first.build.cudnn_frontend
    # A build that leaves this work to ORT's own kernels shows nothing of its frontend.
    if any(cost.plans and _is_older(row.build.cudnn_frontend, pin) for row, cost in unpatched):
        start = f"The {queries} arrive with frontend {pin} in {first.build.name}"
    else:
        start = f"{first.build.name} makes {number(cost.queries)} {queries}"
    ends = []
    others = [
        row.build.name
        for row, _ in unpatched
        if not _is_older(row.build.cudnn_frontend, pin)
        and not _is_older(row.build.ort_version, first.build.ort_version)
    ]
    if others:
        ends.append(f"in {listed(others)}")
    for row, _ in free:
        before, was = _nearest_unpatched(row, peers) or (row, Cost(0, 0))
        if was.queries:
            ends.append(f"in {row.build.name}" if row.build.speed else f"with {_cure(before, row)}")
            break
    return f"{start}, and there are none {' or '.join(ends)}." if ends else f"{start}."


def _patches(row: Row) -> frozenset[str]:
    if not row.build.provenance:
        return frozenset()
    return frozenset(patch.name for patch in row.build.provenance.patches if patch.status == "applies")


def _differs_by_patches(before: Row, after: Row) -> bool:
    return (
        _patches(before) < _patches(after)
        and before.build.ort_version == after.build.ort_version
        and before.build.cudnn_frontend == after.build.cudnn_frontend
        and before.build.cuda_major == after.build.cuda_major
    )


def _nearest_unpatched(after: Row, counted: list[tuple[Row, Cost]]) -> tuple[Row, Cost] | None:
    """A patch gets the credit only against a build that is the same but for it, and the nearest such."""
    lesser = [(row, cost) for row, cost in counted if _differs_by_patches(row, after)]
    return max(lesser, key=lambda pair: len(_patches(pair[0])), default=None)


def _cure(before: Row, after: Row) -> str:
    """The repair or the patches that make one build from the other. Empty if more than that differs."""
    if not _differs_by_patches(before, after):
        return ""
    names = sorted(_patches(after) - _patches(before))
    for level in LEVELS:
        if hotfix_name(level) in names:
            return install_command(level)
    return f"the patch {names[0]}" if len(names) == 1 else f"patching with {listed(names)}"


def _order(version: str | None) -> Version:
    with suppress(InvalidVersion):
        return Version(Version(version or "").base_version)
    return Version("0")


def _is_older(version: str | None, other: str | None) -> bool:
    return Version("0") < _order(version) < _order(other)
