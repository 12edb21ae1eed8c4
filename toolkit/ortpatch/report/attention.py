"""Whether a model's attention should run on cuDNN or on ORT's own kernels. Neither suits everyone."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ortpatch.formats.results import RECORDED, Result, Sample
from ortpatch.report import answers, yardstick
from ortpatch.report.statistics import Observation, TimeChange, compare, geometric_mean_ms, observations
from ortpatch.report.wording import number, workload_labels
from ortpatch.workloads.sessions import ATTENTION_VARIABLE

SETTING = f"the environment variable {ATTENTION_VARIABLE}=0"
WRONG = "outputs differ"


class _Times(NamedTuple):
    """The processes of one benchmark case, with attention on cuDNN and on ORT's own kernels."""

    cudnn: list[Observation]
    own_kernels: list[Observation]
    change: TimeChange  # Of ORT's own kernels, with cuDNN as the baseline.

    @classmethod
    def of(cls, result: Result | None) -> "_Times | None":
        if not result:
            return None
        cudnn = observations(result, result.samples)
        control = observations(result, result.samples, control=True)
        own_kernels = observations(result, result.own_kernels)
        if not cudnn or not own_kernels:
            return None
        return cls([*cudnn, *control], own_kernels, compare(own_kernels, cudnn, control))

    @property
    def own_kernels_win(self) -> bool:
        return self.change.outcome == "faster"

    @property
    def cudnn_wins(self) -> bool:
        return self.change.outcome == "slower"

    @property
    def is_inconclusive(self) -> bool:
        return self.change.outcome == "inconclusive"

    @property
    def gap_ms(self) -> float:
        return abs(geometric_mean_ms(self.cudnn) - geometric_mean_ms(self.own_kernels))

    def in_words(self, what: str) -> str:
        cudnn = number(statistics.median(process.ms for process in self.cudnn))
        own_kernels = number(statistics.median(process.ms for process in self.own_kernels))
        return f"{what} takes {cudnn} ms with cuDNN, and {own_kernels} ms with ORT's own kernels."


class Advice(NamedTuple):
    evidence: list[str]
    step: str = ""  # One sentence, which stands alone.
    result: str = ""  # For the row of ORT's own kernels in a table.
    fault: str = ""  # What is wrong, in place of a step.
    workload: str = ""

    @property
    def in_words(self) -> str:
        return " ".join([*self.evidence, self.step or self.fault]).strip()


def advise(results: Sequence[Result]) -> Iterator[Advice]:
    """For each workload with attention, on the first build that sends it to cuDNN."""
    labels = workload_labels(results)
    by_workload: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        if result.attention_nodes or uses_cudnn(result.samples):
            by_workload[labels[id(result)]].append(result)
    for label, of_workload in by_workload.items():
        yield _advice(label, of_workload)._replace(workload=of_workload[0].workload)


def _advice(label: str, results: list[Result]) -> Advice:
    if not any(result.attention for result in results):
        return Advice([], fault=f"The attention of {label} was not counted, so measure it again.")
    build = next((result.build for result in results if uses_cudnn(result.samples)), None)
    if not build:
        return Advice([f"No build sent the attention of {label} to cuDNN on this device."])
    by_pattern = {result.pattern: result for result in results if result.build == build}
    unique = by_pattern.get("unique")
    if RECORDED in by_pattern:
        advice = _compared(label, by_pattern[RECORDED], None)
    elif unique and not (unique.attention and unique.attention.plans):
        advice = Advice(
            [], fault=f"No new length reached the attention of {label}, so vary a dimension that does."
        )
    else:
        advice = _compared(label, unique, by_pattern.get("fixed"))
    lead = f"In {build}, the workload {label} sends its attention to cuDNN."
    return advice._replace(evidence=[lead, *advice.evidence])


def uses_cudnn(samples: Sequence[Sample]) -> bool:
    parts = [s.attention for s in samples] + [s.startup.attention for s in samples if s.startup]
    return any(part and part.plans for part in parts)


