"""Commands that examine binaries."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from ortpatch.cli import options, output
from ortpatch.cli.options import Command
from ortpatch.ort import query_cost

if TYPE_CHECKING:
    from ortpatch.checks.expecting import Expected
    from ortpatch.checks.inspection import Inspection

_LEVELS = {
    None: "none",
    "queries": "the queries only",
    "fast": "fast (shared plans, the same outputs)",
    "fastest": "fastest (shared plans, heuristic mode A)",
}


@click.command(cls=Command)
@click.argument("target", required=False)
@options.env
@options.repeated(
    "--expect",
    None,
    "Exit with 1 unless its convolutions are at least that fast, or keep stock's bytes. May repeat.",
    options.choice("clean", "fast", "fastest", "same-bytes"),
)
@options.python
@options.platform
@options.cuda
def inspect(expect: tuple["Expected", ...], **given: Any) -> int:
    """Say what an ORT is, and what a new shape costs it.

    TARGET is a release number, a wheel, an archive, a folder, a program or a source tree. The default is
    the installed ORT. The exit status is 1 if it claims something that is not so, or is less than was
    expected.

    \b
    Examples:
      ortpatch inspect 1.28.0
      ortpatch inspect --env .venv --expect fastest
      ortpatch inspect --expect fast --expect same-bytes
    """
    from ortpatch.api.inspect import inspect

    inspection = inspect(expect=expect, **given)
    if not output.as_json(inspection):
        if expect:
            output.say(f"{_verdict(inspection, expect)}\n")
        output.fields(_inspection_rows(inspection))
    return inspection.exit_status


def _verdict(inspection: "Inspection", expected: Sequence[str]) -> str:
    if inspection.exit_status:
        reasons = [*inspection.discrepancies, inspection.unmet]
        return "Failed. " + "\n".join(reason for reason in reasons if reason)
    flags = " and ".join(f"--expect {expectation}" for expectation in dict.fromkeys(expected))
    return f"Passed: this ORT meets {flags}."


def _inspection_rows(inspection: "Inspection") -> dict[str, object]:
    from ortpatch.measure.devices import STANDS_FOR

    rows: dict[str, object] = {
        "Target": inspection.target,
        "ORT": inspection.ort_version,
        "Commit": inspection.ort_commit,
        "cuDNN frontend": inspection.cudnn_frontend,
    }
    if inspection.kind == "binary":
        rows["Platform"] = inspection.platform
        rows["CUDA"] = inspection.cuda_major
        rows["Architectures"] = [f"sm_{arch}" for arch in inspection.architectures] or None
    affected = output.word(inspection.affected)
    if inspection.queries is not None:
        affected += (
            f" ({inspection.queries} queries and {inspection.plans} plans, "
            f"for {inspection.convolutions} convolutions and {inspection.shape_changes} shape changes)"
        )
    rows["Convolutions affected"] = affected
    if inspection.kind == "binary":
        rows["Attention in fp16"] = inspection.attention and (
            f"{inspection.attention.queries} queries and {inspection.attention.plans} plans, "
            f"for {inspection.shape_changes} new lengths"
        )
        if inspection.queries is not None:
            rows["Counted on"] = f"the null device, as {STANDS_FOR}"
        rows["Hotfix"] = "\n".join(_about_the_repair(inspection))
    rows["Cost of queries"] = inspection.query_cost
    rows["Patches"] = inspection.patches
    rows["False claims"] = "\n".join(inspection.discrepancies)
    rows["Notes"] = "\n".join(inspection.notes)
    return rows


def _about_the_repair(inspection: "Inspection") -> Iterator[str]:
    yield _LEVELS[inspection.hotfix]
    if inspection.outdated:
        yield "It is outdated: another version of ortpatch made it."
    if inspection.fault:
        yield f"Above all, {inspection.fault}."
    if inspection.lowered:
        yield f"{inspection.lowered}."


@click.command(cls=Command)
@click.argument("kind", type=options.choice("releases", "frontend"))
@click.argument("good", type=options.VERSION)
@click.argument("bad", type=options.VERSION)
def bisect(kind: str, good: str, bad: str, **given: Any) -> None:
    """Find the version that brought a regression, or its fix.

    It counts the queries of convolutions.

    \b
    Examples:
      ortpatch bisect releases 1.27.0 1.31.1
      ortpatch bisect frontend 1.12.0 1.24.0
    """
    from ortpatch.api.bisect import bisect, conclusion

    bisection = bisect(kind, good, bad, **given)
    if not output.as_json(bisection):
        output.say(f"{conclusion(bisection, kind)}\n")
        output.table("Null device", ["Version", "Queries"], bisection.queries.items(), 1)
        output.say(query_cost.in_words())


@click.command(cls=Command)
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
def verify(**given: Any) -> int:
    """Say whether two builds ask cuDNN for the same work.

    Each is a release number, a wheel, an archive or a folder. It needs no GPU.
    The exit status is 1 if they differ.

    \b
    Example:
      ortpatch verify stock.whl fast.whl
    """
    from ortpatch.api.verify import verify

    verification = verify(**given)
    if not output.as_json(verification):
        calls, failures = sum(verification.calls.values()), verification.calls.get("failure", 0)
        output.say(f"On the null device, A makes {calls:,} calls in {verification.sessions} sessions.")
        output.say(f"{failures} of those end in an error of ORT's, which B must repeat.")
        if verification.held_to_heuristic:
            output.say("One is `fastest`, so the other ran the search that it ends in: mostly HEURISTIC.")
        output.say(f"B differs in {len(verification.differing) or 'none'} of the sessions.")
        for name in verification.differing[:10]:
            output.say(f"  {name}")
    return int(bool(verification.differing))


@click.command(cls=Command)
@click.argument("target", metavar="VERSION|WHEEL|DIR")
@click.argument("checks", nargs=-1, type=click.Choice(["threads", "busy"]))
@options.device
def stress(**given: Any) -> int:
    """Look for wrong outputs under many threads, and on a busy GPU.

    \b
    Example:
      ortpatch stress fast.whl busy
    """
    from ortpatch.api.verify import stress

    stressed = stress(**given)
    if not output.as_json(stressed):
        for item in stressed.results:
            outcome = "no crash, outputs unchecked" if item.wrong is None else f"{item.wrong} wrong"
            output.say(f"{item.check}: {item.runs} runs on the {stressed.device} device, {outcome}")
    return int(any(item.wrong for item in stressed.results))
