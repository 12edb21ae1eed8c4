"""A report to paste into a GitHub issue."""

import re

from ortpatch.printable import visible
from ortpatch.report.summary import Summary, Table


def render(summary: Summary) -> str:
    blocks = ["## ortpatch report", _table(summary.verdicts)]
    for section in summary.sections:
        blocks += [f"### {_text(section.title)}", *map(_text, section.findings), *map(_table, section.tables)]
        environment = Table("Environment", ["", ""], [list(row) for row in section.environment], 2)
        command = "".join(f"    {line}\n" for line in visible(section.run.command).splitlines())
        blocks += [_table(environment), "**To reproduce**", command.rstrip()]
    if summary.terms:
        blocks += ["### Terms", "\n".join(f"- **{term}**: {meaning}" for term, meaning in summary.terms)]
    if summary.conclusion:
        blocks += ["### Conclusion", *map(_text, summary.conclusion)]
    return "\n\n".join(blocks) + "\n"


def _text(text: str) -> str:
    escaped = re.sub(r"([\\`*\[\]|#~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(visible(text).split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "@&#8203;")


def _table(table: Table) -> str:
    rule = ["---" if number < table.text_columns else "--:" for number in range(len(table.columns))]
    rows = [table.columns, rule, *([_text(cell) for cell in row] for row in table.rows)]
    return "\n".join([f"**{table.title}**\n", *(f"| {' | '.join(row)} |" for row in rows)])
