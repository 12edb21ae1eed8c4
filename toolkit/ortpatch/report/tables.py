"""A table of plain text, which every format can show."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]
    text_columns: int  # The columns after these hold numbers, up to the `last_text_columns`.
    last_text_columns: int = 0

    def holds_numbers(self, column: int) -> bool:
        return self.text_columns <= column < len(self.columns) - self.last_text_columns
