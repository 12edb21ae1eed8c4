"""A row for each build: its counts and its time, summed over the workloads."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ortpatch.formats.results import CASES, RECORDED, BuildRecord, Counts, Expectation, Invocation, Result
from ortpatch.report import expectations
from ortpatch.report.statistics import Observation, TimeChange, compare, geometric_mean_ms, observations
from ortpatch.report.wording import case_key, options_in_words, varying_options

ON_CPU = "on CPU"
OWN_KERNELS = "with ORT's own attention"
_PATTERNS = ("unique", "recurring", "alternating", "fixed")  # The first that was measured is shown.
_MOST_OPTION_SETS = 4  # More would not fit on a screen, so they are averaged.


class Cost(NamedTuple):
    queries: float
    plans: float


@dataclass(frozen=True)
class Row:
    """One build with one set of options. A sum that would lack a workload is None or empty."""

    build: BuildRecord
    settings: dict[str, str]  # The options that vary from row to row.
    is_sound: bool  # No advice may rest on a build that failed.
    results: list[Result]
    convolutions: Cost | None
    attention: Cost | None
    times: list[Observation]  # One for each round.
    control: list[Observation]
    variant: str = ""

    @property
    def options(self) -> str:
        return options_in_words(self.settings)

    @property
    def label(self) -> str:
        return f"{self.build.name} {self.variant}".strip()

    @property
    def name(self) -> str:
        return f"{self.label} with {self.options}" if self.options else self.label

    @property
    def ms(self) -> float:
        return geometric_mean_ms([*self.times, *self.control])

    def against(self, other: "Row") -> TimeChange:
        return compare(self.times, other.times, other.control)

    def is_faster_than(self, other: "Row") -> bool:
        return self.against(other).outcome == "faster"


@dataclass(frozen=True)
class Overview:
    """The figures are those of one run of each workload or, for recordings, of all their runs."""

    pattern: str
    workloads: list[str]
    untimed: list[str]  # The workloads that the times leave out.
    is_averaged: bool  # Over many sets of options.
    rows: list[Row]
    left_out: list[str] = field(default_factory=list)  # The workloads that gave no such runs.
    has_regressed: bool = False  # Whether any build did, be it in runs that are not shown.

    @property
    def plain_rows(self) -> list[Row]:
        return [row for row in self.rows if not row.variant]

    @property
    def sound_rows(self) -> list[Row]:
        return [row for row in self.plain_rows if row.is_sound]

    def baseline_of(self, row: Row) -> Row | None:
        """The row that this one's time is compared with, if both have one."""
        timed = [other for other in self.plain_rows if other.times]
        if row.variant:
            timed = [o for o in timed if (o.build.name, o.options) == (row.build.name, row.options)]
        elif self.pattern != RECORDED:
            timed = [o for o in timed if (o.build.name, o.options) == (row.build.baseline, row.options)]
        return timed[0] if row.times and timed and timed[0] is not row else None

    def is_slower(self, row: Row) -> bool:
        baseline = self.baseline_of(row)
        return baseline is not None and row.against(baseline).outcome == "slower"


def overviews(run: Invocation, results: Sequence[Result], sound: Collection[str]) -> list[Overview]:
    """One for models and one for recordings, as far as they were measured. `sound` are builds' names."""
    measured = [r for r in results if r.status == "ok" and r.runs and r.pattern != CASES]
    replayed = [result for result in measured if result.source == "recording"]
    models = [result for result in measured if result.source != "recording"]
    made = []
    pattern = next((name for name in _PATTERNS if any(r.pattern == name for r in models)), "")
    if pattern or not replayed:
        shown = [result for result in models if result.pattern == pattern]
        observed = {build.name: expectations.observe(_of(build, models)) for build in run.builds}
        overview = _overview(run, pattern, shown, sound)
        rows = [_without_steady_queries(row, observed[row.build.name]) for row in overview.rows]
        asked = dict.fromkeys(r.workload for r in results if r.pattern != CASES and r.source != "recording")
        left_out = [name for name in asked if shown and name not in overview.workloads]
        made.append(
            replace(overview, rows=rows, left_out=left_out, has_regressed="regressed" in observed.values())
        )
    if replayed:
        made.append(_overview(run, RECORDED, replayed, sound))
    return made


def has_attention(result: Result) -> bool:
    return bool(result.attention_nodes or (result.attention and result.attention.plans))


def _of(build: BuildRecord, results: Sequence[Result]) -> list[Result]:
    return [result for result in results if result.build == build.name and result.device != "cpu"]


