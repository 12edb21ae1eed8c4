"""The HTML report's charts: the builds side by side, on one scale."""

from collections.abc import Callable
from dataclasses import dataclass

from ortpatch.report.overview import Overview, Row
from ortpatch.report.wording import number
from ortpatch.workloads.sessions import SEARCH

_COLOURS = 8


@dataclass(frozen=True)
class Bar:
    label: str
    colour: int
    value: str
    percent: float  # Of the longest bar.


@dataclass(frozen=True)
class Chart:
    title: str
    groups: dict[str, list[Bar]]  # By set of options.


def charts(overview: Overview) -> list[Chart]:
    """One that would be all zeros is left out."""
    rows = overview.rows
    if any(row.convolutions for row in rows):
        counts = [
            _chart("Plans", rows, lambda row: row.convolutions.plans if row.convolutions else None),
            _chart("Queries", rows, lambda row: row.convolutions.queries if row.convolutions else None),
        ]
    else:
        counts = [
            _chart("Attention plans", rows, lambda row: row.attention.plans if row.attention else None),
            _chart("Attention queries", rows, lambda row: row.attention.queries if row.attention else None),
        ]
    time = _chart("Time (ms)", rows, lambda row: row.ms if row.times else None)
    return [chart for chart in (*counts, time) if chart]


def _chart(title: str, rows: list[Row], value_of: Callable[[Row], float | None]) -> Chart | None:
    longest = max((value_of(row) or 0 for row in rows), default=0)
    if not longest:
        return None
    labels = list(dict.fromkeys(row.label for row in rows))
    groups: dict[str, list[Bar]] = {}
    for row in rows:
        value = value_of(row)
        if value is not None:
            bar = Bar(row.label, labels.index(row.label) % _COLOURS, number(value), 100 * value / longest)
            groups.setdefault(_heading(row.options), []).append(bar)
    return Chart(title, groups)


def _heading(options: str) -> str:
    return f"{options} (ORT's default)" if options == f"{SEARCH}=EXHAUSTIVE" else options
