"""Judges a build that may round differently. The CPU gives the answer, and the baseline is the yardstick.

Sound rounding can move a length, flip a label, or be magnified by chance. An excess that it could explain is
not judged, so it neither passes nor fails."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple, get_args

from ortpatch.formats.results import Output, Sample
from ortpatch.report.answers import Agreement

ALLOWANCE = 2  # How many times as far from the answer as its baseline a build may be.
FAR_OFF = 0.1  # An output at this distance has not even its first digit right.
_OTHER_SHAPE = math.inf  # The distance of a run whose shapes are not the CPU's.
_RUNS_BEYOND_CHANCE = 3
_OTHER_LENGTHS = "the lengths of the two builds are not always the CPU's"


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
    if not any(sample.outputs for sample in build):
        return Judgement(None)
    if not _exact_parts(build) <= _exact_parts(baseline):
        return Judgement("different")
    if tolerance is None:
        return Judgement("not judged", "there is no answer from the CPU")
    runs = [output for sample in baseline for output in sample.outputs]
    discrete = {number for run in runs for number in run.discrete}
    judgements = []
    for number in range(max((len(run.from_cpu) for run in runs), default=0)):
        ours, theirs = _distances(build, number), _distances(baseline, number)
        outputs, why = _judge_output(ours, theirs, tolerance, number in discrete)
        if _is_always_far_off(ours, theirs, baseline[0].outputs):
            outputs, why = "different", ""
        judgements.append(Judgement(outputs, why, _worst(ours), _worst(theirs)))
    return min(judgements, key=_severity, default=Judgement("not judged", _OTHER_LENGTHS))


def judge_cases(build: Sample, baseline: Sample) -> Judgement:
    """Conformance cases bring their own answers, in float64."""
    errors = {case.name: case.error or 0 for case in baseline.cases}
    for case in build.cases:
        if case.error and case.tolerance and case.error > limit(errors.get(case.name, 0), case.tolerance):
            return Judgement("different")
    return Judgement("within rounding")


def _judge_output(
    ours: list[float], theirs: list[float], tolerance: float, is_discrete: bool
) -> tuple[Agreement, str]:
    """The worst run is set against the baseline's worst. Run by run, an output of few numbers would often
    fail because the baseline was lucky."""
    worst, yardstick = _worst(ours) or 0, _worst(theirs) or 0
    # Magnified rounding can make two outputs unrelated, but it leaves them of one order of magnitude.
    if worst > 10 * max(yardstick, 1) and not is_discrete:
        return "different", ""
    # Two moves of a length can cancel, and shift all that lies between. So the other runs tell nothing too.
    if _OTHER_SHAPE in (*ours, *theirs):
        return "not judged", _OTHER_LENGTHS
    if yardstick >= FAR_OFF:
        return "not judged", "the baseline is far from the CPU's answer too"
    if worst <= limit(yardstick, tolerance):
        return "within rounding", ""
    if is_discrete:
        return "not judged", "some integers differ from the CPU's, as rounding can make them do near a tie"
    # Piper magnifies rounding, and its error varies fivefold from run to run.
    is_usually_near = statistics.median(ours) <= limit(statistics.median(theirs), tolerance)
    if yardstick > tolerance and worst < FAR_OFF and is_usually_near:
        return "not judged", "the model magnifies rounding, and only a few runs are too far from the CPU's"
    return "different", ""


def _is_always_far_off(ours: list[float], theirs: list[float], runs: Sequence[Output]) -> bool:
    """Whether the build is far off in every run in which the baseline is near, and those are several."""
    near = [
        (run.sha256, distance)
        for run, distance, yardstick in zip(runs, ours, theirs, strict=False)
        if ALLOWANCE * yardstick < FAR_OFF
    ]
    return len(dict(near)) >= _RUNS_BEYOND_CHANCE and all(distance >= FAR_OFF for _, distance in near)


def _distances(samples: Sequence[Sample], number: int) -> list[float]:
    """Of one of the model's outputs. Each run has its largest in any process."""

    def distance(run: Output) -> float:
        if not run.from_cpu:
            return _OTHER_SHAPE
        return run.from_cpu[number] if number < len(run.from_cpu) else 0  # A replay's loop took fewer turns.

    by_run = zip(*(sample.outputs for sample in samples if sample.outputs), strict=False)
    return [max(map(distance, processes)) for processes in by_run]


def _worst(distances: list[float]) -> float | None:
    return max((distance for distance in distances if distance != _OTHER_SHAPE), default=None)


def _severity(judgement: Judgement) -> tuple[int, float]:
    return get_args(Agreement).index(judgement.outputs), -(judgement.from_cpu or 0)


def _exact_parts(samples: Sequence[Sample]) -> set[tuple[int, str]]:
    return {(run, output.exact) for sample in samples for run, output in enumerate(sample.outputs)}
