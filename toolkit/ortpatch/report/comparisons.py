"""A build's times and outputs against its baseline's."""

from collections.abc import Iterator, Sequence

from ortpatch.formats.results import CASES, BuildRecord, Result
from ortpatch.report import answers, attention
from ortpatch.report.statistics import Observation, TimeChange, compare, typical_ms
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


def _observations(result: Result, control: bool) -> list[Observation]:
    timed = ((s, s.timing) for s in result.samples if s.timing and s.control == control)
    return [Observation(sample.round, sample.order, typical_ms(result, timing)) for sample, timing in timed]


def against_baseline(
    own: Sequence[Result], baseline: Sequence[Result], build: BuildRecord, base: BuildRecord
) -> Iterator[Comparison]:
    references = {case_key(result): result for result in baseline if result.status == "ok"}
    for result in own:
        reference = references.get(case_key(result))
        if result.status != "ok" or not reference or result.device == "null":
            continue
        times = _observations(result, False), _observations(reference, False), _observations(reference, True)
        # A case that ORT could not run leaves no outputs, so the rest would be paired wrongly.
        are_paired = _cases_with_outputs(result) == _cases_with_outputs(reference)
        yield Comparison(
            **result.model_dump(include={"run", "build", "workload", "pattern", "options"}),
            baseline=reference.build,
            time=compare(*times) if times[0] else None,
            outputs=_agreement(result, reference, build, base) if are_paired else "not comparable",
            difference=answers.difference(result.samples, reference.samples) if are_paired else None,
        )


def _cases_with_outputs(result: Result) -> set[str]:
    return {case.name for sample in result.samples for case in sample.cases if case.error is not None}


def _agreement(
    result: Result, reference: Result, build: BuildRecord, base: BuildRecord
) -> answers.Agreement | None:
    """In ORT's default search and under use_tf32=0, `fastest` takes other engines, as does attention that
    only one build sends to cuDNN. A model may magnify their rounding."""
    uneven = (build.speed == "fastest") != (base.speed == "fastest")
    found = answers.compare(
        result.samples, reference.samples, build.ort_version == base.ort_version and not uneven
    )
    by_default = result.options.get(SEARCH, "EXHAUSTIVE") == "EXHAUSTIVE"
    other_search = result.pattern != CASES and (by_default or bars_tf32(result.options))
    other_attention = attention.uses_cudnn(result.samples) != attention.uses_cudnn(reference.samples)
    if found == "different" and (other_attention or (uneven and other_search)):
        return answers.with_other_engines(result.samples, reference.samples)
    return found
