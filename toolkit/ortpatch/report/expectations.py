"""Whether the counts bear out `expect` and `max_plans`. A check with no count behind it never passes."""

from collections.abc import Iterator, Sequence

from ortpatch.formats.results import CASES, BuildRecord, Check, Expectation, Result


def checks(build: BuildRecord, results: Sequence[Result], baseline: Sequence[Result]) -> Iterator[Check]:
    """One for `expect`, if it is set, and then one for each limit on plans."""
    if build.expect:
        yield _of_queries(build, observe(results), observe(baseline))
    for workload, limit in build.max_plans.items():
        yield _of_plans(build, workload, limit, _changing(results, workload), _changing(baseline, workload))


def observe(results: Sequence[Result]) -> Expectation | None:
    """Regressed if convolutions' queries grow with shape changes. None if none was seen to be planned."""
    counted = [r for r in results if r.queries is not None and r.runs and r.pattern != CASES]
    # Queries that come with no plan are some other operator's, and no part of the regression.
    steady = {
        _setting(result): result.of_convolutions.queries / result.runs
        for result in counted
        if result.pattern == "fixed" and not result.of_convolutions.plans
    }
    growth = []
    for result in counted:
        if result.pattern == "fixed" or result.convolutions == 0:
            continue
        floor = steady.get(_setting(result), 0)
        grows = result.of_convolutions.queries / result.runs > floor
        if grows or result.of_convolutions.plans:
            growth.append(grows)
        else:  # It kept its plans, so only the warm-up met a new shape.
            warm = [sample.new_shape.of_convolutions for sample in result.samples if sample.new_shape]
            growth += [counts.queries > floor for counts in warm if counts.plans]
    if not growth:
        return None
    return "regressed" if any(growth) else "clean"


def _setting(result: Result) -> tuple[object, ...]:
    return result.workload, *sorted(result.options.items())


def _of_queries(build: BuildRecord, observed: Expectation | None, baseline: Expectation | None) -> Check:
    if not observed:
        return Check(
            name="expect",
            status="skipped",
            detail="`expect` was not tested, as no convolution was planned for a new shape; "
            "run a workload that has convolutions, with the pattern unique",
        )
    if observed != build.expect:
        return Check(
            name="expect", status="fail", detail=f"it was expected to be {build.expect}, and is {observed}"
        )
    if observed == "clean" and build.baseline and baseline == "clean":
        return Check(
            name="expect",
            status="fail",
            detail=f"its baseline {build.baseline} is clean too, so this proves nothing",
        )
    if observed == "clean" and build.baseline and not baseline:
        return _no_baseline("expect", build)
    return Check(name="expect", status="pass")


def _of_plans(
    build: BuildRecord, workload: str, limit: int, results: list[Result], baseline: list[Result]
) -> Check:
    most = _most_plans(results, limit)
    reference = _most_plans(baseline, limit)
    if most is None:
        return Check(
            name="max_plans",
            status="skipped",
            detail=f"max_plans for {workload} was not tested on a new shape; "
            "run that workload with changing shapes, or remove the limit",
        )
    if most > limit:
        why = f"it built {most} plans in one run of {workload}, and at most {limit} were expected"
        if any(result.attention_nodes for result in results):
            why += " (attention's count too)"
        return Check(name="max_plans", status="fail", detail=why)
    if build.baseline and reference is None:
        return _no_baseline("max_plans", build)
    if reference is not None and reference <= limit:
        why = f"its baseline {build.baseline} stays within {limit} plans too, so this proves nothing"
        return Check(name="max_plans", status="fail", detail=why)
    return Check(name="max_plans", status="pass")


def _most_plans(results: list[Result], limit: int) -> int | None:
    """A limit of 0 can only be about recurring shapes. Any other needs a run that planned a new one."""
    samples = [sample for result in results for sample in result.samples]
    counts = [n for sample in samples for n in sample.plans]
    if limit:
        counts = [n for n in counts if n] + [sample.new_shape.plans for sample in samples if sample.new_shape]
    return max(counts, default=None)


def _changing(results: Sequence[Result], workload: str) -> list[Result]:
    """A recording adds each model's name to that of its workload."""
    return [r for r in results if r.workload.partition(": ")[0] == workload and r.pattern != "fixed"]


def _no_baseline(name: str, build: BuildRecord) -> Check:
    return Check(
        name=name,
        status="unproved",
        detail=f"its baseline {build.baseline} gave no count, so this proves nothing",
    )
