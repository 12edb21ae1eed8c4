"""What a reader must not miss, though a summed table cannot show it."""

from collections.abc import Iterator, Sequence

from ortpatch.formats.results import Result
from ortpatch.report.comparisons import Comparison
from ortpatch.report.wording import cases_in_words, listed, workload_labels
from ortpatch.workloads.sessions import ATTENTION_VARIABLE, SEARCH


def of_settings(attention_setting: str, results: Sequence[Result]) -> Iterator[str]:
    if attention_setting and any(result.attention_nodes for result in results):
        yield f"Every build ran with {ATTENTION_VARIABLE}={attention_setting} in its environment."
    workloads = dict.fromkeys(r.workload for r in results if r.options.get(SEARCH) == "DEFAULT")
    if workloads:
        yield (
            f"{listed(workloads)} ran with {SEARCH}=DEFAULT. That is not ORT's default. It takes cuDNN's "
            "slow fallback engines, and no repair changes that. Remove that option."
        )


def of_measurements(results: Sequence[Result]) -> Iterator[str]:
    ran = {result.build for result in results if result.status == "ok"}
    for result in results:
        if result.status != "ok" and result.build in ran:
            yield f"{result.build} could not be measured on {result.workload}."
        skipped = [case for sample in result.samples[:1] for case in sample.cases if case.status == "skipped"]
        if skipped:
            yield f"{result.build}: {result.workload} has cases that did not run: {cases_in_words(skipped)}."
        if result.status == "ok" and result.message:
            yield f"{result.build}: {result.message}"
        if result.source == "trace":
            yield (
                f"What {result.workload} runs depends on values, so its shapes were found on the CPU, "
                "and replayed."
            )


def of_fused_convolutions(results: Sequence[Result]) -> Iterator[str]:
    searching = [result for result in results if result.searches]
    for workload in dict.fromkeys(result.workload for result in searching):
        worst = max((r for r in searching if r.workload == workload), key=lambda r: r.searches or 0)
        yield (
            f"In {worst.build}, the FusedConv nodes of {workload} search on each new shape: they timed "
            f"cuDNN's algorithms {worst.searches:,} times in {worst.runs:,} runs. No repair or patch covers "
            f"that. The provider option {SEARCH}=HEURISTIC cures it, and may round outputs differently. "
            "If you rely on use_tf32=0, which that search may ignore, export the model again without "
            "ORT's optimiser instead."
        )


def of_uncompared_outputs(comparisons: Sequence[Comparison]) -> Iterator[str]:
    labels = workload_labels(comparisons)
    for c in comparisons:
        if c.outputs == "not comparable":
            where = labels[id(c)]
            yield f"{c.build}: not all of its outputs on {where} could be compared with {c.baseline}'s."


def of_slower_cases(comparisons: Sequence[Comparison], shown: set[tuple[str, str]]) -> Iterator[str]:
    """`shown` are the builds and patterns that the table calls slower already."""
    labels = workload_labels(comparisons)
    slower: dict[tuple[str, str], list[str]] = {}
    for c in comparisons:
        if c.time and c.time.ratio and c.time.outcome == "slower" and (c.build, c.pattern) not in shown:
            case = f"{labels[id(c)]}, {c.pattern} ({c.time.ratio.value:.3g}\u00d7)"
            slower.setdefault((c.build, c.baseline), []).append(case)
    for (build, baseline), cases in slower.items():
        yield f"{build} is slower than {baseline} on {'; '.join(cases)}."
