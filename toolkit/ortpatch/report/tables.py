"""A table of plain text, which every format can show."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]
    text_columns: int  # The columns after these hold numbers.