def _without_steady_queries(row: Row, observed: Expectation | None) -> Row:
    """Some other operator may query in every run, and that is no cost of a new shape."""
    if row.convolutions and observed == "clean":
        return replace(row, convolutions=row.convolutions._replace(queries=0))
    return row


def _overview(run: Invocation, pattern: str, results: list[Result], sound: Collection[str]) -> Overview:
    workloads = list(dict.fromkeys(result.workload for result in results))
    varying = varying_options(results)
    by_options: dict[tuple[tuple[str, str], ...], list[Result]] = defaultdict(list)
    for result in results:
        by_options[tuple(varying[id(result)].items())].append(result)
    # A recording's advice chooses among the sets of options, so it needs them all.
    are_many = len(by_options) > _MOST_OPTION_SETS and pattern != RECORDED
    are_uneven = any(len({r.workload for r in group}) < len(workloads) for group in by_options.values())
    is_averaged = are_many or are_uneven
    if is_averaged or not by_options:
        by_options = {(): results}
    rows: list[Row] = []
    for settings, group in by_options.items():
        rows += _rows(run, dict(settings), group, sound)
    timed = {result.workload for result in _to_time(results)}
    return Overview(pattern, workloads, [name for name in workloads if name not in timed], is_averaged, rows)


def _to_time(results: list[Result]) -> list[Result]:
    """No repair speeds up attention, so a workload of attention alone would blur what one gains."""
    return [result for result in results if result.convolutions != 0] or results


def _rows(
    run: Invocation, settings: dict[str, str], results: list[Result], sound: Collection[str]
) -> Iterator[Row]:
    convolving = _Sum([result for result in results if result.convolutions != 0])
    attending = _Sum([result for result in results if has_attention(result)])
    timed = _Sum(_to_time(results))

    def row(build: BuildRecord, own: list[Result], variant: str = "") -> Row:
        counted = [result for result in own if result.plans is not None and result.device != "cpu"]
        return Row(
            build=build,
            settings=settings,
            is_sound=build.name in sound,
            results=own,
            convolutions=convolving.cost(counted, lambda result: result.of_convolutions),
            attention=attending.cost(counted, lambda result: result.attention),
            times=timed.times(own, control=False),
            control=timed.times(own, control=True),
            variant=variant,
        )

    variants: dict[str, Row] = {}
    for build in run.builds:
        yield row(build, _of(build, results))
        on_cpu = [result for result in results if result.build == build.name and result.device == "cpu"]
        own_kernels = [_on_own_kernels(result) for result in _of(build, results) if result.own_kernels]
        for other in (row(build, own_kernels, OWN_KERNELS), row(build, on_cpu, ON_CPU)):
            if other.times:
                variants.setdefault(other.variant, other)
    yield from variants.values()


def _on_own_kernels(result: Result) -> Result:
    return result.model_copy(update={"samples": result.own_kernels, **dict(result.own_kernels[0].totals)})


class _Sum:
    """A sum over some benchmark cases. A build that lacks one gets none, or it would look too good."""

    def __init__(self, results: list[Result]) -> None:
        self._cases = {self._case(result) for result in results}
        self._option_sets = Counter(workload for workload, _, _ in self._cases)

    @staticmethod
    def _case(result: Result) -> tuple[str, str, tuple[tuple[str, str], ...]]:
        return case_key(result)[:3]  # On whichever device.

    def _weighted(self, results: list[Result]) -> list[tuple[Result, float]]:
        """Each with the number of its runs that the sum stands for."""
        covered = [result for result in results if self._case(result) in self._cases]
        if len(covered) != len(self._cases):
            return []
        weighted = []
        for result in covered:
            runs = result.runs if result.source == "recording" else 1
            weighted.append((result, runs / self._option_sets[result.workload]))
        return weighted

    def cost(self, results: list[Result], part: Callable[[Result], Counts | None]) -> Cost | None:
        costs = []
        for result, runs in self._weighted(results):
            counts = part(result)
            if not counts:
                return None
            costs.append(Cost(counts.queries * runs / result.runs, counts.plans * runs / result.runs))
        return Cost(sum(c.queries for c in costs), sum(c.plans for c in costs)) if costs else None

    def times(self, results: list[Result], control: bool) -> list[Observation]:
        by_case = []
        for result, runs in self._weighted(results):
            by_case.append(
                [o._replace(ms=o.ms * runs) for o in observations(result, result.samples, control)]
            )
        rounds = zip(*by_case, strict=False)
        return [of_round[0]._replace(ms=sum(o.ms for o in of_round)) for of_round in rounds]
