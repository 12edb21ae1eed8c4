"""Answers on standard output: JSON if it was asked for, else text."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ortpatch.cli.options import given
from ortpatch.config import spelling
from ortpatch.support.printable import quoted, visible

if TYPE_CHECKING:
    from ortpatch.report.verdicts import Report
    from ortpatch.support.records import Record


def say(text: str, err: bool = False, nl: bool = True) -> None:
    click.echo(visible(text), err=err, nl=nl)


def as_json(record: "Record") -> bool:
    """Prints `record` if --json was given, and says whether it was."""
    if given("json"):
        say(json.dumps(record.model_dump(mode="json"), indent=2))
    return bool(given("json"))


def word(value: object) -> str:
    if value is None or isinstance(value, bool):
        return {None: "unknown", True: "yes", False: "no"}[value]
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "none"
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def fields(rows: Mapping[str, object]) -> None:
    rows = {name: value for name, value in rows.items() if value != ""}
    width = max(map(len, rows)) + 2
    for name, value in rows.items():
        say(f"{name + ':':<{width}}" + word(value).replace("\n", "\n" + " " * width))


def how_to_pin(file: Path) -> None:
    if file.suffix == ".whl":
        path = quoted(file if file.is_absolute() else f"./{file}")
        say("To use it, run one of these. uv and poetry pin the file, so keep it with your project.")
        for installer in ("pip install", "uv add", "poetry add"):
            say(f"  {installer} {path}")
        pythons = spelling.pythons_of(file.name)
        if pythons:
            say(f'uv first needs requires-python = "=={pythons[0]}.*" in pyproject.toml.')


def table(title: str, columns: list[str], rows: Iterable[Iterable[object]], text_columns: int) -> None:
    from ortpatch.report import rendering, tables

    cells = [["-" if cell is None else word(cell) for cell in row] for row in rows]
    rendering.show_table(tables.Table(title, columns, cells, text_columns))


def report(judged: "Report", as_markdown: bool = False) -> int:
    from ortpatch.report import folders, rendering
    from ortpatch.report.summary import summarize

    if given("json"):
        say(folders.to_json(judged))
    elif as_markdown:
        say(rendering.markdown(summarize(judged)), nl=False)
    else:
        rendering.show(summarize(judged))
    if judged.folder:
        say(f"Results and reports are in {judged.folder}", err=True)
    return judged.exit_status
