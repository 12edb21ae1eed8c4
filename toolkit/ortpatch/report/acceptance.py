"""The one verdict of `doctor --accept`. A repair is not failed for what stock gets wrong too."""

from collections.abc import Iterator, Sequence
from typing import Literal

from ortpatch.formats.results import CASES, Check, Invocation, Result
from ortpatch.report.comparisons import Comparison
from ortpatch.report.statistics import median_ms
from ortpatch.report.wording import case_key, listed, number
from ortpatch.report.yardstick import FAR_OFF
from ortpatch.support.records import Record

STOCK, REPAIRED = "stock", "repaired"
_NAMES = {"conformance": "The conformance cases", "precision": "Precision under use_tf32=0"}


class Acceptance(Record):
    verdict: Literal["accepted", "rejected", "unproved"]
    checks: list[Check]

    @property
    def exit_status(self) -> int:
        return {"accepted": 0, "rejected": 1, "unproved": 3}[self.verdict]

    def in_words(self) -> str:
        def named(status: str) -> str:
            return listed(c.name[0].lower() + c.name[1:] for c in self.checks if c.status == status)

        if self.verdict == "rejected":
            return f"Rejected. What failed: {named('fail')}."
        if self.verdict == "unproved":
            return f"Unproved. Nothing failed. What is left unproved: {named('unproved')}."
        passed = sum(check.status == "pass" for check in self.checks)
        if passed == len(self.checks):
            return f"Accepted. On this GPU and this cuDNN, it passed all {passed} checks."
        return (
            f"Accepted. On this GPU and this cuDNN, it passed {passed} checks. "
            f"They cover what could not be judged: {named('skipped')}."
        )


def of_convolutions(workload: str) -> str:
    """The name of the check of a model's convolutions."""
    return f"The convolutions of {workload}"


def judge(run: Invocation, results: Sequence[Result], comparisons: Sequence[Comparison]) -> Acceptance:
    checks = [*run.checks, *_measured(run, results, comparisons)]
    statuses = {check.status for check in checks}
    if "fail" in statuses:
        return Acceptance(verdict="rejected", checks=checks)
    return Acceptance(verdict="unproved" if "unproved" in statuses else "accepted", checks=checks)


def lacks(run: Invocation, results: Sequence[Result]) -> Iterator[str]:
    """What `judge` needs of a stored run, and a damaged file has lost."""
    if not all(check.name for check in run.checks):
        yield "a check has no name"
    of_stock = {case_key(result) for result in results if result.build == STOCK}
    for result in results:
        if result.build == REPAIRED and case_key(result) not in of_stock:
            yield f"it has no result of {STOCK} for {result.workload}"
        if result.pattern == CASES and result.workload not in _NAMES:
            yield f"{result.workload} is no workload of conformance cases"
        if result.status == "ok" and (not result.samples or result.plans is None):
            yield f"it has no measurements of {result.workload}"


def _measured(
    run: Invocation, results: Sequence[Result], comparisons: Sequence[Comparison]
) -> Iterator[Check]:
    of_stock = {case_key(result): result for result in results if result.build == STOCK}
    passed = {check.name for check in run.checks if check.status == "pass"}
    for repaired in results:
        if repaired.build != REPAIRED:
            continue
        stock = of_stock[case_key(repaired)]
        key = (repaired.workload, repaired.pattern, repaired.options)
        compared = next((c for c in comparisons if (c.workload, c.pattern, c.options) == key), None)
        if stock.status != "ok":
            status, detail = "unproved", f"Stock could not run it. {stock.message}"
        elif repaired.status != "ok":
            status, detail = "fail", repaired.message
        elif repaired.pattern == CASES:
            status, detail = _of_cases(repaired, stock, compared)
        else:
            status, detail = _of_model(repaired, stock, compared)
            # One way of checking a model is enough, and nothing else is.
            if status == "skipped" and of_convolutions(repaired.workload) not in passed:
                status = "unproved"
        name = (
            _NAMES[repaired.workload] if repaired.pattern == CASES else f"The outputs of {repaired.workload}"
        )
        yield Check(name=name, status=status, detail=detail)


def _of_cases(repaired: Result, stock: Result, compared: Comparison | None) -> tuple[str, str]:
    """The status and the detail of a workload of conformance cases."""
    cases = repaired.samples[0].cases
    excused = {case.name for sample in stock.samples for case in sample.cases if case.status == "fail"}
    failed = [case for case in cases if case.status == "fail" and case.name not in excused]
    if failed:
        return (
            "fail",
            f"{len(failed)} of {len(cases)} fail, and not in stock. {failed[0].name}: {failed[0].detail}.",
        )
    passed = [case for case in cases if case.status == "pass"]
    if not passed:
        reached = sum(case.status == "ran" for case in cases)
        return "unproved", f"{reached} of {len(cases)} reached cuDNN, but no output was checked."
    if compared and compared.outputs == "different":
        return "fail", "Their outputs differ from stock's by more than this level allows."
    largest_error = max(case.error or 0 for case in passed)
    detail = f"{len(passed)} of {len(cases)} pass. The largest error is {largest_error:.1e}."
    failing_in_both = sum(case.status == "fail" for case in cases)
    if failing_in_both:
        detail += f" {failing_in_both} fail in stock too."
    return ("pass" if failing_in_both < len(passed) else "unproved"), detail


def _of_model(repaired: Result, stock: Result, compared: Comparison | None) -> tuple[str, str]:
    """The status and the detail of the user's model or recording."""
    if not compared or not compared.time or not compared.time.ratio:
        plans = f"It builds {repaired.plans:,} plans, and stock {stock.plans:,}"
        return "unproved", f"{plans}. The null device gives no times and no outputs."
    time = "No change in its time was shown"
    if compared.time.outcome in ("faster", "slower"):
        time = f"It is {1 / compared.time.ratio.value:.3g} times as fast as stock"
    if repaired.source == "model":
        shape = "repeated" if repaired.pattern == "fixed" else "new"
        time += f": {number(median_ms(repaired))} ms for a {shape} shape, against {number(median_ms(stock))}"
    status, outputs = _of_outputs(compared)
    return status, f"{time}. {outputs}"


def _of_outputs(compared: Comparison) -> tuple[str, str]:
    if compared.outputs == "identical":
        return "pass", "Its outputs are stock's, byte for byte."
    gap = "differ from stock's"
    if compared.difference:
        gap += f" by a relative {compared.difference:.0e}"
    from_cpu = ""
    if compared.from_cpu is not None and compared.baseline_from_cpu is not None:
        from_cpu = (
            f" They are {compared.from_cpu:.1e} from the CPU's answer, "
            f"and stock's are {compared.baseline_from_cpu:.1e}."
        )
    if compared.outputs == "different":
        return "fail", f"Its outputs {gap}, which is too much.{from_cpu}"
    if compared.outputs == "within rounding":
        return "pass", f"Its outputs {gap}.{from_cpu}"
    if compared.outputs == "not judged":
        return "skipped", f"Its outputs {gap}. That tells nothing, as {compared.why_not_judged}.{from_cpu}"
    if compared.outputs == "within spread":
        if compared.difference is not None and compared.difference < FAR_OFF:
            return "pass", f"Its outputs {gap}, and stock's own vary as much."
        return "skipped", f"Its outputs {gap}. That tells nothing, as stock's own vary as much."
    return "skipped", "Its outputs could not be compared."
