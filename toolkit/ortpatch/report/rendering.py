"""A report for the terminal, for a pull request and for a browser. Users' text is never read as markup."""

import re
import shutil
import sys
from pathlib import Path

import jinja2
from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from ortpatch.report.markdown import escaped
from ortpatch.report.markdown import table as markdown_table
from ortpatch.report.summary import BREAKDOWN, Section, Summary
from ortpatch.report.tables import Table
from ortpatch.support.printable import visible

_TONES = {
    "good": r"pass|faster|(clean|few plans|clean with few plans), as expected",
    "warn": r"unavailable|unproved|regressed.*",
    "bad": r"fail|failed|error|different|outputs differ|slower|\S+ slower than .*",
}
_STYLES = {"good": "green", "warn": "yellow", "bad": "bold red"}
_JUDGING_COLUMNS = ("Result", "Speed", "Time", "Outputs")
_COMMAND = r"(ortpatch [a-z -]+)"  # So narrow that it is safe as code, whoever wrote it.


def tone(column: str, cell: str) -> str:
    if column not in _JUDGING_COLUMNS:
        return ""
    return next((name for name, pattern in _TONES.items() if re.fullmatch(pattern, cell)), "")


def console() -> Console:
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 160
    return Console(width=width, markup=False, highlight=False, emoji=False)


def _print(text: str = "", style: str = "") -> None:
    console().print(Text(visible(text), style), soft_wrap=True)


def show_table(table: Table, note: str = "") -> None:
    _print(table.title, "bold")
    if note:
        _print(note)
    _print()
    shown = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, column in enumerate(table.columns):
        heading = Text(visible(column))
        shown.add_column(heading, justify="right" if table.holds_numbers(number) else "left", overflow="fold")
    for row in table.rows:
        cells = zip(table.columns, row, strict=True)
        shown.add_row(*(Text(visible(cell), _STYLES.get(tone(column, cell), "")) for column, cell in cells))
    console().print(shown)


def show(summary: Summary, verbose: bool = False) -> None:
    """With `verbose`, the evidence follows the answer."""
    for section in summary.sections:
        if section.title:
            _print(f"\n{section.title}", "bold")
        for answer in section.headline.answers:
            _print()
            show_table(answer.table, answer.note)
            if answer.sentences:
                _print("\n" + "\n".join(answer.sentences))
        if section.headline.warnings:
            _print("\n" + "\n".join(section.headline.warnings), "yellow")
        for table in section.tables:
            if verbose or table.title == BREAKDOWN:  # That one is measured only on request.
                _print()
                show_table(table)
        if verbose:
            for finding in section.findings:
                _print(f"\n{finding}")


def markdown(summary: Summary) -> str:
    blocks = []
    for section in summary.sections:
        if section.title:
            blocks.append(f"### {escaped(section.title)}")
        for answer in section.headline.answers:
            blocks += [_markdown_table(answer.table, answer.note), _prose(" ".join(answer.sentences))]
        blocks += [f"> {_prose(warning)}" for warning in section.headline.warnings]
    blocks.append("<details>\n<summary>ortpatch's full tables, and how to reproduce them</summary>")
    for section in summary.sections:
        blocks += _markdown_evidence(section)
    if summary.terms:
        blocks += ["**Terms**", "\n".join(f"- **{term}**: {meaning}" for term, meaning in summary.terms)]
    return "\n\n".join([*filter(None, blocks), "</details>"]) + "\n"


def _markdown_evidence(section: Section) -> list[str]:
    environment = Table("Environment", ["", ""], [list(row) for row in section.environment], 2)
    return [
        f"### {escaped(section.title)}" if section.title else "",
        *map(_prose, section.findings),
        *map(_markdown_table, [*section.tables, environment]),
        "**To reproduce**",
        "\n".join(f"    {line}" for line in visible(section.command).splitlines()),
    ]


def _markdown_table(shown: Table, note: str = "") -> str:
    blocks = [f"**{escaped(shown.title)}**", escaped(note), markdown_table(shown)]
    return "\n\n".join(filter(None, blocks))


def _prose(text: str) -> str:
    """The commands in it become code."""
    return re.sub(rf"\\`{_COMMAND}\\`", r"`\1`", escaped(text))


def html(summary: Summary) -> str:
    """One file, with no script and nothing to fetch."""
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    template = environment.from_string(Path(__file__).with_name("report.html.jinja").read_text("utf-8"))
    return visible(
        template.render(summary=summary, tone=tone, split_at_commands=re.compile(f"`{_COMMAND}`").split)
    )
