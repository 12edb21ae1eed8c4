"""What the times of one invocation mean, in words."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator

from ortpatch.formats.results import Result
from ortpatch.report.comparisons import Comparison
from ortpatch.report.statistics import timings
from ortpatch.report.wording import number, workload_labels

CASES_PER_FALSE_ALARM = 20  # A 95% interval misses the truth in one comparison of 20.


def findings(comparisons: list[Comparison], timed: list[Result]) -> Iterator[str]:
    """Says in words whether the time changed on this host."""
    yield from _query_cost(timed)
    pairs: dict[tuple[str, str], list[Comparison]] = defaultdict(list)
    for comparison in comparisons:
        pairs[comparison.build, comparison.baseline].append(comparison)
    for (build, baseline), of_pair in pairs.items():
        with_times = [comparison for comparison in of_pair if comparison.time]
        if with_times:
            yield f"{build} against {baseline}: {_time_in_words(with_times)}."


def _query_cost(timed: list[Result]) -> Iterator[str]:
    shares: dict[str, float] = defaultdict(float)
    costs_us = []
    for result in timed:
        query_ms = sum(timing.query_ms for timing in timings(result))
        run_ms = sum(sum(timing.run_ms) for timing in timings(result))
        shares[result.build] = max(shares[result.build], query_ms / (run_ms or 1))
        queries = sum(sum(sample.queries) for sample in result.samples)
        if queries:
            costs_us.append(query_ms * 1e3 / queries)
    if costs_us:
        worst = max(shares, key=lambda build: shares[build])
        yield (
            f"One query costs {number(statistics.median(costs_us))} \u00b5s on this host. "
            f"Queries took at most {number(100 * shares[worst])}% of the run time ({worst})."
        )


def _time_in_words(group: list[Comparison]) -> str:
    labels = workload_labels(group)
    changes = []
    others = Counter[str]()
    for comparison in group:
        time = comparison.time
        if time and time.ratio and time.outcome in ("faster", "slower"):
            factor = max(time.ratio.value, 1 / time.ratio.value)
            changes.append(
                f"{factor:.3g}\u00d7 {time.outcome} on {labels[id(comparison)]}, {comparison.pattern}"
            )
        elif time:
            others[f"inconclusive, as {time.reason}" if time.reason else "the same within 10%"] += 1
    rest = [f"{count} of {len(group)} cases {words}" for words, count in others.items()]
    if changes:
        lead = "the time changed"
        if len(changes) * CASES_PER_FALSE_ALARM <= len(group):
            lead = f"{len(changes)} of {len(group)} cases differ, as so few may by chance; measure them again"
        return f"{lead}: {'; '.join([*changes, *rest])}"
    has_interval = any(c.time and c.time.ratio and c.time.ratio.low is not None for c in group)
    lead = "no change in time was shown" if has_interval else "there is no verdict on the time"
    return f"{lead} ({'; '.join(rest)})"
