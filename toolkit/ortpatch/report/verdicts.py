"""What was expected of each build, against what was measured."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from ortpatch.errors import overall_status
from ortpatch.records import Record
from ortpatch.report import answers, attention, costs, expectations
from ortpatch.report.conclusion import conclude
from ortpatch.report.statistics import Observation, TimeChange, compare, typical_ms
from ortpatch.report.wording import cell_key, workload_labels
from ortpatch.results import CASES, BuildRecord, Expectation, Result, Results, Run
from ortpatch.workloads.trials import SEARCH, bars_tf32

Ruling = Literal["pass", "measured", "fail", "unavailable", "error"]
EXIT_STATUS: dict[Ruling, int] = {"pass": 0, "measured": 0, "fail": 1, "unavailable": 3, "error": 3}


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


class Verdict(Record):
    run: str
    build: str
    device: str
    expected: Expectation | None
    observed: Expectation | None
    verdict: Ruling
    reasons: list[str]


class Report(Results):
    """Verdicts and comparisons are derived, and are worked out again on every read."""

    verdicts: list[Verdict]
    comparisons: list[Comparison]
    conclusions: dict[str, list[str]] = {}  # By invocation.
    folder: Path | None = Field(None, exclude=True)  # Where it was written.

    @property
    def exit_status(self) -> int:
        return overall_status(EXIT_STATUS[v.verdict] for v in self.verdicts)


def judge(results: Results) -> Report:
    by_build: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results.results:
        if result.device != "cpu":
            by_build[result.run, result.build].append(result)
    verdicts, comparisons, conclusions = [], [], {}
    for run in results.invocations:
        builds = {build.name: build for build in run.builds}
        for build in run.builds:
            own, baseline = by_build[run.id, build.name], by_build[run.id, build.baseline or ""]
            compared = list(_comparisons(own, baseline, build, builds.get(build.baseline or "", build)))
            comparisons += compared
            verdicts.append(_verdict(run, build, own, baseline, compared))
        sound = {v.build for v in verdicts if v.run == run.id and not EXIT_STATUS[v.verdict]}
        held = [result for b in run.builds if b.name in sound for result in by_build[run.id, b.name]]
        if said := list(_conclusion(run, held)):
            conclusions[run.id] = said
    return Report(**dict(results), verdicts=verdicts, comparisons=comparisons, conclusions=conclusions)


def _conclusion(run: Run, results: list[Result]) -> Iterator[str]:
    yield from costs.explain(run, results)
    yield from costs.of_fused_convolutions(results)
    yield from attention.advise(results)
    yield from conclude(run, [result for result in results if result.source == "recording"])


def _observations(result: Result, control: bool) -> list[Observation]:
    timed = ((s, s.timing) for s in result.samples if s.timing and s.control == control)
    return [Observation(sample.round, sample.order, typical_ms(result, timing)) for sample, timing in timed]


def _comparisons(
    own: Sequence[Result], baseline: Sequence[Result], build: BuildRecord, base: BuildRecord
) -> Iterator[Comparison]:
    references = {cell_key(result): result for result in baseline if result.status == "ok"}
    for result in own:
        reference = references.get(cell_key(result))
        if result.status != "ok" or not reference or result.device == "null":
            continue
        times = _observations(result, False), _observations(reference, False), _observations(reference, True)
        yield Comparison(
            **result.model_dump(include={"run", "build", "workload", "pattern", "options"}),
            baseline=reference.build,
            time=compare(*times) if times[0] else None,
            outputs=_agreement(result, reference, build, base),
            difference=answers.difference(result.samples, reference.samples),
        )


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


def _verdict(
    run: Run, build: BuildRecord, own: list[Result], baseline: list[Result], compared: list[Comparison]
) -> Verdict:
    judged = list(expectations.judged(build, own, baseline))
    cases = {
        case.name: case for r in own for sample in r.samples for case in sample.cases if case.status == "fail"
    }
    failures = [
        *dict.fromkeys(result.message for result in own if result.conflict),
        *_output_failures(compared, baseline),
        *(f"conformance, {case.name}: {case.detail}" for case in list(cases.values())[:3]),
        *(why for state, why in judged if state == "failed"),
    ]
    broken = [result.message for result in own if result.status != "ok" and not result.conflict]
    broken = list(dict.fromkeys(broken + [why for state, why in judged if state == "unproven"]))
    notes = [why for state, why in judged if state == "untested"]
    is_fastest = "fastest" in {b.speed for b in run.builds if b.name in (build.name, build.baseline)}
    if is_fastest and any(c.outputs == "other engines" and not bars_tf32(c.options) for c in compared):
        notes.append(
            f"`fastest` rounds differently here; to check its outputs, add --option {SEARCH}=HEURISTIC"
        )
    deciding = judged[:1] if build.expect else judged
    outcome: Ruling = "pass" if any(state == "held" for state, _ in deciding) else "measured"
    if failures:
        outcome = "fail"
    elif broken:
        outcome = "unavailable" if all(result.status == "unavailable" for result in own) else "error"
    return Verdict(
        run=run.id,
        build=build.name,
        device=run.device,
        expected=build.expect,
        observed=expectations.observe(own),
        verdict=outcome,
        reasons=failures + broken or notes,
    )


def _output_failures(compared: list[Comparison], baseline: list[Result]) -> list[str]:
    labels = workload_labels(compared)
    noisy = [
        (r.workload, r.pattern, r.options)
        for r in baseline
        if r.pattern != CASES and not r.deterministic and answers.vary(r.samples)
    ]
    advice = " (which vary too: check with --deterministic)"
    return [
        f"its outputs on {labels[id(c)]}, {c.pattern} differ from those of {c.baseline}"
        + (advice if (c.workload, c.pattern, c.options) in noisy else "")
        for c in compared
        if c.outputs == "different"
    ]
