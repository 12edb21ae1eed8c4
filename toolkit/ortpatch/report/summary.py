"""The content of a report, as plain text in tables. Every format shows the same."""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath

from ortpatch.formats.results import CASES, Counts, Invocation, Result
from ortpatch.report import terms
from ortpatch.report.comparisons import Comparison
from ortpatch.report.findings import findings
from ortpatch.report.statistics import Ratio, median_ms, percentile, timings
from ortpatch.report.verdicts import Report
from ortpatch.report.wording import build_label, number, workload_labels

_NULL_DEVICE = "the null device: real ORT code, counts only, no times or outputs"
_REPLAYS = {
    "recording": "A recording is replayed as its convolutions and attention alone, on random numbers.",
    "trace": "What {} runs depends on values, so its shapes were found on the CPU, and replayed.",
}
_PHASES = ("heuristic", "candidates", "plan", "descriptors", "execute")


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]
    text_columns: int  # The columns after these hold numbers.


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
    pins = {(run.id, b.name): b.cudnn_frontend or "" for run in report.invocations for b in run.builds}
    rows = [
        [
            *(v.build, v.verdict, pins[v.run, v.build], ids[v.run], v.device),
            *(v.expected or "-", v.observed or "-", "; ".join(v.reasons)),
        ]
        for v in report.verdicts
        if v.run not in report.acceptances
    ]
    rows += [
        [check.name, check.status, "", ids[run], "", "", "", check.detail]
        for run, accepted in report.acceptances.items()
        for check in accepted.checks
    ]
    first = "Check" if report.acceptances else "Build"
    columns = [first, "Verdict", "Frontend", "Run", "Device", "Expected", "Observed", "Why"]
    verdicts = Table("Verdicts", columns, rows, len(columns))
    sections = [_section(run, ids[run.id], by_run[run.id], compared[run.id]) for run in report.invocations]
    tables = [verdicts, *(table for section in sections for table in section.tables)]
    used = (text for table in tables for row in (table.columns, *table.rows) for text in row)
    conclusion = [
        f"Run {ids[run]}: {text}" if ids[run] else text
        for run, said in report.conclusions.items()
        for text in said
    ]
    return Summary(_without_empty_columns(verdicts), sections, terms.explained(used), conclusion)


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

    head, is_replay = ["Build", "Workload", "Pattern"], any(r.source == "recording" for r in results)
    counted = [result for result in measured if result.device != "cpu"]
    more: dict[tuple[str, ...], Callable[[Result], list[str]]] = {}
    if any(r.attention_nodes or (r.attention and r.attention.plans) for r in counted):
        more["Attention queries", "Attention plans"] = lambda result: _pair(result.attention)
    if any(result.searches for result in counted):
        more["Searches",] = lambda result: ["-" if result.searches is None else number(result.searches)]
    if is_replay:
        more["Start-up queries", "Start-up plans"] = lambda result: _pair(result.startup)
    tables = [
        Table(
            "Counts",
            [*head, "Runs", "Queries", "Plans", *itertools.chain(*more)],
            [names(r) + _counts(r) + [text for cells in more.values() for text in cells(r)] for r in counted],
            3,
        ),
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
    warnings = dict.fromkeys(f"{r.build}: {r.message}" for r in results if r.status == "ok" and r.message)
    warnings |= {_REPLAYS[r.source].format(r.workload): None for r in results if r.source in _REPLAYS}
    if run.stands_for:
        said = f"The null device stands for {run.stands_for}. Older GPUs send no attention to cuDNN."
        warnings[said] = None
    device = _NULL_DEVICE if run.device == "null" else run.machine.gpu
    return Section(
        run=run,
        title=f"Run {shown_id}, on {device}" if shown_id else f"Measured on {device}",
        findings=[*findings(comparisons, timed), *warnings],
        tables=[table for table in tables if table.rows],
        environment=_environment(run, results),
        results=measured,
    )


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
    samples = timings(result)
    tail = statistics.median(percentile(timing.run_ms, 0.95) for timing in samples)
    per_run = [
        statistics.median(getattr(t, f"{n}_ms") / len(t.run_ms) for t in samples)
        for n in ("user", "system", "query")
    ]
    once = [
        statistics.median(getattr(timing, f"{name}_ms") for timing in samples)
        for name in ("session", "first_run")
    ]
    return [number(value) for value in (median_ms(result), tail, *per_run, *once)]


def _memory(result: Result) -> list[str]:
    peaks = (
        [mb for t in timings(result) if (mb := getattr(t, name)) is not None]
        for name in ("host_mb", "gpu_mb")
    )
    return [number(round(statistics.median(mbs))) if mbs else "-" for mbs in peaks]


def _breakdown(result: Result) -> list[str]:
    samples = timings(result)
    phases = [
        statistics.median(t.cudnn_ms.get(phase, 0) / len(t.run_ms) for t in samples) for phase in _PHASES
    ]
    return [
        number(value) for value in (*phases, statistics.median(statistics.mean(t.run_ms) for t in samples))
    ]


def _interval(ratio: Ratio | None) -> str:
    if not ratio:
        return "-"
    return f"{ratio.value:.3g}" + (f" ({ratio.low:.3g}-{ratio.high:.3g})" if ratio.low and ratio.high else "")


def _against(comparison: Comparison) -> list[str]:
    time = comparison.time
    ratios = [_interval(time.ratio), _interval(time.control)] if time else ["-", "-"]
    outputs = (comparison.outputs or "-") + (
        f" ({comparison.difference:.0e})" if comparison.difference else ""
    )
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
    loaded = {PurePosixPath(name).name: None for r in results for s in r.samples[:1] for name in s.libraries}
    rows += [("Loaded", ", ".join(loaded))] if loaded else []
    options: dict[str, dict[str, None]] = defaultdict(dict)
    for result in results:
        if result.model_sha256:
            options[result.workload][f"sha256 {result.model_sha256}"] = None
        options[result.workload][f"optimization {result.optimization}"] = None
        if result.deterministic:
            options[result.workload]["deterministic"] = None
        options[result.workload] |= {f"{name}={value}": None for name, value in result.options.items()}
    rows += [(workload, ", ".join(settings)) for workload, settings in options.items()]
    rows += {(f"Shapes of {r.workload}, {r.pattern}", r.shapes): None for r in results if r.shapes}
    for build in run.builds:
        patches = ", ".join(patch.name for patch in build.provenance.patches) if build.provenance else ""
        facts = (build.file, build.sha256 and f"sha256 {build.sha256[:16]}", patches and f"with {patches}")
        rows.append((build.name, ", ".join(filter(None, facts)) or "not obtained"))
    return rows
