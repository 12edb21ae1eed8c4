"""Judges a build that may round differently. The CPU gives the answer, and the baseline is the yardstick."""

import itertools
import statistics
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
    """`tolerance` is None if the CPU gave no answer."""
    if not _exact_parts(build) <= _exact_parts(baseline):
        return Judgement("different")
    if tolerance is None:
        return Judgement("not judged", "there is no answer from the CPU")
    # Where rounding moves lengths, two such moves can also keep a length, and shift all that lies between.
    if any(not output.from_cpu for sample in (*build, *baseline) for output in sample.outputs):
        return Judgement("not judged", "some of their lengths, or of the baseline's, differ from the CPU's")
    pairs = zip(_distances(build), _distances(baseline), strict=False)
    judgements = [_judge_output(ours, theirs, tolerance) for ours, theirs in pairs]
    return min(judgements, key=_severity, default=Judgement(None))


def _judge_output(ours: list[float], theirs: list[float], tolerance: float) -> Judgement:
    """The worst run is set against the baseline's worst. Run by run, an output of few numbers would often
    fail because the baseline was lucky."""
    worst, yardstick = max(ours), max(theirs)
    different = Judgement("different", "", worst, yardstick)
    if yardstick >= FAR_OFF:
        # Magnified rounding can make two outputs unrelated, but it leaves them of about one size.
        if worst > limit(max(yardstick, 1), tolerance):
            return different
        return Judgement("not judged", "the baseline is far from the CPU's answer too", worst, yardstick)
    if worst <= limit(yardstick, tolerance):
        return Judgement("within rounding", "", worst, yardstick)
    # A model that magnifies rounding does so by chance: Piper's error varies fivefold from run to run.
    is_usually_near = statistics.median(ours) <= limit(statistics.median(theirs), tolerance)
    if yardstick > tolerance and worst < FAR_OFF and is_usually_near:
        why = "the model magnifies rounding, and only a few runs are further from the CPU's answer"
        return Judgement("not judged", why, worst, yardstick)
    return different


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


def _distances(samples: Sequence[Sample]) -> list[list[float]]:
    """For each of the model's outputs, those of every run of every process. A replay's runs may have more
    outputs or fewer, as its loops take turns."""
    runs = [output.from_cpu for sample in samples for output in sample.outputs]
    return [[d for d in of_output if d is not None] for of_output in itertools.zip_longest(*runs)]
