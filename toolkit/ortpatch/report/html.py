"""A report in one file, with no script and nothing to fetch."""

from pathlib import Path

import jinja2

from ortpatch.printable import visible
from ortpatch.report.charts import charts
from ortpatch.report.summary import Summary


def render(summary: Summary) -> str:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    template = environment.from_string(Path(__file__).with_name("report.html.jinja").read_text("utf-8"))
    return visible(template.render(summary=summary, charts=charts))
