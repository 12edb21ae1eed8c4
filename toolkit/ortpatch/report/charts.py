"""The geometry of the HTML report's charts."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ortpatch.formats.results import Result
from ortpatch.report.statistics import median_ms, timings
from ortpatch.report.summary import Section
from ortpatch.report.wording import build_label, number, workload_labels

COLOURS = 8


@dataclass(frozen=True)
class Series:
    label: str
    colour: int
    value: str
    percent: float
    points: str  # In a box of 100 by 100, with y downward.


@dataclass(frozen=True)
class Chart:
    title: str
    by_build: str
    by_run: str
    top: str
    runs: int
    series: list[Series]


def charts(section: Section) -> list[Chart]:
    labels = workload_labels(section.results)
    colours = {name: n % COLOURS for n, name in enumerate(dict.fromkeys(map(build_label, section.results)))}
    cases: dict[str, list[Result]] = defaultdict(list)
    for result in section.results:
        if result.status == "ok" and result.samples:
            cases[f"{labels[id(result)]}, {result.pattern}"].append(result)
    figures = []
    for title, results in reversed(cases.items()):  # Unique shapes first: that is where builds differ.
        counted = [(r, r.queries, r.samples[0].queries) for r in results if r.queries is not None]
        if counted:
            figures.append(_chart(title, "Queries by build", "Queries in each run", counted, colours))
        timed = [(r, median_ms(r), _median_by_run(r)) for r in results if timings(r)]
        if timed:
            figures.append(_chart(title, "Median ms by build", "ms in each run", timed, colours))
    return figures


def _median_by_run(result: Result) -> list[float]:
    return [
        statistics.median(times)
        for times in zip(*(timing.run_ms for timing in timings(result)), strict=False)
    ]


def _chart(
    title: str,
    by_build: str,
    by_run: str,
    data: Sequence[tuple[Result, float, Sequence[float]]],
    colours: dict[str, int],
) -> Chart:
    widest = max(total for _, total, _ in data) or 1
    top = max((value for _, _, values in data for value in values), default=0) or 1
    series = []
    for result, total, values in data:
        ends = values if len(values) > 1 else [*values, *values]  # A line needs two points.
        points = (
            f"{100 * run / (len(ends) - 1):.1f},{100 - 100 * value / top:.1f}"
            for run, value in enumerate(ends)
        )
        label = build_label(result)
        series.append(
            Series(label, colours[label], number(total), round(100 * total / widest, 1), " ".join(points))
        )
    return Chart(title, by_build, by_run, number(top), data[0][0].runs, series)
