"""A build's times and outputs against its baseline's."""

from collections.abc import Iterator, Sequence

from ortpatch.formats.results import CASES, BuildRecord, Result
from ortpatch.report import answers, attention
from ortpatch.report.statistics import TimeChange, compare, observations
from ortpatch.report.wording import case_key
from ortpatch.support.records import Record
from ortpatch.workloads.sessions import SEARCH, bars_tf32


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
        yield Comparison(
            **result.model_dump(include={"run", "build", "workload", "pattern", "options"}),
            baseline=reference.build,
            time=_time_change(result, reference),
            outputs=_agreement(result, reference, build, base) if are_paired else "not comparable",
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


def _agreement(
    result: Result, reference: Result, build: BuildRecord, base: BuildRecord
) -> answers.Agreement | None:
    """In ORT's default search and under use_tf32=0, `fastest` takes other engines, as does attention that
    only one build sends to cuDNN. A model may magnify their rounding."""
    only_one_is_fastest = (build.speed == "fastest") != (base.speed == "fastest")
    same_engines = build.ort_version == base.ort_version and not only_one_is_fastest
    agreement = answers.compare(result.samples, reference.samples, same_version=same_engines)
    by_default = result.options.get(SEARCH, "EXHAUSTIVE") == "EXHAUSTIVE"
    other_search = result.pattern != CASES and (by_default or bars_tf32(result.options))
    other_attention = attention.uses_cudnn(result.samples) != attention.uses_cudnn(reference.samples)
    if agreement == "different" and (other_attention or (only_one_is_fastest and other_search)):
        return answers.with_other_engines(result.samples, reference.samples)
    return agreement
