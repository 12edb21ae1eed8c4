"""The answer of one invocation, for one screen: a row for each build, a few sentences, and any warnings."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ortpatch.formats.results import CASES, RECORDED, Invocation, Result
from ortpatch.report import attention, costs, replay, warnings
from ortpatch.report.acceptance import Acceptance
from ortpatch.report.charts import Chart, charts
from ortpatch.report.comparisons import Comparison
from ortpatch.report.overview import ON_CPU, OWN_KERNELS, Cost, Overview, Row, has_attention, overviews
from ortpatch.report.statistics import MIN_ROUNDS, TimeChange
from ortpatch.report.tables import Table
from ortpatch.report.wording import cases_in_words, listed, number

MOST_SENTENCES = 4
_TITLES = {
    "unique": "What one new shape costs",
    "recurring": "What a shape costs when it comes back",
    "alternating": "What one run costs when two shapes take turns",
    "fixed": "What a repeated shape costs",
}
_MOST_NAMED = 4


@dataclass(frozen=True)
class Answer:
    table: Table
    note: str  # How the table was measured.
    sentences: list[str] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)


@dataclass(frozen=True)
class Headline:
    answers: list[Answer]
    warnings: list[str] = field(default_factory=list)
    details: list[str] = field(default_factory=list)  # These go with the full tables.

    @property
    def in_words(self) -> list[str]:
        sentences = [sentence for answer in self.answers for sentence in answer.sentences]
        return [*sentences, *self.warnings, *self.details]


def of_acceptance(acceptance: Acceptance, results: Sequence[Result]) -> Headline:
    rows = [[check.name, check.status, check.detail] for check in acceptance.checks]
    table = Table(acceptance.in_words(), ["Check", "Result", "Why"], rows, 3)
    return Headline([Answer(table, "")], list(dict.fromkeys(warnings.of_measurements(results))))


def of_builds(
    run: Invocation,
    results: Sequence[Result],
    comparisons: Sequence[Comparison],
    outcomes: Mapping[str, str],
    sound: set[str],
) -> Headline:
    """`outcomes` say by name how each build did, and `sound` are the builds that advice may rest on."""
    trusted = [result for result in results if result.build in sound and result.device != "cpu"]
    all_advice = list(attention.advise(trusted))
    answers = []
    warned = [
        *warnings.of_measurements(results),
        *warnings.of_settings(run.attention_setting, trusted),
        *warnings.of_fused_convolutions(trusted),
        *warnings.of_uncompared_outputs(comparisons),
        *(advised.fault for advised in all_advice if advised.fault),
    ]
    details = []
    called_slower = set()
    for overview in overviews(run, results, sound):
        advice = [advised for advised in all_advice if advised.workload in overview.workloads]
        sentences = list(_sentences(run, overview, advice))
        table = _table(overview, results, outcomes, advice)
        note = _note(run, overview) if any(result.status == "ok" for result in results) else ""
        answers.append(Answer(table, note, sentences[:MOST_SENTENCES], charts(overview)))
        details += sentences[MOST_SENTENCES:]
        if overview.pattern == RECORDED:
            warned += replay.warnings(overview)
            details += replay.details(overview)
        for row in overview.rows:
            if overview.baseline_of(row) and len(row.times) < MIN_ROUNDS:
                warned.append(f"To judge the times, measure again with --rounds {MIN_ROUNDS} or more.")
            elif overview.is_slower(row) and not row.variant:
                called_slower.add((row.build.name, overview.pattern))
    warned += warnings.of_slower_cases(comparisons, called_slower)
    details += [advised.in_words for advised in all_advice]
    return Headline(answers, list(dict.fromkeys(warned)), details)


def _sentences(run: Invocation, overview: Overview, advice: list[attention.Advice]) -> Iterator[str]:
    """The most important come first."""
    step = list(dict.fromkeys(advised.step for advised in advice if advised.step))
    if len(step) > 1:
        step = ["What to do about attention differs by model, as the full report says."]
    if overview.pattern == RECORDED:
        yield from replay.conclude(run, overview)
        yield from step
        yield from costs.of_a_query(overview)
    elif any(row.convolutions for row in overview.rows):
        yield from costs.of_convolutions(overview)
        yield from costs.of_a_query(overview)
        counted = [result for row in overview.rows for result in row.results if result.attention]
        if step and all(map(has_attention, counted)):
            yield from step
        else:
            yield from costs.of_attention(overview, run.device)
        yield from costs.of_attentions_queries(overview)
    else:
        yield from costs.of_attention(overview, run.device)
        yield from step
        yield from costs.of_attentions_queries(overview)
        yield from costs.of_a_query(overview)


def _title(overview: Overview) -> str:
    names = overview.workloads
    if overview.pattern == RECORDED:
        return "What the recorded runs cost after start-up"
    if not names:
        return "Builds"
    named = listed(names) if len(names) <= _MOST_NAMED else f"{len(names):,} workloads"
    return f"{_TITLES[overview.pattern]}{', summed over' if len(names) > 1 else ' in'} {named}"


def _note(run: Invocation, overview: Overview) -> str:
    if run.device == "null":
        notes = ["Real ORT ran on the null device, which stands in for a GPU and gives counts but no times."]
    else:
        notes = [f"Measured on {run.machine.gpu or 'a GPU'}."]
    if any(row.times for row in overview.rows):
        if overview.pattern == RECORDED:
            notes.append("The times are those of convolutions and attention alone.")
        if overview.untimed:
            notes.append(f"The times leave out {listed(overview.untimed)}.")
    if overview.left_out:
        notes.append(f"There are no such runs of {listed(overview.left_out)}.")
    if overview.is_averaged:
        notes.append("Each figure is a mean over the sets of options.")
    return " ".join(notes)


def _table(
    overview: Overview, results: Sequence[Result], outcomes: Mapping[str, str], advice: list[attention.Advice]
) -> Table:
    """A column is left out if it would say nothing."""
    rows = overview.rows

    def counts(part: Callable[[Row], Cost | None], name: str) -> list[str]:
        return [number(getattr(part(row), name)) if part(row) else "" for row in rows]

    def outcome(row: Row) -> str:
        of_attention = [advised.result for advised in advice]
        if row.variant == OWN_KERNELS and attention.WRONG in of_attention:
            return attention.WRONG
        if row.variant == OWN_KERNELS and len(of_attention) == 1:
            return of_attention[0]
        return "" if row.variant else outcomes[row.build.name]

    texts = {
        "Build": [row.label for row in rows],
        **_options(rows),
        "Frontend": ["" if row.variant == ON_CPU else row.build.cudnn_frontend or "" for row in rows],
        "CUDA": ["" if row.variant == ON_CPU else str(row.build.cuda_major or "") for row in rows],
    }
    numbers = {
        "Queries": counts(lambda row: row.convolutions, "queries"),
        "Plans": counts(lambda row: row.convolutions, "plans"),
    }
    if costs.attentions_queries_cost(overview):
        numbers["Attention queries"] = counts(lambda row: row.attention, "queries")
    if not any(numbers["Plans"]) or any(row.attention and row.attention.plans for row in rows):
        numbers["Attention plans"] = counts(lambda row: row.attention, "plans")
    numbers["Time (ms)"] = [number(row.ms) if row.times else "" for row in rows]
    remarks = {"Speed": [_speed(overview, row) for row in rows]}
    if not overview.workloads:
        remarks["Conformance"] = [_conformance(row, results) for row in rows]
    remarks["Result"] = [outcome(row) for row in rows]
    columns = {name: cells for name, cells in (texts | numbers | remarks).items() if any(cells)}
    return Table(
        _title(overview),
        list(columns),
        [list(cells) for cells in zip(*columns.values(), strict=True)],
        text_columns=sum(name in texts for name in columns),
        last_text_columns=sum(name in remarks for name in columns),
    )


def _options(rows: list[Row]) -> dict[str, list[str]]:
    """A column for each option that varies."""
    names = dict.fromkeys(name for row in rows for name in row.settings)
    return {name: [row.settings.get(name, "") for row in rows] for name in names}


def _conformance(row: Row, results: Sequence[Result]) -> str:
    own = [r for r in results if r.build == row.build.name and r.pattern == CASES and r.samples]
    return cases_in_words([case for result in own for case in result.samples[0].cases])


def _speed(overview: Overview, row: Row) -> str:
    baseline = overview.baseline_of(row)
    if not baseline:
        return ""
    name = baseline.build.name
    if row.variant == OWN_KERNELS:
        name = "cuDNN's"
    elif baseline.options != row.options:
        name = "the first row"
    return _change_in_words(row.against(baseline), name)


def _change_in_words(change: TimeChange, baseline: str) -> str:
    if not change.ratio:
        return "inconclusive"
    if change.outcome == "no change":
        return f"same as {baseline}"
    ratio = change.ratio.value
    factor = f"{number(max(ratio, 1 / ratio))}\u00d7 {'faster' if ratio < 1 else 'slower'}"
    return f"inconclusive ({factor})" if change.outcome == "inconclusive" else f"{factor} than {baseline}"
