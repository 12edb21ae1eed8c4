"""What the times of one invocation mean, in words."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator

from ortpatch.formats.results import Result
from ortpatch.report.comparisons import Comparison
from ortpatch.report.statistics import timings
from ortpatch.report.wording import number, workload_labels

CASES_PER_FALSE_ALARM = 20  # What a 95% interval allows.


def findings(comparisons: list[Comparison], timed: list[Result]) -> Iterator[str]:
    """Says in words whether the time changed on this host."""
    shares: dict[str, float] = defaultdict(float)
    costs = []
    for result in timed:
        samples = timings(result)
        spent, asked = sum(t.query_ms for t in samples), sum(sum(s.queries) for s in result.samples)
        shares[result.build] = max(shares[result.build], spent / (sum(sum(t.run_ms) for t in samples) or 1))
        costs += [spent * 1e3 / asked] if asked else []
    if costs:
        worst = max(shares, key=lambda build: shares[build])
        yield (
            f"One query costs {number(statistics.median(costs))} \u00b5s on this host. "
            f"Queries took at most {number(100 * shares[worst])}% of the run time ({worst})."
        )
    pairs: dict[tuple[str, str], list[Comparison]] = defaultdict(list)
    for comparison in comparisons:
        pairs[comparison.build, comparison.baseline] += [comparison] if comparison.time else []
    for (build, baseline), group in pairs.items():
        if group:
            yield f"{build} against {baseline}: {_time_in_words(group)}."


def _time_in_words(group: list[Comparison]) -> str:
    changes, others, labels = [], Counter[str](), workload_labels(group)
    for comparison in group:
        time = comparison.time
        if time and time.ratio and time.outcome in ("faster", "slower"):
            factor = max(time.ratio.value, 1 / time.ratio.value)
            changes.append(
                f"{factor:.3g}\u00d7 {time.outcome} on {labels[id(comparison)]}, {comparison.pattern}"
            )
        elif time:
            others[f"inconclusive, as {time.reason}" if time.reason else "the same within 10%"] += 1
    rest = "; ".join(f"{count} of {len(group)} cases {words}" for words, count in others.items())
    if changes:
        lead = "the time changed"
        if len(changes) * CASES_PER_FALSE_ALARM <= len(group):
            lead = f"{len(changes)} of {len(group)} cases differ, as so few may by chance; measure them again"
        return "; ".join(filter(None, [f"{lead}: " + "; ".join(changes), rest]))
    if not any(comparison.time and comparison.time.control for comparison in group):
        return f"there is no verdict on the time ({rest})"
    return f"no change in time was shown ({rest})"
