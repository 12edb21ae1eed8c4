"""A build's times and outputs against its baseline's."""

from collections.abc import Iterator, Sequence

from ortpatch.formats.results import CASES, BuildRecord, Result
from ortpatch.report import answers, attention, yardstick
from ortpatch.report.statistics import TimeChange, compare, observations
from ortpatch.report.wording import case_key
from ortpatch.report.yardstick import Judgement
from ortpatch.support.records import Record


class Comparison(Record):
    run: str
    build: str
    baseline: str
    workload: str
    pattern: str
    options: dict[str, str]
    time: TimeChange | None
    outputs: answers.Agreement | None
    difference: float | None = None  # Relative, and estimated from the outputs' projections.
    why_not_judged: str = ""
    from_cpu: float | None = None  # As in `Judgement`.
    baseline_from_cpu: float | None = None


def against_baseline(
    results: Sequence[Result], baseline: Sequence[Result], build: BuildRecord, base: BuildRecord
) -> Iterator[Comparison]:
    references = {case_key(result): result for result in baseline if result.status == "ok"}
    for result in results:
        reference = references.get(case_key(result))
        if result.status != "ok" or not reference or result.device == "null":
            continue
        # Outputs are paired by position. A conformance case that only one build could run shifts the rest.
        are_paired = _cases_with_outputs(result) == _cases_with_outputs(reference)
        judgement = _judge(result, reference, build, base) if are_paired else Judgement("not comparable")
        yield Comparison(
            **result.model_dump(include={"run", "build", "workload", "pattern", "options"}),
            baseline=reference.build,
            time=_time_change(result, reference),
            **judgement._asdict(),
            difference=answers.difference(result.samples, reference.samples) if are_paired else None,
        )


def _time_change(result: Result, reference: Result) -> TimeChange | None:
    processes = observations(result, result.samples)
    if not processes:
        return None
    control = observations(reference, reference.samples, control=True)
    return compare(processes, observations(reference, reference.samples), control)


def _cases_with_outputs(result: Result) -> set[str]:
    return {case.name for sample in result.samples for case in sample.cases if case.error is not None}


def _judge(result: Result, reference: Result, build: BuildRecord, base: BuildRecord) -> Judgement:
    by_bytes = answers.compare(result.samples, reference.samples)
    other_attention = attention.uses_cudnn(result.samples) != attention.uses_cudnn(reference.samples)
    if by_bytes in (None, "identical") or not (build.may_round_unlike(base) or other_attention):
        return Judgement(by_bytes)
    if result.pattern == CASES:
        return yardstick.judge_cases(result.samples[0], reference.samples[0])
    return yardstick.judge(result.samples, reference.samples, result.tolerance)
