"""Whether a build gives its baseline's outputs."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

from ortpatch.core.results import Output, Sample

Agreement = Literal["identical", "within spread", "within rounding", "different", "not comparable"]
SPREAD_FACTOR = 4  # A few processes show only part of the baseline's spread.
ROUNDING = 5e-3  # Two versions of ORT may choose other kernels, and TF32 rounds at 5e-4 in each layer.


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
    forms_vary = any(_form(o) != _form(reference[0]) for _, reference in runs for o in reference)
    found = set[Agreement]()
    for mine, reference in runs:
        agreement = _compare_run(mine, reference, forms_vary)
        excused = agreement == "different" and not same_version and _is_near(mine, reference[0])
        found.add("within rounding" if excused else agreement)
    worst_first: tuple[Agreement, ...] = (
        "different",
        "not comparable",
        "within rounding",
        "within spread",
        "identical",
    )
    return next(agreement for agreement in worst_first if agreement in found)


def _form(output: Output) -> object:
    return output.shapes, output.exact


def _distance(one: Output, other: Output, baseline: Sequence[Output]) -> float:
    """The largest over a run's outputs, each relative to its own size, so that none can hide another."""
    sizes = [max(math.hypot(*s) for s in same) for same in zip(*(o.sketches for o in baseline), strict=True)]
    gaps = map(math.dist, one.sketches, other.sketches)
    return max(
        (gap and (gap / size if size else math.inf) for gap, size in zip(gaps, sizes, strict=True)), default=0
    )


def _is_near(build: Sequence[Output], reference: Output) -> bool:
    return all(
        _form(o) == _form(reference) and _distance(o, reference, [reference]) <= ROUNDING for o in build
    )


def _compare_run(build: Sequence[Output], baseline: Sequence[Output], forms_vary: bool) -> Agreement:
    if len({output.sha256 for output in baseline}) == 1:
        if all((o.sha256, o.shapes) == (baseline[0].sha256, baseline[0].shapes) for o in build):
            return "identical"
        return "different" if len(baseline) > 1 else "not comparable"
    compared = False
    for output in build:
        alike = [reference for reference in baseline if _form(reference) == _form(output)]
        # Where a model rounds noisy values into lengths, the baseline's own shapes are part of its spread.
        if not alike and not forms_vary:
            return "different"
        if len(alike) > 1:
            compared = True
            spread = max(_distance(one, other, alike) for one, other in itertools.combinations(alike, 2))
            if min(_distance(output, reference, alike) for reference in alike) > SPREAD_FACTOR * spread:
                return "different"
    return "within spread" if compared else "not comparable"
