"""The content of a report, as plain text in tables. Every format shows the same."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from ortpatch.formats.results import CASES, BuildRecord, Counts, Invocation, Result
from ortpatch.report import terms
from ortpatch.report.comparisons import Comparison
from ortpatch.report.findings import findings
from ortpatch.report.headline import Headline
from ortpatch.report.overview import has_attention
from ortpatch.report.statistics import Ratio, median_ms, percentile, timings
from ortpatch.report.tables import Table
from ortpatch.report.verdicts import Report
from ortpatch.report.wording import build_label, cases_in_words, number, workload_labels

BREAKDOWN = "Time inside cuDNN (ms a run)"
_PHASES = ("heuristic", "candidates", "plan", "descriptors", "execute")  # Keys of `Timing.cudnn_ms`.


@dataclass(frozen=True)
class Section:
    """One invocation. Times are never set beside those of another."""

    title: str  # Empty if it is the only one.
    headline: Headline
    findings: list[str]
    tables: list[Table]
    environment: list[tuple[str, str]]
    command: str


@dataclass(frozen=True)
class Summary:
    sections: list[Section]
    terms: list[tuple[str, str]]


def summarize(report: Report) -> Summary:
    sections = [_section(report, run) for run in report.invocations]
    tables = []
    for section in sections:
        tables += [answer.table for answer in section.headline.answers]
        tables += section.tables
    return Summary(sections, terms.explained(_texts(tables)))


def _texts(tables: list[Table]) -> Iterator[str]:
    for table in tables:
        yield from table.columns
        for row in table.rows:
            yield from row


def _section(report: Report, run: Invocation) -> Section:
    results = [result for result in report.results if result.run == run.id]
    comparisons = [comparison for comparison in report.comparisons if comparison.run == run.id]
    headline = report.headlines[run.id]
    if run.id not in report.acceptances:
        reasons = [f"{v.build}: {why}" for v in report.verdicts if v.run == run.id for why in v.reasons]
        headline = replace(headline, warnings=[*reasons, *headline.warnings])
    timed = [result for result in results if result.pattern != CASES and timings(result)]
    return Section(
        title=f"Run {run.id}" if len(report.invocations) > 1 else "",
        headline=headline,
        findings=[*headline.details, *findings(comparisons, timed), *_method(run, results)],
        tables=[table for table in _tables(results, comparisons) if table.rows],
        environment=_environment(run, results),
        command=run.command,
    )


def _tables(results: list[Result], comparisons: list[Comparison]) -> list[Table]:
    labels = workload_labels(results)
    measured = [result for result in results if result.pattern != CASES]
    timed = [result for result in measured if timings(result)]
    lookup = {
        (r.build, r.workload, r.pattern, *sorted(r.options.items())): r for r in results if r.device != "cpu"
    }
    paired = [(c, lookup[c.build, c.workload, c.pattern, *sorted(c.options.items())]) for c in comparisons]

    def names(result: Result) -> list[str]:
        return [build_label(result), labels[id(result)], result.pattern]

    head = ["Build", "Workload", "Pattern"]
    return [
        _counts_table(measured, head, names),
        Table(
            "Times (ms)",
            [*head, "Median", "p95", "User", "System", "In queries", "Session", "First run"],
            [names(result) + _times(result) for result in timed],
            3,
        ),
        Table(
            "Peak memory (MiB)",
            [*head, "Host", "GPU"],
            [names(result) + _memory(result) for result in timed if timings(result)[0].host_mb is not None],
            3,
        ),
        Table(
            BREAKDOWN,
            [*head, *(phase.capitalize() for phase in _PHASES), "Whole run"],
            [names(result) + _breakdown(result) for result in timed if timings(result)[0].cudnn_ms],
            3,
        ),
        Table(
            "Against the baseline",
            [*head, "Baseline", "Time", "Outputs", "Ratio (95%)", "Control"],
            [names(result) + _against(comparison) for comparison, result in paired],
            6,
        ),
        Table(
            "Conformance",
            ["Build", "Workload", "Cases", "Worst error, of its tolerance"],
            [names(r)[:2] + _conformance(r) for r in results if r.pattern == CASES and r.samples],
            3,
        ),
    ]


def _counts_table(results: list[Result], head: list[str], names: Callable[[Result], list[str]]) -> Table:
    """`names` fills the columns of `head`. Attention, searches and start-up appear only where they apply."""
    counted = [result for result in results if result.device != "cpu"]
    attends = any(map(has_attention, counted))
    has_searches = any(result.searches for result in counted)
    is_replay = any(result.source == "recording" for result in results)
    columns = [*head, "Runs", "Queries", "Plans"]
    if attends:
        columns += ["Attention queries", "Attention plans"]
    if has_searches:
        columns.append("Searches")
    if is_replay:
        columns += ["Start-up queries", "Start-up plans"]
    rows = []
    for result in counted:
        row = names(result) + _counts(result)
        if attends:
            row += _pair(result.attention)
        if has_searches:
            row.append("-" if result.searches is None else number(result.searches))
        if is_replay:
            row += _pair(result.startup)
        rows.append(row)
    return Table("Counts", columns, rows, len(head))


def _method(run: Invocation, results: list[Result]) -> Iterator[str]:
    if any(result.source == "recording" for result in results):
        yield "A recording is replayed as its convolutions and attention alone, on random numbers."
    if run.stands_for:
        yield f"The null device stands for {run.stands_for}. Older GPUs send no attention to cuDNN."


def _counts(result: Result) -> list[str]:
    if result.queries is None or result.plans is None:
        return [str(result.runs), result.status, "-"]
    return [str(result.runs), *_pair(result.of_convolutions)]


def _pair(counts: Counts | None) -> list[str]:
    return [number(counts.queries), number(counts.plans)] if counts else ["-", "-"]


def _times(result: Result) -> list[str]:
    processes = timings(result)
    columns = [
        median_ms(result),
        statistics.median(percentile(timing.run_ms, 0.95) for timing in processes),
        statistics.median(timing.user_ms / len(timing.run_ms) for timing in processes),
        statistics.median(timing.system_ms / len(timing.run_ms) for timing in processes),
        statistics.median(timing.query_ms / len(timing.run_ms) for timing in processes),
        statistics.median(timing.session_ms for timing in processes),
        statistics.median(timing.first_run_ms for timing in processes),
    ]
    return [number(ms) for ms in columns]


def _memory(result: Result) -> list[str]:
    host = [timing.host_mb for timing in timings(result) if timing.host_mb is not None]
    gpu = [timing.gpu_mb for timing in timings(result) if timing.gpu_mb is not None]
    return [number(round(statistics.median(peaks))) if peaks else "-" for peaks in (host, gpu)]


def _breakdown(result: Result) -> list[str]:
    samples = timings(result)
    phases = [
        statistics.median(t.cudnn_ms.get(phase, 0) / len(t.run_ms) for t in samples) for phase in _PHASES
    ]
    whole_run = statistics.median(statistics.mean(timing.run_ms) for timing in samples)
    return [number(ms) for ms in (*phases, whole_run)]


def _interval(ratio: Ratio | None) -> str:
    if not ratio:
        return "-"
    if ratio.low and ratio.high:
        return f"{ratio.value:.3g} ({ratio.low:.3g}-{ratio.high:.3g})"
    return f"{ratio.value:.3g}"


def _against(comparison: Comparison) -> list[str]:
    time = comparison.time
    ratios = [_interval(time.ratio), _interval(time.control)] if time else ["-", "-"]
    outputs: str = comparison.outputs or "-"
    if comparison.difference:
        outputs += f" ({comparison.difference:.0e})"
    return [comparison.baseline, time.outcome if time else "-", outputs, *ratios]


def _conformance(result: Result) -> list[str]:
    cases = result.samples[0].cases
    shares = [case.error / case.tolerance for case in cases if case.error is not None and case.tolerance]
    return [cases_in_words(cases), f"{max(shares):.0%}" if shares else "-"]


def _environment(run: Invocation, results: list[Result]) -> list[tuple[str, str]]:
    machine = run.machine
    rows = [
        ("Started", run.started),
        ("ortpatch", run.ortpatch),
        ("System", f"{machine.system}, Python {machine.python}"),
        ("CPU", machine.cpu),
    ]
    if run.device == "gpu":
        rows.append(("GPU", f"{machine.gpu}, driver {machine.driver}"))
    libraries = []
    for result in results:
        if result.samples:
            libraries += [PurePosixPath(path).name for path in result.samples[0].libraries]
    if libraries:
        rows.append(("Loaded", ", ".join(dict.fromkeys(libraries))))
    settings: dict[str, list[str]] = defaultdict(list)
    for result in results:
        settings[result.workload] += _settings(result)
    rows += [(workload, ", ".join(dict.fromkeys(texts))) for workload, texts in settings.items()]
    rows += dict.fromkeys((f"Shapes of {r.workload}, {r.pattern}", r.shapes) for r in results if r.shapes)
    rows += [(build.name, _origin(build)) for build in run.builds]
    return rows


def _settings(result: Result) -> Iterator[str]:
    if result.model_sha256:
        yield f"sha256 {result.model_sha256}"
    yield f"optimization {result.optimization}"
    if result.deterministic:
        yield "deterministic"
    for name, value in result.options.items():
        yield f"{name}={value}"


def _origin(build: BuildRecord) -> str:
    facts = []
    if build.file:
        facts.append(build.file)
    if build.sha256:
        facts.append(f"sha256 {build.sha256[:16]}")
    if build.provenance and build.provenance.patches:
        facts.append(f"with {', '.join(patch.name for patch in build.provenance.patches)}")
    return ", ".join(facts) or "not obtained"
