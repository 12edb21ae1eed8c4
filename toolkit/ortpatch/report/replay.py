"""For a replayed recording: what is slow, and the best next step."""

from collections.abc import Iterator

from ortpatch.formats.results import RECORDED, Invocation
from ortpatch.ort import query_cost
from ortpatch.report.overview import Cost, Overview, Row
from ortpatch.report.statistics import MIN_ROUNDS
from ortpatch.report.wording import install_command, number
from ortpatch.workloads.sessions import SEARCH, bars_tf32


def conclude(run: Invocation, overview: Overview) -> Iterator[str]:
    """The first build that did not fail is what the user has."""
    choices = _choices(overview)
    if not choices:
        return
    present = choices[0]
    if not _shapes_change(present):
        if next(_of_sessions(present), None):
            yield "No shape changed after start-up."
        else:
            yield "No shape changed after start-up, so these convolutions need no repair."
        return
    yield _what_is_slow(present)
    advisable = [row for row in choices if _may_ignore_tf32(present) or not _may_ignore_tf32(row)]
    some_left_out = len(advisable) < len(choices) or not all(row.is_sound for row in overview.rows)
    if present.times:
        yield from _timed_step(present, advisable, some_left_out)
    else:
        yield from _counted_step(present, advisable)
    if not any(build.speed == "fastest" for build in run.builds):  # One that ran and failed is not advised.
        yield f"The repair that usually gains most, {install_command('fastest')}, was not tried."


def warnings(overview: Overview) -> Iterator[str]:
    choices = _choices(overview)
    if not choices:
        return
    present = choices[0]
    yield from _of_sessions(present)
    if not _shapes_change(present):
        return
    if _may_ignore_tf32(present):
        yield "ORT's HEURISTIC search may ignore use_tf32=0. --fastest keeps to it."
    elif any(map(_may_ignore_tf32, choices)):
        yield "The HEURISTIC search is not advised with use_tf32=0, because it may ignore that."


def details(overview: Overview) -> Iterator[str]:
    choices = _choices(overview)
    if not choices or not _shapes_change(choices[0]) or choices[0].build.speed == "fastest":
        return
    if not any(SEARCH in r.options or bars_tf32(r.options) for row in choices for r in row.results):
        yield (
            "If you cannot change the install, and do not rely on use_tf32=0, a provider option may help. "
            f"To measure it, add: --option {SEARCH}=EXHAUSTIVE,HEURISTIC"
        )


def _choices(overview: Overview) -> list[Row]:
    """`attention.advise` covers the models that have no convolutions."""
    return [row for row in overview.sound_rows if row.convolutions]


def _shapes_change(row: Row) -> bool:
    return any(result.pattern == RECORDED and result.convolutions != 0 for result in row.results)


def _may_ignore_tf32(row: Row) -> bool:
    return row.build.speed != "fastest" and any(
        bars_tf32(result.options) and result.options.get(SEARCH) == "HEURISTIC" for result in row.results
    )


def _costly(row: Row) -> Cost:
    """Its counts, without queries that cost nothing."""
    cost = row.convolutions or Cost(0, 0)
    return cost._replace(queries=0) if query_cost.is_free(row.build.cuda_major) else cost


def _counts_in_words(row: Row) -> str:
    cost = _costly(row)
    queries = f" and {number(cost.queries)} device queries" if cost.queries else ""
    return f"{number(cost.plans)} plans{queries}"


def _of_sessions(present: Row) -> Iterator[str]:
    results = [result for result in present.results if result.convolutions != 0]
    for result in results:
        if len(result.sessions) > 1 and result.startup:
            yield (
                f"{result.workload} was loaded in {len(result.sessions):,} sessions. Each plans anew, so "
                f"their start-ups cost {result.startup.plans:,} cuDNN plans. If your program makes a session "
                "for each request, make one and keep it."
            )
    if all(set(result.sessions) == {1} for result in results):
        yield (
            "No session ran twice, so the recording cannot show what a change of shape costs. The one "
            "measured run is a repeat. Record several different inputs on one session."
        )


def _what_is_slow(present: Row) -> str:
    text = f"In {present.name}, your changes of shape cost {_counts_in_words(present)}"
    plans = {result.workload: result.of_convolutions.plans for result in present.results}
    worst = max(plans, key=lambda workload: plans[workload])
    if len(plans) > 1 and 2 * plans[worst] > sum(plans.values()):
        text += f", mostly in {worst}"
    return f"{text}, and the runs take {number(present.ms)} ms." if present.times else f"{text}."


def _timed_step(present: Row, choices: list[Row], some_left_out: bool) -> Iterator[str]:
    others = [row for row in choices if row is not present and row.times]
    faster = [row for row in others if row.is_faster_than(present)]
    if faster:
        best = min(faster, key=lambda row: row.ms)
        exact = [row for row in faster if row.build.speed == "fast" and row.options == present.options]
        if exact and best.build.speed == "fastest" and not best.is_faster_than(exact[0]):
            best = exact[0]
        yield f"The best step is to {_step(present, best)}, which cuts that to {number(best.ms)} ms."
        if exact and best.build.speed == "fastest":
            ms = number(exact[0].ms)
            yield f"That rounds outputs differently, while --fast keeps every byte and takes {ms} ms."
    elif others and len(present.times) < MIN_ROUNDS:
        yield "Which build is faster is unknown."
    else:
        # The tables may show a gain on one model, or in a build that failed, so say what this covers.
        nothing = "Nothing that can be advised" if some_left_out else "Nothing that was measured"
        scope = ", over all the models together" if len({r.workload for r in present.results}) > 1 else ""
        yield f"{nothing} is clearly faster than {present.name}{scope}."


def _counted_step(present: Row, choices: list[Row]) -> Iterator[str]:
    # `fastest` builds the plans that `fast` does, so counts cannot show that its rounding is worth it.
    best = min(
        choices,
        key=lambda r: (_costly(r).plans, _costly(r).queries, r is not present, r.build.speed == "fastest"),
    )
    if best is present:
        yield "Counts alone show no better build, so replay this on a GPU, where a repair also plans faster."
        return
    if _costly(best).plans == _costly(present).plans and not _costly(best).queries:
        yield f"The best step is to {_step(present, best)}, which removes the queries."
    else:
        yield f"The best step is to {_step(present, best)}, which leaves {_counts_in_words(best)}."
    if best.build.speed == "fast":
        yield "--fastest rounds differently but may gain much more, so replay this on your GPU to choose."
    elif best.build.speed == "fastest":
        yield "That rounds outputs differently, so take --fast if they must keep every byte."


def _step(present: Row, best: Row) -> str:
    steps = []
    if best.build.ort_version != present.build.ort_version:
        steps.append(f"move to ORT {best.build.ort_version}")
    if best.build != present.build:
        provenance = best.build.provenance
        if provenance and provenance.route == "hotfix":
            steps.append(f"run {install_command(best.build.speed or 'queries')}")
        elif provenance or not steps:  # No official release of another version gives this build.
            steps = [f"install {best.build.file}"]
    if best.options != present.options:
        steps.append(f"set the provider option {best.options}")
    return " and ".join(steps)
