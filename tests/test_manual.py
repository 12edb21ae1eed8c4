"""The manual's links lead somewhere, and its commands use flags that exist."""

import re
import shlex
from pathlib import Path

import pytest

from ortpatch.cli.commands import ortpatch

REPOSITORY = Path(__file__).parents[1]
PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)$", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_links_and_flags(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)
    code = "".join(text.split("```")[1::2])
    for line in re.findall(
        r"(?m)(?:^|^\$ |&& |/|^uvx --from \S+ )ortpatch (?!ortpatch)([a-z]+ .*--.*?)\\?$", code
    ):
        name, *words = shlex.split(line.partition(" -- ")[0], comments=True)
        known = {flag for parameter in ortpatch.commands[name].params for flag in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= known, line
