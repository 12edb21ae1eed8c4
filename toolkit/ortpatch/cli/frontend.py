"""`frontend`, and its verdict on a pin: for the terminal, and for a pull request."""

from typing import TYPE_CHECKING, Any

import click

from ortpatch.cli import options, output
from ortpatch.cli.options import Command, flag, repeated
from ortpatch.ort import query_cost
from ortpatch.report import markdown
from ortpatch.report.tables import Table
from ortpatch.support.errors import refuse_flags
from ortpatch.version import __version__

if TYPE_CHECKING:
    from ortpatch.api.frontend import Screenings
    from ortpatch.checks.frontend_probe import GraphCounts, Screening

_VERDICTS = {True: "clean", False: "queries", None: "unknown"}


@click.command(cls=Command)
@click.argument("targets", metavar="VERSION|FOLDER...", nargs=-1, required=True)
@repeated("--patch patches", "NAME", "A patch to the frontend. A folder is not changed by it.")
@click.option(
    "--expect",
    type=options.choice("clean"),
    help="Exit with 1 if any queries in convolutions or attention, and with 3 if that is unknown.",
)
@flag("--markdown as_markdown", "Print Markdown, to paste into a pull request.")
@options.device
def frontend(as_markdown: bool, **given: Any) -> int:
    """Screen cuDNN frontend versions without building ORT.

    It counts the device queries of convolutions and of attention. A FOLDER is a checkout of cudnn-frontend,
    its include folder, or an unpacked wheel.

    \b
    Examples:
      ortpatch frontend 1.12.0 1.24.0 1.32.0
      ortpatch frontend 1.27.0 1.32.0 --markdown
      ortpatch frontend ~/src/cudnn-frontend --expect clean
    """
    from ortpatch.api.frontend import screen

    if options.given("json"):
        refuse_flags("--json prints JSON alone", options.typed_flags("as_markdown"))
    screenings = screen(**given)
    if output.as_json(screenings):
        return screenings.exit_status
    if as_markdown:
        _show_markdown(screenings)
    else:
        _show(screenings)
    if screenings.unmet:
        output.say(f"--expect clean does not hold. {screenings.unmet}", err=True)
    return screenings.exit_status


def _show(screenings: "Screenings") -> None:
    table = _table(screenings.results)
    output.say(_verdict(screenings.results) + "\n")
    output.table(table.title, table.columns, table.rows, table.text_columns)
    for text in (*_reasons(screenings.results), *_method(screenings)):
        output.say(text)


def _show_markdown(screenings: "Screenings") -> None:
    command = f"Measured by ortpatch {__version__}, with: {options.command_line()}"
    blocks = [
        markdown.escaped(" ".join([_verdict(screenings.results), *_reasons(screenings.results)])),
        markdown.table(_table(screenings.results)),
        markdown.escaped(" ".join([*_method(screenings), command])),
    ]
    output.say("\n\n".join(blocks))


def _verdict(results: "list[Screening]") -> str:
    """A sentence for each finding, which names all the frontends that share it."""
    names_by_finding: dict[str, list[str]] = {}
    for screening in results:
        names_by_finding.setdefault(_finding(screening), []).append(screening.name)
    sentences = []
    for finding, (*others, last) in names_by_finding.items():
        subject = f"Frontends {', '.join(others)} and {last}" if others else f"Frontend {last}"
        if results[0].patches:
            subject += f", patched with {' and '.join(results[0].patches)},"
        sentences.append(f"{subject} {finding}.")
    return " ".join(sentences)


def _finding(screening: "Screening") -> str:
    if screening.status != "ok":
        return "could not be tested"
    if screening.clean:
        return "made no device queries in convolutions or attention"
    kinds = {"convolutions": screening, "attention": screening.attention}
    querying = [kind for kind, counts in kinds.items() if counts.queries]
    uncured = [kind for kind in querying if kinds[kind].queries_with_sm_version]
    finding = f"queried the device in {' and '.join(querying)}"
    if not querying:
        finding = "made no device queries in convolutions"
    elif not uncured:
        finding += ", but not with set_sm_version"
    elif uncured == querying:
        finding += ", even with set_sm_version"
    else:
        finding += f", and in {uncured[0]} even with set_sm_version"
    if screening.attention.queries is None:
        finding += "; attention is unknown"
    return finding


def _table(results: "list[Screening]") -> Table:
    columns = [
        "Frontend",
        "Verdict",
        "Convolution",
        "With set_sm_version",
        "Attention",
        "With set_sm_version",
    ]
    rows = []
    for screening in results:
        verdict = _VERDICTS[screening.clean] if screening.status == "ok" else screening.status
        rows.append([screening.name, verdict, *_cells(screening), *_cells(screening.attention)])
    return Table("Queries for each new graph", columns, rows, 2)


def _cells(counts: "GraphCounts") -> list[str]:
    cells = []
    for queries, ms in (
        (counts.queries, counts.graph_ms),
        (counts.queries_with_sm_version, counts.graph_ms_with_sm_version),
    ):
        cell = "unknown" if queries is None else f"{queries / counts.graphs:g}"
        cells.append(cell if ms is None else f"{cell} ({ms:.2f} ms)")
    return cells


def _reasons(results: "list[Screening]") -> list[str]:
    """Why each unknown is one."""
    reasons = []
    for screening in results:
        if screening.message:
            reasons.append(f"{screening.name}: {screening.message}")
        if screening.attention.message:
            reasons.append(f"Attention with {screening.name}: {screening.attention.message}")
    return reasons


def _method(screenings: "Screenings") -> list[str]:
    measured = [screening for screening in screenings.results if screening.status == "ok"]
    if not measured:
        return []
    first = measured[0]
    sentences = [
        f"Each figure is the calls to cudaGetDeviceProperties for one new graph, over {first.graphs} "
        f"convolution graphs and {first.attention.graphs} attention graphs, built as ORT builds them.",
        f"They ran on {screenings.measured_on}. ORT and its own patches to the frontend were not compiled.",
    ]
    if first.graph_ms is not None:
        sentences.append("Each time is the median for building a graph and its plan.")
    if any(screening.clean is False for screening in measured):
        sentences.append(query_cost.in_words())
    return sentences
