"""Whether a model's attention should run on cuDNN or on ORT's own kernels. Neither suits everyone."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ortpatch.formats.results import RECORDED, Result, Sample
from ortpatch.report import answers
from ortpatch.report.statistics import MIN_ROUNDS
from ortpatch.report.wording import number, workload_labels
from ortpatch.workloads.sessions import ATTENTION_VARIABLE

SETTING = f"the environment variable {ATTENTION_VARIABLE}=0"
_CLEARLY = 1.05


class _Race(NamedTuple):
    """The median run of each process. Of a recording it is the mean, as new and repeated lengths mix."""

    cudnn: list[float]
    own: list[float]

    @classmethod
    def of(cls, result: Result | None) -> "_Race | None":
        sides = (result.samples, result.own_kernels) if result else ([], [])
        middle = statistics.mean if result and result.pattern == RECORDED else statistics.median
        cudnn, own = ([middle(s.timing.run_ms) for s in side if s.timing] for side in sides)
        return cls(cudnn, own) if cudnn and own else None

    @property
    def own_wins(self) -> bool:
        return max(self.own) * _CLEARLY < min(self.cudnn)

    @property
    def cudnn_wins(self) -> bool:
        return max(self.cudnn) * _CLEARLY < min(self.own)

    @property
    def gap_ms(self) -> float:
        return abs(statistics.median(self.cudnn) - statistics.median(self.own))

    def in_words(self, what: str) -> str:
        cudnn, own = map(statistics.median, self)
        return f"{what} takes {number(cudnn)} ms with cuDNN, and {number(own)} ms with ORT's own kernels."


def advise(results: Sequence[Result]) -> Iterator[str]:
    """For each workload with attention, on the first build that sends it to cuDNN."""
    labels = workload_labels(results)
    by_workload: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        if result.attention_nodes or uses_cudnn(result.samples):
            by_workload[labels[id(result)]].append(result)
    for label, own in by_workload.items():
        if not any(result.attention for result in own):
            yield f"The attention of {label} was not counted, as its replay held none. Measure it again."
        elif build := next((r.build for r in own if uses_cudnn(r.samples)), None):
            by_pattern = {result.pattern: result for result in own if result.build == build}
            lead = f"In {build}, the workload {label} sends its attention to cuDNN."
            unique = by_pattern.get("unique")
            if RECORDED in by_pattern:
                yield " ".join([lead, *_compared(by_pattern[RECORDED], None)])
            elif unique and met_no_new_length(unique):
                yield f"{lead} No new length reached it, so vary a dimension that does."
            else:
                yield " ".join([lead, *_compared(unique, by_pattern.get("fixed"))])
        else:
            yield f"No build sent the attention of {label} to cuDNN on this device."


def uses_cudnn(samples: Sequence[Sample]) -> bool:
    parts = [s.attention for s in samples] + [s.startup.attention for s in samples if s.startup]
    return any(part and part.plans for part in parts)


def met_no_new_length(unique: Result) -> bool:
    return uses_cudnn(unique.samples) and not (unique.attention and unique.attention.plans)


def _compared(unique: Result | None, fixed: Result | None) -> Iterator[str]:
    measured = [result for result in (unique, fixed) if result and result.own_kernels]
    if not measured:
        yield f"ORT's own kernels, which {SETTING} selects, were not measured."
        return
    if any(uses_cudnn(result.own_kernels) for result in measured):
        yield f"It does so even with {SETTING}. If you set the provider option sdpa_kernel, leave it out."
        return
    new, repeated = _Race.of(unique), _Race.of(fixed)
    if not (new or repeated):
        yield (
            f"With {SETTING} it takes ORT's own kernels, and builds no plans. Those can be slower on large "
            "repeated shapes, so measure both on a GPU before you set it."
        )
        return
    is_recorded = measured[0].pattern == RECORDED
    if is_recorded and new:
        yield new.in_words("On average, a recorded run")
    elif unique and new:
        yield new.in_words("A new length")
        yield from _memory(unique)
    if fixed and repeated:
        yield repeated.in_words(f"The repeated shape {fixed.shapes.partition(' ')[0]}".strip())
    agreements = [answers.with_other_engines(r.own_kernels, r.samples) for r in measured]
    gaps = [gap for r in measured if (gap := answers.difference(r.own_kernels, r.samples)) is not None]
    if "different" in agreements:
        yield "Their outputs differ by more than rounding explains, so change nothing until you know why."
        return
    whose = (
        "Their outputs" if measured[0].source == "model" else "On the replay's random numbers, their outputs"
    )
    yield f"{whose} differ by a relative {max(gaps):.0e}." if gaps else "Outputs were not compared."
    if is_recorded and new:
        yield f"So for these lengths, set {SETTING}." if new.own_wins else "So change nothing."
    else:
        yield _step(new, repeated)
    if (rounds := min(len(race.own) for race in (new, repeated) if race)) < MIN_ROUNDS:
        yield f"These times are from {rounds} round(s). Use {MIN_ROUNDS} or more to be sure."


def _memory(unique: Result) -> Iterator[str]:
    cudnn, own = (
        [s.timing.host_growth_mb for s in side if s.timing and s.timing.host_growth_mb is not None]
        for side in (unique.samples, unique.own_kernels)
    )
    if cudnn and own:
        yield (
            f"Over {unique.runs:,} new lengths, the host's memory grew by {statistics.median(cudnn):,.0f} "
            f"MiB with cuDNN, whose plans ORT keeps, and by {statistics.median(own):,.0f} MiB without it."
        )


def _step(new: _Race | None, repeated: _Race | None) -> str:
    if new and new.own_wins and repeated and repeated.cudnn_wins:
        times = math.ceil(new.gap_ms / repeated.gap_ms)
        return (
            f"So cuDNN wins only if a length recurs {times:,} time(s) or more, on average and in one thread. "
            f"If yours recur less often, set {SETTING}. Otherwise change nothing."
        )
    if new and new.own_wins and repeated:
        return (
            f"So at that size cuDNN was not shown to win, however often a length recurs. Set {SETTING}. "
            "If much larger shapes recur for you, measure those first, as cuDNN may win there."
        )
    if new and new.own_wins:
        return (
            f"If your lengths seldom recur, set {SETTING}. "
            "To learn how often they must recur for cuDNN to win, add --pattern fixed."
        )
    if repeated and repeated.own_wins and not (new and new.cudnn_wins):
        return f"For this shape, set {SETTING}."
    if new:
        return "ORT's own kernels are not clearly faster on a new length, so change nothing."
    return "For this shape, change nothing. If your lengths vary, add --pattern unique."
