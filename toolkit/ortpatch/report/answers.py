"""Whether a build gives its baseline's bytes, or stays within the baseline's own spread."""

import itertools
import math
from collections.abc import Hashable, Sequence
from typing import Literal, get_args

from ortpatch.formats.results import Output, Sample

# The worst comes first.
Agreement = Literal[
    "different", "not judged", "not comparable", "within rounding", "within spread", "identical"
]
_MOST_BORROWED_SPREAD = 5e-3  # TF32 rounds at 5e-4 in each layer.
SPREAD_FACTOR = 4  # A few processes show only part of the baseline's spread, so a sound build may exceed it.


def compare(build: Sequence[Sample], baseline: Sequence[Sample]) -> Agreement | None:
    """Run by run: the same bytes wherever the baseline agrees with itself, else within its own spread."""
    build_outputs = [sample.outputs for sample in build if sample.outputs]
    baseline_outputs = [sample.outputs for sample in baseline if sample.outputs]
    if not build_outputs or not baseline_outputs:
        return None
    if len({len(outputs) for outputs in (*build_outputs, *baseline_outputs)}) > 1:
        return "different"
    # Each item is one run, with its output in every process.
    build_runs = list(zip(*build_outputs, strict=True))
    baseline_runs = list(zip(*baseline_outputs, strict=True))
    # A model may round noisy values into lengths. Shapes must match only if the baseline's never vary.
    steady = [field for field in ("shapes", "exact") if _never_varies(field, baseline_runs)]
    runs = zip(build_runs, baseline_runs, strict=True)
    agreements = {_compare_run(outputs, reference, steady) for outputs, reference in runs}
    return min(agreements, key=get_args(Agreement).index)


def _never_varies(field: str, runs: Sequence[Sequence[Output]]) -> bool:
    return all(getattr(output, field) == getattr(run[0], field) for run in runs for output in run)


def difference(build: Sequence[Sample], baseline: Sequence[Sample]) -> float | None:
    """The largest relative distance between the first processes, over the runs whose shapes agree."""
    if not build or not baseline:
        return None
    gaps = []
    for output, reference in zip(build[0].outputs, baseline[0].outputs, strict=False):
        if _kind(output) == _kind(reference):
            gaps += _distances(output, reference, _sizes([reference]))
    # The distance from an output of zeros is infinite, which JSON cannot hold.
    return max((gap if math.isfinite(gap) else 1.0 for gap in gaps), default=None)


def vary(samples: Sequence[Sample]) -> bool:
    """Whether processes of one build disagree with each other."""
    return len({tuple(output.sha256 for output in sample.outputs) for sample in samples}) > 1


def _projections(output: Output) -> list[list[float]]:
    length = len(output.sketch) // output.parts
    return [output.sketch[part * length : (part + 1) * length] for part in range(output.parts)]


def _sizes(baseline: Sequence[Output]) -> list[float]:
    """For each of a run's outputs, its largest norm in any process."""
    by_output = zip(*map(_projections, baseline), strict=True)
    return [max(math.hypot(*projection) for projection in projections) for projections in by_output]


def _distances(first: Output, second: Output, sizes: Sequence[float]) -> list[float]:
    """One for each of a run's outputs, relative to its own size, so that a large one cannot hide a small."""
    distances = []
    for gap, size in zip(map(math.dist, _projections(first), _projections(second)), sizes, strict=True):
        if size:
            distances.append(gap / size)
        else:
            distances.append(math.inf if gap else 0.0)
    return distances


def _kind(output: Output) -> Hashable:
    """Only outputs of one kind have a distance."""
    return tuple(map(tuple, output.shapes)), output.exact, output.parts, len(output.sketch)


def _is_within_spread(build: Sequence[Output], baseline: Sequence[Output]) -> bool:
    sizes = _sizes(baseline)
    between = (_distances(first, second, sizes) for first, second in itertools.combinations(baseline, 2))
    spreads = [SPREAD_FACTOR * max(distances) for distances in zip(*between, strict=True)]
    # An output that happened not to vary may round as its neighbours do, but no more than that.
    floor = min(max(spreads), _MOST_BORROWED_SPREAD)
    limits = [max(spread, floor) for spread in spreads]

    def is_close(output: Output, reference: Output) -> bool:
        distances = _distances(output, reference, sizes)
        return all(distance <= limit for distance, limit in zip(distances, limits, strict=True))

    return all(any(is_close(output, reference) for reference in baseline) for output in build)


def _compare_run(build: Sequence[Output], baseline: Sequence[Output], steady: Sequence[str]) -> Agreement:
    if len({output.sha256 for output in baseline}) == 1:
        if all((o.sha256, o.shapes) == (baseline[0].sha256, baseline[0].shapes) for o in build):
            return "identical"
        return "different" if len(baseline) > 1 else "not comparable"
    if any(getattr(output, field) != getattr(baseline[0], field) for output in build for field in steady):
        return "different"
    compared = False
    for kind in set(map(_kind, build)):
        outputs = [output for output in build if _kind(output) == kind]
        references = [output for output in baseline if _kind(output) == kind]
        if len(references) > 1:
            compared = True
            if not _is_within_spread(outputs, references):
                # Where a length is a sum of rounded durations, two outputs of one length need not line up.
                return "different" if _never_varies("shapes", [baseline]) else "not comparable"
    return "within spread" if compared else "not comparable"
