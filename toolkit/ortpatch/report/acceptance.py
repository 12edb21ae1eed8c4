"""The one verdict of `doctor --accept`. A repair answers for what stock does right, and for no more."""

from collections.abc import Iterator, Sequence
from typing import Literal

from ortpatch.formats.results import CASES, Check, Invocation, Result
from ortpatch.report.comparisons import Comparison
from ortpatch.report.statistics import median_ms
from ortpatch.report.wording import case_key, listed, number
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
        return f"Accepted. On this GPU and this cuDNN, it passed all {len(self.checks)} checks."


def judge(run: Invocation, results: Sequence[Result], comparisons: Sequence[Comparison]) -> Acceptance:
    checks = [*run.checks, *_measured(results, comparisons)]
    statuses = {check.status for check in checks}
    if "fail" in statuses:
        return Acceptance(verdict="rejected", checks=checks)
    return Acceptance(verdict="unproved" if "unproved" in statuses else "accepted", checks=checks)


def _measured(results: Sequence[Result], comparisons: Sequence[Comparison]) -> Iterator[Check]:
    of_stock = {case_key(result): result for result in results if result.build == STOCK}
    for ours in (result for result in results if result.build == REPAIRED):
        stock, key = of_stock[case_key(ours)], (ours.workload, ours.pattern, ours.options)
        compared = next((c for c in comparisons if (c.workload, c.pattern, c.options) == key), None)
        if stock.status != "ok":
            status, detail = "unproved", f"Stock could not run it. {stock.message}"
        elif ours.status != "ok":
            status, detail = "fail", ours.message
        else:
            status, detail = (_of_cases if ours.pattern == CASES else _of_model)(ours, stock, compared)
        name = _NAMES[ours.workload] if ours.pattern == CASES else f"The outputs of {ours.workload}"
        yield Check(name=name, status=status, detail=detail)


def _of_cases(ours: Result, stock: Result, compared: Comparison | None) -> tuple[str, str]:
    cases = ours.samples[0].cases
    excused = {case.name for sample in stock.samples for case in sample.cases if case.status == "fail"}
    if failed := [case for case in cases if case.status == "fail" and case.name not in excused]:
        return (
            "fail",
            f"{len(failed)} of {len(cases)} fail, and not in stock. {failed[0].name}: {failed[0].detail}.",
        )
    if not (passed := [case for case in cases if case.status == "pass"]):
        reached = sum(case.status == "ran" for case in cases)
        return "unproved", f"{reached} of {len(cases)} reached cuDNN, but no output was checked."
    if compared and compared.outputs == "different":
        return "fail", "Their outputs differ from stock's by more than this level allows."
    said = (
        f"{len(passed)} of {len(cases)} pass. The largest error is {max(c.error or 0 for c in passed):.1e}."
    )
    also = sum(case.status == "fail" for case in cases)
    return "pass" if also < len(passed) else "unproved", said + f" {also} fail in stock too." * bool(also)


def _of_model(ours: Result, stock: Result, compared: Comparison | None) -> tuple[str, str]:
    said = f"It builds {ours.plans:,} plans, and stock {stock.plans:,}."
    if not compared or not compared.time or not compared.time.ratio:
        return "unproved", f"{said} The null device gives no times and no outputs."
    said = "No change in its time was shown"
    if compared.time.outcome in ("faster", "slower"):
        said = f"It is {1 / compared.time.ratio.value:.3g} times as fast as stock"
    if ours.source == "model":
        shape = "repeated" if ours.pattern == "fixed" else "new"
        said += f": {number(median_ms(ours))} ms for a {shape} shape, against {number(median_ms(stock))}"
    if compared.outputs in (None, "not comparable"):
        return "unproved", f"{said}. Its outputs could not be compared."
    gap = f"differ by a relative {compared.difference:.0e}" if compared.difference else "are the same"
    if compared.outputs == "different":
        return "fail", f"{said}. Its outputs {gap if compared.difference else 'differ'}, which is too much."
    return "pass", f"{said}. Its outputs {gap}."
