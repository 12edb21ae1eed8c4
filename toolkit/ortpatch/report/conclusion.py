"""For a replayed recording: what is slow, and the best next step."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from ortpatch.formats.results import RECORDED, BuildRecord, Invocation, Result
from ortpatch.ort import query_cost
from ortpatch.report.statistics import MIN_ROUNDS, timings
from ortpatch.report.wording import number, varying_options
from ortpatch.workloads.sessions import SEARCH, bars_tf32

_WORTH_A_STEP = 1.1


@dataclass(frozen=True)
class _Choice:
    """One build with one set of options, over every model."""

    build: BuildRecord
    options: str
    results: list[Result]

    @property
    def name(self) -> str:
        return f"{self.build.name} with {self.options}" if self.options else self.build.name

    @property
    def totals_ms(self) -> list[float]:
        """Of each process. Empty on the null device."""
        by_model = ([sum(timing.run_ms) for timing in timings(result)] for result in self.results)
        return list(map(sum, zip(*by_model, strict=False)))

    @property
    def ms(self) -> float:
        return statistics.median(self.totals_ms)

    @property
    def may_ignore_tf32(self) -> bool:
        asked = (r.options for r in self.results)
        return self.build.speed != "fastest" and any(
            bars_tf32(o) and o.get(SEARCH) == "HEURISTIC" for o in asked
        )

    @property
    def counts(self) -> tuple[int, int]:
        parts = [result.of_convolutions for result in self.results]
        return sum(part.plans for part in parts), sum(part.queries for part in parts)

    @property
    def costly_counts(self) -> tuple[int, int]:
        plans, queries = self.counts
        return plans, 0 if query_cost.is_free(self.build.cuda_major) else queries

    @property
    def counts_in_words(self) -> str:
        return "{:,} cuDNN plans and {:,} device queries".format(*self.counts)


def conclude(run: Invocation, results: list[Result]) -> Iterator[str]:
    """`results` are those of the builds that held, in the builds' order."""
    builds, varying = {build.name: build for build in run.builds}, varying_options(results)
    grouped: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in (result for result in results if result.convolutions != 0):  # Attention has its own advice.
        grouped[result.build, varying[id(result)]].append(result)
    choices = [_Choice(builds[build], options, own) for (build, options), own in grouped.items()]
    if not choices:
        return
    present = choices[0]
    caveats = list(_of_sessions(present))
    yield from caveats
    if all(result.pattern != RECORDED for result in present.results):
        said = "No shape changed after start-up"
        yield (
            f"{said}."
            if caveats
            else f"{said}, so planning does not slow these convolutions. No step is needed for them."
        )
        return
    yield _what_is_slow(present)
    if present.may_ignore_tf32:
        yield "ORT's HEURISTIC search may ignore use_tf32=0. --fastest keeps to it."
    elif any(choice.may_ignore_tf32 for choice in choices):
        yield "The HEURISTIC search is not advised here, because it may ignore use_tf32=0."
        choices = [choice for choice in choices if not choice.may_ignore_tf32]
    yield from _timed_step(present, choices) if present.totals_ms else _counted_step(present, choices)
    if present.build.speed != "fastest" and not any(
        SEARCH in r.options or bars_tf32(r.options) for r in results
    ):
        yield (
            "If you cannot change the install, and do not rely on use_tf32=0, a provider option may help. "
            f"To measure it, add: --option {SEARCH}=EXHAUSTIVE,HEURISTIC"
        )


def _of_sessions(present: _Choice) -> Iterator[str]:
    for result in present.results:
        if len(result.sessions) > 1 and result.startup:
            yield (
                f"{result.workload} was loaded in {len(result.sessions):,} sessions. Each plans anew, so "
                f"their start-ups cost {result.startup.plans:,} cuDNN plans. If your program makes a session "
                "for each request, make one and keep it."
            )
    if all(set(result.sessions) == {1} for result in present.results):
        yield (
            "No session ran twice, so the recording cannot show what a change of shape costs. The one "
            "measured run is a repeat. Record several different inputs on one session."
        )


def _what_is_slow(present: _Choice) -> str:
    has_attention = any(result.attention_nodes for result in present.results)
    said = f"After start-up, changes of shape cost {present.name} {present.counts_in_words}"
    said += " for convolutions." if has_attention else "."
    parts = [_Choice(present.build, "", [result]) for result in present.results]
    if not present.totals_ms:
        worst = max(parts, key=lambda part: part.counts)
        share = f" Of those plans, {worst.results[0].workload} has {worst.counts[0]:,}."
        return said + share * (len(parts) > 1)
    worst = max(parts, key=lambda part: part.ms)
    share = f", {number(worst.ms)} ms of it in {worst.results[0].workload}" * (len(parts) > 1)
    what = "convolutions and attention" if has_attention else "convolutions"
    return f"{said} The {what} of those runs take {number(present.ms)} ms{share}."


def _timed_step(present: _Choice, choices: list[_Choice]) -> Iterator[str]:
    def gain(choice: _Choice) -> str:
        return f"{number(choice.ms)} ms, which is {present.ms / max(choice.ms, 1e-9):.3g} times as fast"

    # Every one of its processes must beat every one of the first build's.
    better = [
        c for c in choices if max(c.totals_ms, default=math.inf) * _WORTH_A_STEP < min(present.totals_ms)
    ]
    if not better:
        yield f"Nothing that was measured is clearly faster. {_untried(choices)}".strip()
        return
    best = min(better, key=lambda choice: choice.ms)
    yield f"The best step is to {_step(present, best)}. They then take {gain(best)}."
    exact = [c for c in better if c.build.speed == "fast" and c.options == present.options]
    if exact and best.build.speed == "fastest":
        yield f"That rounds outputs differently. --fast keeps their bytes, and takes {gain(exact[0])}."
    if len(best.totals_ms) < MIN_ROUNDS:
        yield f"These times are from {len(best.totals_ms)} round(s). Use {MIN_ROUNDS} or more to be sure."
    yield from filter(None, [_untried(choices)])


def _counted_step(present: _Choice, choices: list[_Choice]) -> Iterator[str]:
    # `fastest` builds the plans that `fast` does, and finds each more quickly.
    best = min(choices, key=lambda choice: (choice.costly_counts, choice.build.speed != "fastest"))
    if best is not present:
        yield f"The best step is to {_step(present, best)}. They then cost {best.counts_in_words}."
    if best.build.speed == "fastest":
        yield "--fastest also finds each plan more quickly. If outputs must keep their bytes, take --fast."
    yield f"{_untried(choices)} These are counts only: replay it on a GPU to measure the gain.".strip()


def _untried(choices: list[_Choice]) -> str:
    if any(choice.build.speed == "fastest" for choice in choices):
        return ""
    return "The repair that usually gains most was not tried: ortpatch hotfix --install --fastest."


def _step(present: _Choice, best: _Choice) -> str:
    ours, theirs = present.build, best.build
    steps = [f"move to ORT {theirs.ort_version}"] * (theirs.ort_version != ours.ort_version)
    made = theirs.provenance
    if theirs != ours and made and made.route == "hotfix":
        steps.append(f"run `ortpatch hotfix --install{f' --{theirs.speed}' if theirs.speed else ''}`")
    elif theirs != ours and (made or not steps):
        steps = [f"install {theirs.file}"]
    steps += [f"set the provider option {best.options}"] * (best.options != present.options)
    return ", and ".join(steps)