def _compared(label: str, unique: Result | None, fixed: Result | None) -> Advice:
    measured = [result for result in (unique, fixed) if result and result.own_kernels]
    if not measured:
        return Advice([f"ORT's own kernels, which {SETTING} selects, were not measured."])
    if any(uses_cudnn(result.own_kernels) for result in measured):
        return Advice(
            [],
            fault=f"The attention of {label} goes to cuDNN even with {SETTING}. "
            "If you set the provider option sdpa_kernel, leave it out.",
        )
    new = _Times.of(unique)
    repeated = _Times.of(fixed)
    if not (new or repeated):
        return Advice(
            ["ORT's own kernels can be slower than cuDNN's on large repeated shapes."],
            f"Attention needs no plans with {SETTING}, but time that on a GPU first.",
        )
    is_recorded = measured[0].pattern == RECORDED
    evidence = []
    if is_recorded and new:
        evidence.append(new.in_words("On average, a recorded run"))
    elif unique and new:
        evidence += [new.in_words("A new length"), *_memory(unique)]
    if fixed and repeated:
        evidence.append(repeated.in_words(f"The repeated shape {fixed.shapes.partition(' ')[0]}".strip()))
    differing = [r for r in measured if answers.compare(r.own_kernels, r.samples) != "identical"]
    judgements = [yardstick.judge(r.own_kernels, r.samples, r.tolerance) for r in differing]
    if any(judgement.outputs == "different" for judgement in judgements):
        return Advice(
            evidence,
            result=WRONG,
            fault=f"With ORT's own attention, the outputs of {label} differ by more than rounding explains, "
            "so change nothing until you know why.",
        )
    evidence.append(_outputs(measured))
    advice = Advice([], _step_for_recording(new)) if is_recorded and new else _step(new, repeated)
    step = advice.step
    reason = next((judgement.why_not_judged for judgement in judgements if judgement.why_not_judged), "")
    if reason:
        evidence.append(f"Whether that is only rounding was not judged, as {reason}.")
        if SETTING in step:
            step = f"{step.removesuffix('.')}, but check its outputs, which could not be judged."
    return Advice([*evidence, *advice.evidence], step, advice.result)


def _outputs(measured: list[Result]) -> str:
    differences = [answers.difference(result.own_kernels, result.samples) for result in measured]
    known = [difference for difference in differences if difference is not None]
    if not known:
        return "Outputs were not compared."
    if measured[0].source == "model":
        return f"Their outputs differ by {100 * max(known):.2g}%."
    return f"On the replay's random numbers, their outputs differ by {100 * max(known):.2g}%."


def _memory(unique: Result) -> Iterator[str]:
    cudnn = _growths_mb(unique.samples)
    own_kernels = _growths_mb(unique.own_kernels)
    if cudnn and own_kernels:
        yield (
            f"Over {unique.runs:,} new lengths, the host's memory grew by {statistics.median(cudnn):,.0f} "
            f"MiB with cuDNN, whose plans ORT keeps, and by {statistics.median(own_kernels):,.0f} MiB "
            "without it."
        )


def _growths_mb(samples: Sequence[Sample]) -> list[float]:
    return [s.timing.host_growth_mb for s in samples if s.timing and s.timing.host_growth_mb is not None]


def _step_for_recording(times: _Times) -> str:
    if times.is_inconclusive:
        return _unknown(times)
    if times.own_kernels_win:
        return f"For the attention of these lengths, set {SETTING}."
    return "For attention, change nothing."


def _step(new: _Times | None, repeated: _Times | None) -> Advice:
    if new and new.own_kernels_win:
        return _step_by_recurrence(new, repeated)
    if repeated and repeated.own_kernels_win and not (new and new.cudnn_wins):
        return Advice([], f"For the attention of this shape, set {SETTING}.")
    deciding = new or repeated
    if deciding and deciding.is_inconclusive:
        return Advice([], _unknown(deciding))
    if new:
        return Advice([], "ORT's own attention is not clearly faster on a new length, so change nothing.")
    return Advice(
        ["If your lengths vary, add --pattern unique."], "For the attention of this shape, change nothing."
    )


def _step_by_recurrence(new: _Times, repeated: _Times | None) -> Advice:
    """ORT's own kernels win on a new length. cuDNN may win that time back as the length recurs."""
    seldom = f"If your lengths seldom recur, set {SETTING}."
    if not repeated:
        return Advice(
            ["To learn how often lengths must recur for cuDNN to win, add --pattern fixed."], seldom
        )
    if repeated.is_inconclusive:
        return Advice([_unknown(repeated, " on a repeated shape")], seldom)
    if repeated.cudnn_wins:
        times = math.ceil(new.gap_ms / repeated.gap_ms)
        often = "once" if times == 1 else f"{times:,} times"
        return Advice(
            [f"cuDNN wins only if a length recurs {often} or more, on average and in one thread."],
            f"Unless each length recurs {often} or more in a thread, set {SETTING}.",
            f"wins unless a length recurs {often}",
        )
    return Advice(
        ["At that size cuDNN was not shown to win, however often a length recurs."],
        f"Set {SETTING}, but if much larger shapes recur for you, measure those first.",
    )


def _unknown(times: _Times, where: str = "") -> str:
    return f"Which attention is faster{where} is unknown, as {times.change.reason}, so add more --rounds."
