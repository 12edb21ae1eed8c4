"""What a new shape costs: which pin brought each cost, what removes it, and what is left."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from ortpatch.formats.levels import LEVELS, hotfix_name
from ortpatch.formats.results import BuildRecord, Counts, Invocation, Result
from ortpatch.ort import query_cost
from ortpatch.report import attention, expectations
from ortpatch.report.wording import CaseKey, case_key, listed
from ortpatch.workloads.sessions import ATTENTION_VARIABLE, SEARCH

_Results = Sequence[Result]


class _Measured(NamedTuple):
    """One cost of one build."""

    build: BuildRecord
    amount: int
    plans: int  # Those of the same operator.

    @property
    def patches(self) -> frozenset[str]:
        if not self.build.provenance:
            return frozenset()
        return frozenset(patch.name for patch in self.build.provenance.patches if patch.status == "applies")

    @property
    def pinned(self) -> str:
        pin = self.build.cudnn_frontend
        return f"{self.build.name} (frontend {pin})" if pin else self.build.name


def explain(run: Invocation, results: _Results) -> Iterator[str]:
    """`results` are those of the builds that did not fail. Counts are sums over the runs of new shapes."""
    new = [result for result in results if result.pattern == "unique"]
    convolving = {case_key(result) for result in new if result.of_convolutions.plans}
    attending = {case_key(r) for r in new if r.attention and (r.attention_nodes or r.attention.plans)}
    attending -= {case_key(result) for result in new if attention.met_no_new_length(result)}
    convolutions = _totals(run, results, convolving, lambda result: result.of_convolutions)
    attentions = _totals(run, results, attending, lambda result: result.attention)
    # Some other operator may query in every run, and that is no cost of a new shape.
    clean = {b.name for b in run.builds if expectations.observe(_of(b, results)) == "clean"}
    by_cost = {
        "queries in convolutions": [
            _Measured(b, 0 if b.name in clean else c.queries, c.plans) for b, c in convolutions
        ],
        "queries in attention": [_Measured(b, c.queries, c.plans) for b, c in attentions],
        "plans for attention": [_Measured(b, c.plans, c.plans) for b, c in attentions],
        "plans for convolutions": [_Measured(b, c.plans, c.plans) for b, c in convolutions],
    }
    costs = {cost: builds for cost, builds in by_cost.items() if builds}
    if run.attention_setting and any(result.attention_nodes for result in results):
        yield f"Every build ran with {ATTENTION_VARIABLE}={run.attention_setting} in its environment."
    for cost, builds in costs.items():
        yield " ".join(_explain_cost(cost, builds))
    yield from _fewest_left(run, costs)


def _fewest_left(run: Invocation, costs: dict[str, list[_Measured]]) -> Iterator[str]:
    left: dict[str, dict[str, int]] = {build.name: {} for build in run.builds}
    for cost, builds in costs.items():
        for measured in builds:
            left[measured.build.name][cost] = measured.amount
    # A build that was not measured for every cost would look better than it is.
    complete = [name for name, counts in left.items() if len(counts) == len(costs)]
    if not costs or len(complete) < 2:
        return
    best = min(complete, key=lambda name: _rank(left[name]))
    rest = listed(f"{count:,} {cost}" for cost, count in left[best].items() if count)
    if rest:
        yield f"The fewest are left in {best}, which still has {rest}."
    else:
        yield f"{best} has none of these costs."


def of_a_query(run: Invocation, results: _Results) -> Iterator[str]:
    """A query costs time with CUDA 12 and next to none with CUDA 13, so a count alone would mislead."""
    querying = {result.build for result in results if result.queries}
    if querying:
        yield query_cost.in_words(*(build.cuda_major for build in run.builds if build.name in querying))


def of_fused_convolutions(results: _Results) -> Iterator[str]:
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


def of_the_fallback_search(results: _Results) -> Iterator[str]:
    workloads = dict.fromkeys(r.workload for r in results if r.options.get(SEARCH) == "DEFAULT")
    if workloads:
        yield (
            f"{listed(workloads)} ran with {SEARCH}=DEFAULT. That is not ORT's default, but cuDNN's slow "
            "fallback engines, which no repair leaves. Remove that option."
        )


def _rank(counts: dict[str, int]) -> tuple[int, int]:
    return sum(n for cost, n in counts.items() if cost.startswith("queries")), sum(counts.values())


def _of(build: BuildRecord, results: _Results) -> list[Result]:
    return [result for result in results if result.build == build.name]


def _totals(
    run: Invocation, results: _Results, cases: set[CaseKey], part: Callable[[Result], Counts | None]
) -> list[tuple[BuildRecord, Counts]]:
    """For each build that was counted in all of these cases."""
    totals = []
    for build in run.builds:
        parts = [part(result) for result in _of(build, results) if case_key(result) in cases]
        counts = [count for count in parts if count]
        if cases and len(counts) == len(cases):
            total = Counts(queries=sum(c.queries for c in counts), plans=sum(c.plans for c in counts))
            totals.append((build, total))
    return totals


def _explain_cost(cost: str, builds: list[_Measured]) -> Iterator[str]:
    """Where the cost first appears, what removes it, and where it remains."""
    paying = [measured for measured in builds if measured.amount]
    if not paying:
        yield f"New shapes cost no {cost} in {listed(m.pinned for m in builds)}."
        return
    first = min(paying, key=lambda m: (len(m.patches), _order(m.build.ort_version), -m.amount))
    free = [m for m in builds if not m.amount and m.patches <= first.patches]
    older = [m for m in free if _is_older(m.build.cudnn_frontend, first.build.cudnn_frontend)]
    if older:
        last = max(older, key=lambda m: _order(m.build.cudnn_frontend))
        yield _beginning(cost, last, first)
    else:
        yield f"New shapes cost {first.amount:,} {cost} in {first.pinned}."
    others = [m.pinned for m in free if m not in older]
    if others:
        yield f"There are none in {listed(others)}."
    # ORT's key for attention's plans holds uninitialised bytes, so those counts differ between builds by
    # chance. A patch gets the credit for them only if it removes them all.
    in_part = "attention" not in cost
    remaining = []
    for measured in builds:
        cure = _cure(measured, builds, in_part)
        if cure:
            yield cure
        elif measured.amount and measured is not first:
            remaining.append(f"{measured.build.name} ({measured.amount:,})")
    if remaining:
        yield f"They remain in {listed(remaining)}."


def _beginning(cost: str, before: _Measured, after: _Measured) -> str:
    if not before.plans:  # Then the counts show a change in ORT, and nothing of the older frontend.
        return (
            f"The {cost} appear with {after.pinned}, which hands this work to cuDNN: new shapes cost "
            f"{after.amount:,} there, and none in {before.pinned}, which does not."
        )
    return (
        f"The {cost} appear as the pin moves from cuDNN frontend {before.build.cudnn_frontend} to "
        f"{after.build.cudnn_frontend}: new shapes cost none in {before.build.name}, and "
        f"{after.amount:,} in {after.build.name}."
    )


def _cure(after: _Measured, builds: list[_Measured], in_part: bool) -> str | None:
    """A patch gets the credit only against a build that is the same but for it, and the nearest such."""
    lesser = [
        m
        for m in builds
        if m.patches < after.patches
        and m.build.ort_version == after.build.ort_version
        and m.build.cudnn_frontend == after.build.cudnn_frontend
    ]
    before = max(lesser, key=lambda m: len(m.patches), default=None)
    if not before or after.amount >= before.amount or (after.amount and not in_part):
        return None
    effect = f"cut to {after.amount:,}" if after.amount else "removed"
    return f"In {after.build.name} they are {effect} by {listed(_named(after.patches - before.patches))}."


def _named(patches: Iterable[str]) -> Iterator[str]:
    for name in sorted(patches):
        is_repair = name in map(hotfix_name, LEVELS)
        yield f"`ortpatch {name.replace('-', ' --')}`" if is_repair else f"the patch {name}"


def _order(version: str | None) -> Version:
    with suppress(InvalidVersion):
        return Version(Version(version or "").base_version)
    return Version("0")


def _is_older(version: str | None, other: str | None) -> bool:
    return Version("0") < _order(version) < _order(other)
