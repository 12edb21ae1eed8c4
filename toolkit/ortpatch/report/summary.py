"""The content of a report, as plain text in tables. Every format shows the same."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from ortpatch.formats.results import CASES, BuildRecord, Counts, Invocation, Result
from ortpatch.report import terms
from ortpatch.report.comparisons import Comparison
from ortpatch.report.findings import findings
from ortpatch.report.statistics import Ratio, median_ms, percentile, timings
from ortpatch.report.tables import Table
from ortpatch.report.verdicts import Report
from ortpatch.report.wording import build_label, number, workload_labels

_NULL_DEVICE = "the null device: real ORT code, counts only, no times or outputs"
_REPLAYS = {
    "recording": "A recording is replayed as its convolutions and attention alone, on random numbers.",
    "trace": "What {} runs depends on values, so its shapes were found on the CPU, and replayed.",
}
_PHASES = ("heuristic", "candidates", "plan", "descriptors", "execute")  # Keys of `Timing.cudnn_ms`.


@dataclass(frozen=True)
class Section:
    """One invocation. Times are never set beside those of another."""

    run: Invocation
    title: str
    findings: list[str]
    tables: list[Table]
    environment: list[tuple[str, str]]
    results: list[Result]


@dataclass(frozen=True)
class Summary:
    verdicts: Table
    sections: list[Section]
    terms: list[tuple[str, str]]
    conclusion: list[str]


def summarize(report: Report) -> Summary:
    by_run: dict[str, list[Result]] = defaultdict(list)
    compared: dict[str, list[Comparison]] = defaultdict(list)
    for result in report.results:
        by_run[result.run].append(result)
    for comparison in report.comparisons:
        compared[comparison.run].append(comparison)
    ids = {run.id: run.id if len(report.invocations) > 1 else "" for run in report.invocations}
    verdicts = _verdicts(report, ids)
    sections = [_section(run, ids[run.id], by_run[run.id], compared[run.id]) for run in report.invocations]
    tables = [verdicts]
    for section in sections:
        tables += section.tables
    conclusion = []
    for run_id, paragraphs in report.conclusions.items():
        prefix = f"Run {ids[run_id]}: " if ids[run_id] else ""
        conclusion += [prefix + paragraph for paragraph in paragraphs]
    return Summary(_without_empty_columns(verdicts), sections, terms.explained(_texts(tables)), conclusion)


def _texts(tables: list[Table]) -> Iterator[str]:
    for table in tables:
        yield from table.columns
        for row in table.rows:
            yield from row


def _verdicts(report: Report, ids: dict[str, str]) -> Table:
    """A row for each build, or for each check of `doctor --accept`. `ids` are the runs' ids, as shown."""
    pins = {(run.id, b.name): b.cudnn_frontend or "" for run in report.invocations for b in run.builds}
    rows = [
        [
            verdict.build,
            verdict.verdict,
            pins[verdict.run, verdict.build],
            ids[verdict.run],
            verdict.device,
            verdict.expected or "-",
            verdict.observed or "-",
            "; ".join(verdict.reasons),
        ]
        for verdict in report.verdicts
        if verdict.run not in report.acceptances
    ]
    for run_id, acceptance in report.acceptances.items():
        for check in acceptance.checks:
            rows.append([check.name, check.status, "", ids[run_id], "", "", "", check.detail])
    first = "Check" if report.acceptances else "Build"
    columns = [first, "Verdict", "Frontend", "Run", "Device", "Expected", "Observed", "Why"]
    return Table("Verdicts", columns, rows, len(columns))


def _section(run: Invocation, shown_id: str, results: list[Result], comparisons: list[Comparison]) -> Section:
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
    tables = [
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
            "Time inside cuDNN (ms a run)",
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
    device = _NULL_DEVICE if run.device == "null" else run.machine.gpu
    return Section(
        run=run,
        title=f"Run {shown_id}, on {device}" if shown_id else f"Measured on {device}",
        findings=[*findings(comparisons, timed), *_warnings(run, results)],
        tables=[table for table in tables if table.rows],
        environment=_environment(run, results),
        results=measured,
    )


def _counts_table(results: list[Result], head: list[str], names: Callable[[Result], list[str]]) -> Table:
    """`names` fills the columns of `head`. Attention, searches and start-up appear only where they apply."""
    counted = [result for result in results if result.device != "cpu"]
    has_attention = any(r.attention_nodes or (r.attention and r.attention.plans) for r in counted)
    has_searches = any(result.searches for result in counted)
    is_replay = any(result.source == "recording" for result in results)
    columns = [*head, "Runs", "Queries", "Plans"]
    if has_attention:
        columns += ["Attention queries", "Attention plans"]
    if has_searches:
        columns.append("Searches")
    if is_replay:
        columns += ["Start-up queries", "Start-up plans"]
    rows = []
    for result in counted:
        row = names(result) + _counts(result)
        if has_attention:
            row += _pair(result.attention)
        if has_searches:
            row.append("-" if result.searches is None else number(result.searches))
        if is_replay:
            row += _pair(result.startup)
        rows.append(row)
    return Table("Counts", columns, rows, len(head))


def _warnings(run: Invocation, results: list[Result]) -> list[str]:
    warnings = [f"{r.build}: {r.message}" for r in results if r.status == "ok" and r.message]
    warnings += [_REPLAYS[r.source].format(r.workload) for r in results if r.source in _REPLAYS]
    if run.stands_for:
        warnings.append(
            f"The null device stands for {run.stands_for}. Older GPUs send no attention to cuDNN."
        )
    return list(dict.fromkeys(warnings))


def _without_empty_columns(table: Table) -> Table:
    kept = [i for i in range(len(table.columns)) if any(row[i] for row in table.rows)]
    return Table(
        table.title,
        [table.columns[i] for i in kept],
        [[row[i] for i in kept] for row in table.rows],
        len(kept),
    )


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
    words = {"pass": "passed", "fail": "failed", "ran": "reached cuDNN, outputs unchecked"}
    statuses = Counter(words.get(case.status, f"skipped ({case.detail})") for case in cases)
    shares = [case.error / case.tolerance for case in cases if case.error is not None and case.tolerance]
    return [
        ", ".join(f"{n} {word}" for word, n in statuses.items()),
        f"{max(shares):.0%}" if shares else "-",
    ]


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
