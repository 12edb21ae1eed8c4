"""What was expected of each build, against what was measured."""

from collections import defaultdict
from pathlib import Path
from typing import Literal

from pydantic import Field

from ortpatch.formats.results import CASES, BuildRecord, Check, Expectation, Invocation, Result, Results
from ortpatch.report import acceptance, answers, expectations, headline
from ortpatch.report.comparisons import Comparison, against_baseline
from ortpatch.report.wording import workload_labels
from ortpatch.support.errors import overall_status
from ortpatch.support.records import Record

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
    headlines: dict[str, headline.Headline] = Field({}, exclude=True)  # By invocation.
    folder: Path | None = Field(None, exclude=True)  # Where it was written.

    @property
    def exit_status(self) -> int:
        of_builds = [EXIT_STATUS[v.verdict] for v in self.verdicts if v.run not in self.acceptances]
        of_acceptances = [accepted.exit_status for accepted in self.acceptances.values()]
        return overall_status([*of_builds, *of_acceptances])


def judge(results: Results) -> Report:
    by_build: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results.results:
        if result.device != "cpu":
            by_build[result.run, result.build].append(result)
    verdicts = []
    comparisons = []
    conclusions = {}
    acceptances = {}
    headlines = {}
    for run in results.invocations:
        builds = {build.name: build for build in run.builds}
        sound = set()  # The builds that did not fail. No advice may rest on the others.
        outcomes = {}
        for build in run.builds:
            of_build = by_build[run.id, build.name]
            baseline = by_build[run.id, build.baseline or ""]
            compared = list(
                against_baseline(of_build, baseline, build, builds.get(build.baseline or "", build))
            )
            comparisons += compared
            checks = list(expectations.checks(build, of_build, baseline))
            verdict = _verdict(run, build, of_build, baseline, compared, checks)
            if EXIT_STATUS[verdict.verdict] == 0:
                sound.add(build.name)  # What it measured stands, even if it now fails for what it did not.
                verdict = _failed_if_untested(verdict, checks)
            verdicts.append(verdict)
            outcomes[build.name] = _outcome(build, verdict)
        of_run = [result for result in results.results if result.run == run.id]
        compared = [comparison for comparison in comparisons if comparison.run == run.id]
        if run.checks:
            acceptances[run.id] = acceptance.judge(run, of_run, compared)
            headlines[run.id] = headline.of_acceptance(acceptances[run.id], of_run)
            conclusions[run.id] = [acceptances[run.id].in_words()]
        else:
            headlines[run.id] = headline.of_builds(run, of_run, compared, outcomes, sound)
            if headlines[run.id].in_words:
                conclusions[run.id] = headlines[run.id].in_words
    return Report(
        **dict(results),
        verdicts=verdicts,
        comparisons=comparisons,
        conclusions=conclusions,
        acceptances=acceptances,
        headlines=headlines,
    )


def _outcome(build: BuildRecord, verdict: Verdict) -> str:
    """Whether it did what was expected. A build that is meant to be regressed is no success."""
    if verdict.verdict == "pass":
        met: list[str] = [build.expect] if build.expect else []
        if build.max_plans:
            met.append("few plans")
        return f"{' with '.join(met)}, as expected"
    if verdict.verdict == "measured":
        return verdict.observed or "measured"
    return "failed" if verdict.verdict == "fail" else verdict.verdict


def _verdict(
    run: Invocation,
    build: BuildRecord,
    results: list[Result],
    baseline: list[Result],
    compared: list[Comparison],
    checks: list[Check],
) -> Verdict:
    failures = [
        *dict.fromkeys(result.message for result in results if result.conflict),
        *_output_failures(compared, baseline),
        *_conformance_failures(results)[:3],
        *(check.detail for check in checks if check.status == "fail"),
    ]
    broken = [result.message for result in results if result.status != "ok" and not result.conflict]
    broken += [check.detail for check in checks if check.status == "unproved"]
    broken = list(dict.fromkeys(broken))
    outcome: Ruling = "pass" if checks else "measured"
    if failures:
        outcome = "fail"
    elif broken:
        outcome = "unavailable" if all(result.status == "unavailable" for result in results) else "error"
    return Verdict(
        run=run.id,
        build=build.name,
        device=run.device,
        expected=build.expect,
        observed=expectations.observe(results),
        verdict=outcome,
        reasons=(failures + broken) or _outputs_not_judged(compared),
    )


def _failed_if_untested(verdict: Verdict, checks: list[Check]) -> Verdict:
    """An expectation that no run could test is unmet."""
    untested = [check.detail for check in checks if check.status == "skipped"]
    return verdict.model_copy(update={"verdict": "fail", "reasons": untested}) if untested else verdict


def _conformance_failures(results: list[Result]) -> list[str]:
    details: dict[str, str] = {}
    for result in results:
        for sample in result.samples:
            details |= {case.name: case.detail for case in sample.cases if case.status == "fail"}
    return [f"conformance, {name}: {detail}" for name, detail in details.items()]


def _outputs_not_judged(compared: list[Comparison]) -> list[str]:
    labels = workload_labels(compared)
    notes = [
        f"its outputs on {labels[id(comparison)]} were not judged, as {comparison.why_not_judged}"
        for comparison in compared
        if comparison.why_not_judged
    ]
    return list(dict.fromkeys(notes))


def _output_failures(compared: list[Comparison], baseline: list[Result]) -> list[str]:
    labels = workload_labels(compared)
    noisy = [
        (r.workload, r.pattern, r.options)
        for r in baseline
        if r.pattern != CASES and not r.deterministic and answers.vary(r.samples)
    ]
    failures = []
    for comparison in compared:
        if comparison.outputs != "different":
            continue
        where = f"{labels[id(comparison)]}, {comparison.pattern}"
        failure = f"its outputs on {where} differ from those of {comparison.baseline}"
        if comparison.from_cpu is not None and comparison.baseline_from_cpu is not None:
            failure += (
                f" (they are {comparison.from_cpu:.1e} from the CPU's answer, "
                f"against {comparison.baseline_from_cpu:.1e})"
            )
        elif (comparison.workload, comparison.pattern, comparison.options) in noisy:
            failure += " (which vary too: check with --deterministic)"
        failures.append(failure)
    return failures
