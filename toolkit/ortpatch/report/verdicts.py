"""What was expected of each build, against what was measured."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import Field

from ortpatch.formats.results import CASES, BuildRecord, Expectation, Invocation, Result, Results
from ortpatch.report import acceptance, answers, attention, costs, expectations
from ortpatch.report.comparisons import Comparison, against_baseline
from ortpatch.report.conclusion import conclude
from ortpatch.report.wording import workload_labels
from ortpatch.support.errors import overall_status
from ortpatch.support.records import Record
from ortpatch.workloads.sessions import SEARCH, bars_tf32

Ruling = Literal["pass", "measured", "fail", "unavailable", "error"]
EXIT_STATUS: dict[Ruling, int] = {"pass": 0, "measured": 0, "fail": 1, "unavailable": 3, "error": 3}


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
    acceptances: dict[str, acceptance.Acceptance] = {}  # By invocation, for those of `doctor --accept`.
    folder: Path | None = Field(None, exclude=True)  # Where it was written.

    @property
    def exit_status(self) -> int:
        of_builds = [EXIT_STATUS[v.verdict] for v in self.verdicts if v.run not in self.acceptances]
        return overall_status([*of_builds, *(one.exit_status for one in self.acceptances.values())])


def judge(results: Results) -> Report:
    by_build: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results.results:
        if result.device != "cpu":
            by_build[result.run, result.build].append(result)
    verdicts, comparisons, conclusions, acceptances = [], [], {}, {}
    for run in results.invocations:
        builds = {build.name: build for build in run.builds}
        for build in run.builds:
            own, baseline = by_build[run.id, build.name], by_build[run.id, build.baseline or ""]
            compared = list(against_baseline(own, baseline, build, builds.get(build.baseline or "", build)))
            comparisons += compared
            verdicts.append(_verdict(run, build, own, baseline, compared))
        sound = {v.build for v in verdicts if v.run == run.id and not EXIT_STATUS[v.verdict]}
        held = [result for b in run.builds if b.name in sound for result in by_build[run.id, b.name]]
        if run.checks:
            own = [result for result in results.results if result.run == run.id]
            acceptances[run.id] = acceptance.judge(run, own, [c for c in comparisons if c.run == run.id])
            conclusions[run.id] = [acceptances[run.id].in_words()]
        elif said := list(_conclusion(run, held)):
            conclusions[run.id] = said
    return Report(
        **dict(results),
        verdicts=verdicts,
        comparisons=comparisons,
        conclusions=conclusions,
        acceptances=acceptances,
    )


def _conclusion(run: Invocation, results: list[Result]) -> Iterator[str]:
    yield from costs.explain(run, results)
    yield from costs.of_a_query(run, results)
    yield from costs.of_fused_convolutions(results)
    yield from attention.advise(results)
    yield from conclude(run, [result for result in results if result.source == "recording"])


def _verdict(
    run: Invocation, build: BuildRecord, own: list[Result], baseline: list[Result], compared: list[Comparison]
) -> Verdict:
    checks = list(expectations.checks(build, own, baseline))
    cases = {
        case.name: case for r in own for sample in r.samples for case in sample.cases if case.status == "fail"
    }
    failures = [
        *dict.fromkeys(result.message for result in own if result.conflict),
        *_output_failures(compared, baseline),
        *(f"conformance, {case.name}: {case.detail}" for case in list(cases.values())[:3]),
        *(check.detail for check in checks if check.status == "fail"),
    ]
    broken = [result.message for result in own if result.status != "ok" and not result.conflict]
    broken = list(dict.fromkeys(broken + [check.detail for check in checks if check.status == "unproved"]))
    notes = [check.detail for check in checks if check.status == "skipped"]
    is_fastest = "fastest" in {b.speed for b in run.builds if b.name in (build.name, build.baseline)}
    if is_fastest and any(c.outputs == "other engines" and not bars_tf32(c.options) for c in compared):
        notes.append(
            f"`fastest` rounds differently here; to check its outputs, add --option {SEARCH}=HEURISTIC"
        )
    deciding = checks[:1] if build.expect else checks
    outcome: Ruling = "pass" if any(check.ok for check in deciding) else "measured"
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
