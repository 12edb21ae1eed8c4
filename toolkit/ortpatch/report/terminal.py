"""A report for the terminal. Users' text is never read as markup."""

import shutil
import sys

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from ortpatch.printable import visible
from ortpatch.report.summary import Summary, Table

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
