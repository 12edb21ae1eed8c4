"""For a replayed recording: what is slow, and the best next step."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from ortpatch.formats.results import RECORDED, BuildRecord, Invocation, Result
from ortpatch.ort import query_cost
from ortpatch.report.statistics import MIN_ROUNDS, Observation, compare, geometric_mean_ms, observations
from ortpatch.report.wording import number, varying_options
from ortpatch.workloads.sessions import SEARCH, bars_tf32


@dataclass(frozen=True)
class _Choice:
    """One build with one set of options, over every model."""

    build: BuildRecord
    options: str
    results: list[Result]

    @property
    def name(self) -> str:
        return f"{self.build.name} with {self.options}" if self.options else self.build.name

    def totals(self, control: bool = False) -> list[Observation]:
        """For each round, the time of all runs of all models. Empty on the null device."""
        by_model = [observations(result, result.samples, control) for result in self.results]
        totals = []
        for of_round in zip(*by_model, strict=False):
            ms = sum(mean.ms * result.runs for mean, result in zip(of_round, self.results, strict=True))
            totals.append(of_round[0]._replace(ms=ms))
        return totals

    @property
    def ms(self) -> float:
        return geometric_mean_ms([*self.totals(), *self.totals(control=True)])

    @property
    def may_ignore_tf32(self) -> bool:
        return self.build.speed != "fastest" and any(
            bars_tf32(result.options) and result.options.get(SEARCH) == "HEURISTIC" for result in self.results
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
    """`results` are those of the builds that did not fail, in the builds' order."""
    choices = _choices(run, results)
    if not choices:
        return
    present = choices[0]
    caveats = list(_of_sessions(present))
    yield from caveats
    if all(result.pattern != RECORDED for result in present.results):
        steady = "No shape changed after start-up"
        if caveats:
            yield f"{steady}."
        else:
            yield f"{steady}, so planning does not slow these convolutions. No step is needed for them."
        return
    yield _what_is_slow(present)
    some_left_out = len({choice.build.name for choice in choices}) < len(run.builds)
    if present.may_ignore_tf32:
        yield "ORT's HEURISTIC search may ignore use_tf32=0. --fastest keeps to it."
    elif any(choice.may_ignore_tf32 for choice in choices):
        yield "The HEURISTIC search is not advised here, because it may ignore use_tf32=0."
        choices = [choice for choice in choices if not choice.may_ignore_tf32]
        some_left_out = True
    if present.totals():
        yield from _timed_step(present, choices, some_left_out)
    else:
        yield from _counted_step(present, choices)
    if not any(build.speed == "fastest" for build in run.builds):  # One that ran and failed is not advised.
        yield "The repair that usually gains most was not tried: ortpatch hotfix --install --fastest."
    if present.build.speed != "fastest" and not any(
        SEARCH in r.options or bars_tf32(r.options) for r in results
    ):
        yield (
            "If you cannot change the install, and do not rely on use_tf32=0, a provider option may help. "
            f"To measure it, add: --option {SEARCH}=EXHAUSTIVE,HEURISTIC"
        )


def _choices(run: Invocation, results: list[Result]) -> list[_Choice]:
    builds = {build.name: build for build in run.builds}
    varying = varying_options(results)
    grouped: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results:
        if result.convolutions != 0:  # `attention.advise` covers the models that have none.
            grouped[result.build, varying[id(result)]].append(result)
    return [_Choice(builds[build], options, group) for (build, options), group in grouped.items()]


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
    text = f"After start-up, changes of shape cost {present.name} {present.counts_in_words}"
    text += " for convolutions." if has_attention else "."
    models = [_Choice(present.build, "", [result]) for result in present.results]
    if not present.totals():
        if len(models) > 1:
            worst = max(models, key=lambda model: model.counts)
            text += f" Of those plans, {worst.results[0].workload} has {worst.counts[0]:,}."
        return text
    what = "convolutions and attention" if has_attention else "convolutions"
    text += f" The {what} of those runs take {number(present.ms)} ms"
    if len(models) > 1:
        worst = max(models, key=lambda model: model.ms)
        text += f", {number(worst.ms)} ms of it in {worst.results[0].workload}"
    return f"{text}."


def _timed_step(present: _Choice, choices: list[_Choice], some_left_out: bool) -> Iterator[str]:
    def is_faster(choice: _Choice, than: _Choice = present) -> bool:
        return compare(choice.totals(), than.totals(), than.totals(control=True)).outcome == "faster"

    def gain(choice: _Choice) -> str:
        return f"{number(choice.ms)} ms, which is {present.ms / choice.ms:.3g} times as fast"

    others = [choice for choice in choices if choice is not present]
    faster = [choice for choice in others if is_faster(choice)]
    rounds = len(present.totals())
    if faster:
        best = min(faster, key=lambda choice: choice.ms)
        exact = [c for c in faster if c.build.speed == "fast" and c.options == present.options]
        if exact and best.build.speed == "fastest" and not is_faster(best, than=exact[0]):
            best = exact[0]
        yield f"The best step is to {_step(present, best)}. They then take {gain(best)}."
        if exact and best.build.speed == "fastest":
            yield f"That rounds outputs differently. --fast keeps their bytes, and takes {gain(exact[0])}."
    elif others and rounds < MIN_ROUNDS:
        yield (
            f"Which is faster is unknown, as these times are from {rounds} round(s). "
            f"Measure again with --rounds {MIN_ROUNDS} or more."
        )
    else:
        # The tables may show a gain on one model, or in a build that failed, so say what this covers.
        nothing = "Nothing that can be advised" if some_left_out else "Nothing that was measured"
        scope = ", over all the models together" if len(present.results) > 1 else ""
        yield f"{nothing} is clearly faster than {present.name}{scope}."


def _counted_step(present: _Choice, choices: list[_Choice]) -> Iterator[str]:
    # `fastest` builds the plans that `fast` does, so counts cannot show that its rounding is worth it.
    best = min(choices, key=lambda c: (c.costly_counts, c is not present, c.build.speed == "fastest"))
    if best is not present:
        yield f"The best step is to {_step(present, best)}. They then cost {best.counts_in_words}."
    if best.build.speed == "fast":
        yield "--fastest rounds outputs differently, and gains much more on GPUs like the A100 and H100."
    elif best.build.speed == "fastest" and best is not present:
        yield "That rounds outputs differently. If they must keep their bytes, take --fast."
    yield "These are counts only: replay it on a GPU to measure the gain."


def _step(present: _Choice, best: _Choice) -> str:
    steps = []
    if best.build.ort_version != present.build.ort_version:
        steps.append(f"move to ORT {best.build.ort_version}")
    if best.build != present.build:
        provenance = best.build.provenance
        if provenance and provenance.route == "hotfix":
            flag = f" --{best.build.speed}" if best.build.speed else ""
            steps.append(f"run `ortpatch hotfix --install{flag}`")
        elif provenance or not steps:  # No official release of another version gives this build.
            steps = [f"install {best.build.file}"]
    if best.options != present.options:
        steps.append(f"set the provider option {best.options}")
    return ", and ".join(steps)
