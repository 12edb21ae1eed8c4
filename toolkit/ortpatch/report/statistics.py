"""Whether two builds differ in time. Each process is one observation, and rounds pair them."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

from ortpatch.formats.results import Result, Timing
from ortpatch.support.records import Record

MIN_ROUNDS = 3
SMALLEST_CHANGE = math.log(1.05)
SAME_WITHIN = math.log(1.10)
DRIFT_LIMIT = math.log(1.10)
# Student's t at 97.5%, by degrees of freedom. Between rows the smaller number serves.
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


def typical_ms(result: Result, timing: Timing) -> float:
    """A recording mixes new shapes with repeated ones, and a median would hide one kind."""
    return (statistics.mean if result.source == "recording" else statistics.median)(timing.run_ms)


def percentile(values: Sequence[float], fraction: float) -> float:
    return sorted(values)[math.ceil(fraction * len(values)) - 1]


def compare(
    build: Sequence[Observation], baseline: Sequence[Observation], control: Sequence[Observation]
) -> TimeChange:
    """`control` is the baseline measured a second time in each round."""
    effects, noise = _paired(build, [*baseline, *control]), _paired(control, baseline)
    if min(len(effects), len(noise)) < MIN_ROUNDS:
        ratio = Ratio(value=math.exp(statistics.mean(effects))) if effects else None
        return TimeChange(
            outcome="inconclusive", reason=f"it takes {MIN_ROUNDS} rounds to judge", ratio=ratio
        )
    effect, margin = statistics.mean(effects), _margin(effects)
    # Few rounds can agree by luck, so the control's scatter is a floor under the build's.
    margin = max(margin, _margin(noise) * math.sqrt(0.75))
    bias, drift = abs(statistics.mean(noise)), _drift([*baseline, *control])
    outcome: Direction = "inconclusive"
    reason = ""
    if drift > DRIFT_LIMIT and abs(effect) < 3 * drift:
        reason = f"the baseline's own time drifted by {math.expm1(drift):.0%} during the run"
    elif abs(effect) > margin and abs(effect) > max(SMALLEST_CHANGE, 2 * bias):
        outcome = "slower" if effect > 0 else "faster"
    elif abs(effect) + margin < SAME_WITHIN:
        outcome = "no change"
    else:
        reason = "any difference is within this host's noise"
    return TimeChange(
        outcome=outcome,
        reason=reason,
        ratio=_ratio(effect, margin),
        control=_ratio(statistics.mean(noise), _margin(noise)),
    )


def _paired(these: Sequence[Observation], those: Sequence[Observation]) -> list[float]:
    """Log ratios within each round."""
    by_round: dict[int, list[float]] = {}
    for observation in those:
        by_round.setdefault(observation.round, []).append(_log(observation))
    return [_log(o) - statistics.mean(by_round[o.round]) for o in these if o.round in by_round]


def _log(observation: Observation) -> float:
    return math.log(max(observation.ms, 1e-9))


def _t(freedom: int) -> float:
    return _T[max(row for row in _T if row <= freedom)]


def _margin(values: Sequence[float]) -> float:
    return _t(len(values) - 1) * statistics.stdev(values) / math.sqrt(len(values))


def _ratio(mean: float, margin: float) -> Ratio:
    return Ratio(value=math.exp(mean), low=math.exp(mean - margin), high=math.exp(mean + margin))


def _drift(observations: Sequence[Observation]) -> float:
    """The size of a significant trend from the first process to the last, or 0."""
    orders, logs = [o.order for o in observations], [_log(o) for o in observations]
    if len(set(orders)) < 3:
        return 0
    slope, intercept = statistics.linear_regression(orders, logs)
    residual = sum((y - intercept - slope * x) ** 2 for x, y in zip(orders, logs, strict=True)) / (
        len(logs) - 2
    )
    error = math.sqrt(residual / (statistics.pvariance(orders) * len(orders)))
    return abs(slope) * (max(orders) - min(orders)) if abs(slope) > _t(len(logs) - 2) * error else 0
