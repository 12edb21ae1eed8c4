"""A report for the terminal, for a GitHub issue and for a browser. Users' text is never read as markup."""

import shutil
import sys
from pathlib import Path

import jinja2
from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from ortpatch.report.charts import charts
from ortpatch.report.markdown import escaped
from ortpatch.report.markdown import table as markdown_table
from ortpatch.report.summary import Summary
from ortpatch.report.tables import Table
from ortpatch.support.printable import visible

_STYLES = {
    "pass": "green",
    "fail": "bold red",
    "error": "bold red",
    "unavailable": "yellow",
    "unproved": "yellow",
    "different": "bold red",
}


def console() -> Console:
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 160
    return Console(width=width, markup=False, highlight=False, emoji=False)


def show_table(table: Table) -> None:
    shown = RichTable(
        title=Text(visible(table.title), "bold"),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        collapse_padding=True,
    )
    for number, column in enumerate(table.columns):
        shown.add_column(column, justify="left" if number < table.text_columns else "right", overflow="fold")
    for row in table.rows:
        shown.add_row(*(Text(visible(cell), _STYLES.get(cell, "")) for cell in row))
    console().print(shown)


def show(summary: Summary) -> None:
    for section in summary.sections:
        console().print(Text(visible(f"\n{section.title}\n"), "bold"))
        for table in section.tables:
            show_table(table)
        for finding in section.findings:
            console().print(visible(finding) + "\n")
    show_table(summary.verdicts)
    for text in summary.conclusion:
        console().print(visible(text), soft_wrap=True)


def markdown(summary: Summary) -> str:
    blocks = ["## ortpatch report", _markdown_table(summary.verdicts)]
    for section in summary.sections:
        blocks += [
            f"### {escaped(section.title)}",
            *map(escaped, section.findings),
            *map(_markdown_table, section.tables),
        ]
        environment = Table("Environment", ["", ""], [list(row) for row in section.environment], 2)
        command = "".join(f"    {line}\n" for line in visible(section.run.command).splitlines())
        blocks += [_markdown_table(environment), "**To reproduce**", command.rstrip()]
    if summary.terms:
        blocks += ["### Terms", "\n".join(f"- **{term}**: {meaning}" for term, meaning in summary.terms)]
    if summary.conclusion:
        blocks += ["### Conclusion", *map(escaped, summary.conclusion)]
    return "\n\n".join(blocks) + "\n"


def _markdown_table(shown: Table) -> str:
    return f"**{shown.title}**\n\n{markdown_table(shown)}"


def html(summary: Summary) -> str:
    """One file, with no script and nothing to fetch."""
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    template = environment.from_string(Path(__file__).with_name("report.html.jinja").read_text("utf-8"))
    return visible(template.render(summary=summary, charts=charts))
