"""Whether two variants differ in time. Each process is one observation, and rounds pair them.

`compare` is the only rule for "faster". With a second one, a report's tables and its advice could disagree.
"""

import math
import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

from ortpatch.formats.results import Result, Sample, Timing
from ortpatch.support.records import Record

MIN_ROUNDS = 3
SMALLEST_CHANGE = math.log(1.05)
SAME_WITHIN = math.log(1.10)
DRIFT_LIMIT = math.log(1.10)
# Student's t at 97.5%, by degrees of freedom. Between two rows, the earlier one gives the safer interval.
_T = {1: 12.71, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365, 9: 2.262, 14: 2.145, 29: 2.045}

Direction = Literal["faster", "slower", "no change", "inconclusive"]


class Observation(NamedTuple):
    round: int
    order: int
    ms: float


class Ratio(Record):
    """Time over the baseline's time, with a 95% interval."""

    value: float
    low: float | None = None
    high: float | None = None


class TimeChange(Record):
    outcome: Direction
    reason: str = ""
    ratio: Ratio | None = None
    control: Ratio | None = None


def timings(result: Result) -> list[Timing]:
    return [sample.timing for sample in result.samples if sample.timing]


def median_ms(result: Result) -> float:
    return statistics.median(statistics.median(timing.run_ms) for timing in timings(result))


def observations(result: Result, samples: Sequence[Sample], control: bool = False) -> list[Observation]:
    """One for each timed process among `samples`, which belong to `result`. `control` picks the control's."""
    # A recording mixes new shapes with repeated ones, and a median would hide one kind.
    typical = statistics.mean if result.source == "recording" else statistics.median
    return [
        Observation(sample.round, sample.order, typical(sample.timing.run_ms))
        for sample in samples
        if sample.timing and sample.control == control
    ]


def geometric_mean_ms(processes: Sequence[Observation]) -> float:
    """The ratio that `compare` gives is that of two such means."""
    return math.exp(statistics.mean(map(_log, processes)))


def percentile(values: Sequence[float], fraction: float) -> float:
    return sorted(values)[math.ceil(fraction * len(values)) - 1]


def compare(
    build: Sequence[Observation], baseline: Sequence[Observation], control: Sequence[Observation]
) -> TimeChange:
    """`control` is the baseline measured a second time in each round, or empty if it was measured once."""
    reference = [*baseline, *control]
    effects = _log_ratios(build, reference)
    noise = _log_ratios(control, baseline)
    if len(effects) < MIN_ROUNDS or (control and len(noise) < MIN_ROUNDS):
        ratio = Ratio(value=math.exp(statistics.mean(effects))) if effects else None
        return TimeChange(
            outcome="inconclusive", reason=f"it takes {MIN_ROUNDS} rounds to judge", ratio=ratio
        )
    effect = statistics.mean(effects)
    margin = _margin(effects)
    smallest_change = SMALLEST_CHANGE
    control_ratio = None
    if control:
        # Few rounds can agree by luck, so the control's scatter is a floor under the build's. The build is
        # set against a mean of two processes and the control against one, hence 3/4 of the variance.
        margin = max(margin, _margin(noise) * math.sqrt(0.75))
        smallest_change = max(smallest_change, 2 * abs(statistics.mean(noise)))
        control_ratio = _ratio(statistics.mean(noise), _margin(noise))
    drift = _drift(reference)
    outcome: Direction = "inconclusive"
    reason = ""
    if drift > DRIFT_LIMIT and abs(effect) < 3 * drift:
        reason = f"the baseline's own time drifted by {math.expm1(drift):.0%} during the run"
    elif abs(effect) > max(margin, smallest_change):
        outcome = "slower" if effect > 0 else "faster"
    elif abs(effect) + margin < SAME_WITHIN:
        outcome = "no change"
    else:
        reason = "any difference is within this host's noise"
    return TimeChange(outcome=outcome, reason=reason, ratio=_ratio(effect, margin), control=control_ratio)


def _log_ratios(processes: Sequence[Observation], reference: Sequence[Observation]) -> list[float]:
    """Each process against the mean of the reference's processes in the same round."""
    by_round: dict[int, list[float]] = {}
    for observation in reference:
        by_round.setdefault(observation.round, []).append(_log(observation))
    return [_log(o) - statistics.mean(by_round[o.round]) for o in processes if o.round in by_round]


def _log(observation: Observation) -> float:
    return math.log(max(observation.ms, 1e-9))


def _t(freedom: int) -> float:
    return _T[max(row for row in _T if row <= freedom)]


def _margin(values: Sequence[float]) -> float:
    return _t(len(values) - 1) * statistics.stdev(values) / math.sqrt(len(values))


def _ratio(mean: float, margin: float) -> Ratio:
    return Ratio(value=math.exp(mean), low=math.exp(mean - margin), high=math.exp(mean + margin))


def _drift(processes: Sequence[Observation]) -> float:
    """The size of a significant trend from the first process to the last, or 0."""
    orders = [observation.order for observation in processes]
    logs = [_log(observation) for observation in processes]
    if len(set(orders)) < 3:
        return 0
    slope, intercept = statistics.linear_regression(orders, logs)
    freedom = len(logs) - 2
    variance = sum((y - intercept - slope * x) ** 2 for x, y in zip(orders, logs, strict=True)) / freedom
    slope_error = math.sqrt(variance / (statistics.pvariance(orders) * len(orders)))
    if abs(slope) <= _t(freedom) * slope_error:
        return 0
    return abs(slope) * (max(orders) - min(orders))
