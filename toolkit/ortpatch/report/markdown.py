"""Markdown for GitHub. Users' text is never read as markup."""

import re

from ortpatch.report.tables import Table
from ortpatch.support.printable import visible


def escaped(text: str) -> str:
    # GitHub reads an underscore inside a word as text, so only those at a word's edge need a backslash.
    # It notifies whoever follows an @, unless a zero-width space comes between.
    plain = re.sub(r"([\\`*\[\]|#~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(visible(text).split()))
    return plain.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "@&#8203;")


def table(shown: Table) -> str:
    """Its rows, without its title."""
    rule = ["---" if number < shown.text_columns else "--:" for number in range(len(shown.columns))]
    rows = [shown.columns, rule]
    for row in shown.rows:
        rows.append([escaped(cell) for cell in row])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
