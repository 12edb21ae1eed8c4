"""Whether a build gives its baseline's outputs."""

import itertools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Literal, get_args

from ortpatch.formats.results import ROUNDING, Output, Sample

# The worst comes first.
Agreement = Literal[
    "different", "other engines", "not comparable", "within rounding", "within spread", "identical"
]
MAGNIFIED_ROUNDING = 0.2  # A deep model can magnify rounding. Piper does so forty times.
SPREAD_FACTOR = 4  # A few processes show only part of the baseline's spread.


def compare(
    build: Sequence[Sample], baseline: Sequence[Sample], same_version: bool = True
) -> Agreement | None:
    """Run by run: the same bytes wherever the baseline agrees with itself, else within its own spread."""
    ours, theirs = ([s.outputs for s in samples if s.outputs] for samples in (build, baseline))
    if not ours or not theirs:
        return None
    if len({len(outputs) for outputs in (*ours, *theirs)}) > 1:
        return "different"
    runs = list(zip(zip(*ours, strict=True), zip(*theirs, strict=True), strict=True))
    # Where a model rounds noisy values into lengths, the baseline's own shapes are part of its spread.
    steady = [
        field
        for field in ("shapes", "exact")
        if all(getattr(o, field) == getattr(reference[0], field) for _, reference in runs for o in reference)
    ]
    found = set[Agreement]()
    for mine, reference in runs:
        agreement = _compare_run(mine, reference, steady)
        excused = agreement == "different" and not same_version and _is_near(mine, reference[0])
        found.add("within rounding" if excused else agreement)
    return min(found, key=get_args(Agreement).index)


def difference(build: Sequence[Sample], baseline: Sequence[Sample]) -> float | None:
    """The largest relative distance between the first processes, over the runs whose shapes agree."""
    pairs = [
        pair
        for one, other in zip(build[:1], baseline, strict=False)
        for pair in zip(one.outputs, other.outputs, strict=False)
    ]
    gaps = [gap for a, b in pairs if _kind(a) == _kind(b) for gap in _distances(a, b, _sizes([b]))]
    return max((gap if math.isfinite(gap) else 1.0 for gap in gaps), default=None)  # Or the baseline is 0.


def with_other_engines(build: Sequence[Sample], baseline: Sequence[Sample]) -> Agreement:
    """For outputs that differ by more than rounding, where the engines are meant to differ."""

    def by_run(side: Sequence[Sample], part: Callable[[Output], Hashable]) -> set[tuple[int, Hashable]]:
        return {pair for sample in side for pair in enumerate(map(part, sample.outputs))}

    exact = operator.attrgetter("exact")
    if (
        by_run(build, exact) - by_run(baseline, exact)
        or (difference(build, baseline) or 0) > MAGNIFIED_ROUNDING
    ):
        return "different"
    return "not comparable" if by_run(build, _kind) - by_run(baseline, _kind) else "other engines"


def vary(samples: Sequence[Sample]) -> bool:
    """Whether processes of one build disagree with each other."""
    return len({tuple(output.sha256 for output in sample.outputs) for sample in samples}) > 1


def _projections(output: Output) -> list[list[float]]:
    length = len(output.sketch) // output.parts
    return [output.sketch[part * length : (part + 1) * length] for part in range(output.parts)]


def _sizes(baseline: Sequence[Output]) -> list[float]:
    return [max(math.hypot(*p) for p in same) for same in zip(*map(_projections, baseline), strict=True)]


def _distances(one: Output, other: Output, sizes: Sequence[float]) -> list[float]:
    """One for each of a run's outputs, relative to its own size, so that none can hide another."""
    gaps = map(math.dist, _projections(one), _projections(other))
    return [gap and (gap / size if size else math.inf) for gap, size in zip(gaps, sizes, strict=True)]


def _kind(output: Output) -> Hashable:
    """Only outputs of one kind have a distance."""
    return tuple(map(tuple, output.shapes)), output.exact, output.parts, len(output.sketch)


def _is_near(build: Sequence[Output], reference: Output) -> bool:
    sizes, kind = _sizes([reference]), _kind(reference)
    return all(_kind(o) == kind and max(_distances(o, reference, sizes)) <= ROUNDING for o in build)


def _is_within_spread(build: Sequence[Output], baseline: Sequence[Output]) -> bool:
    sizes = _sizes(baseline)
    between = (_distances(one, other, sizes) for one, other in itertools.combinations(baseline, 2))
    spreads = [SPREAD_FACTOR * max(distances) for distances in zip(*between, strict=True)]
    # An output that happened not to vary may round as its neighbours do, but no more than that.
    limits = [max(spread, min(max(spreads), ROUNDING)) for spread in spreads]
    return all(
        any(all(map(operator.le, _distances(output, near, sizes), limits)) for near in baseline)
        for output in build
    )


def _compare_run(build: Sequence[Output], baseline: Sequence[Output], steady: Sequence[str]) -> Agreement:
    if len({output.sha256 for output in baseline}) == 1:
        if all((o.sha256, o.shapes) == (baseline[0].sha256, baseline[0].shapes) for o in build):
            return "identical"
        return "different" if len(baseline) > 1 else "not comparable"
    if any(getattr(output, field) != getattr(baseline[0], field) for output in build for field in steady):
        return "different"
    compared = False
    for kind in set(map(_kind, build)):
        ours, theirs = ([output for output in side if _kind(output) == kind] for side in (build, baseline))
        if len(theirs) > 1:
            compared = True
            if not _is_within_spread(ours, theirs):
                return "different"
    return "within spread" if compared else "not comparable"
