"""Judges a build that may round differently. The CPU gives the answer, and the baseline is the yardstick."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, get_args

from ortpatch.formats.results import Sample
from ortpatch.report.answers import Agreement

ALLOWANCE = 2  # How many times as far from the answer as its baseline a build may be.
FAR_OFF = 0.1  # An output at this distance has not even its first digit right.


class Judgement(NamedTuple):
    outputs: Agreement | None
    why_not_judged: str = ""
    # The largest relative distances from the CPU's answer, in the output that fared worst.
    from_cpu: float | None = None
    baseline_from_cpu: float | None = None


def limit(baseline_distance: float, tolerance: float) -> float:
    return max(ALLOWANCE * baseline_distance, tolerance)


def judge(build: Sequence[Sample], baseline: Sequence[Sample], tolerance: float | None) -> Judgement:
    """`tolerance` is None if the CPU gave no answer.

    Each output's worst run is set against the baseline's worst. Run by run, an output of few numbers would
    often fail because the baseline was lucky."""
    if not _exact_parts(build) <= _exact_parts(baseline):
        return Judgement("different")
    if tolerance is None:
        return Judgement("not judged", "there is no answer from the CPU")
    if _changes_a_length(baseline):
        return Judgement("not judged", "their lengths differ from the CPU's, in the baseline too")

    pairs = zip(_worst_distances(build), _worst_distances(baseline), strict=False)
    judgements = [_judge_output(ours, theirs, tolerance) for ours, theirs in pairs]
    worst = min(judgements, key=_severity, default=None)
    if worst is None or (_changes_a_length(build) and worst.outputs != "different"):
        return Judgement("not judged", "their lengths differ from the CPU's")
    return worst


def _judge_output(ours: float, theirs: float, tolerance: float) -> Judgement:
    if theirs < FAR_OFF:
        is_near = ours <= limit(theirs, tolerance)
        return Judgement("within rounding" if is_near else "different", "", ours, theirs)
    # Magnified rounding can make two outputs unrelated, but it leaves them of about one size.
    if ours > limit(max(theirs, 1), tolerance):
        return Judgement("different", "", ours, theirs)
    return Judgement("not judged", "the baseline is far from the CPU's answer too", ours, theirs)


def _severity(judgement: Judgement) -> tuple[int, float]:
    return get_args(Agreement).index(judgement.outputs), -(judgement.from_cpu or 0)


def judge_cases(build: Sample, baseline: Sample) -> Judgement:
    """Conformance cases bring their own answers, in float64."""
    errors = {case.name: case.error or 0 for case in baseline.cases}
    for case in build.cases:
        if case.error and case.tolerance and case.error > limit(errors.get(case.name, 0), case.tolerance):
            return Judgement("different")
    return Judgement("within rounding")


def _exact_parts(samples: Sequence[Sample]) -> set[tuple[int, str]]:
    return {(run, output.exact) for sample in samples for run, output in enumerate(sample.outputs)}


def _changes_a_length(samples: Sequence[Sample]) -> bool:
    return any(not output.from_cpu for sample in samples for output in sample.outputs)


def _worst_distances(samples: Sequence[Sample]) -> list[float]:
    """For each of the model's outputs, over every run of every process."""
    runs = [output.from_cpu for sample in samples for output in sample.outputs]
    return [max(distances) for distances in itertools.zip_longest(*runs, fillvalue=0.0)]
