"""`cmake/deps.txt`, where ORT pins the frontend and every other dependency."""

import re
from typing import NamedTuple

from ortpatch.source.patchfile import FRONTEND
from ortpatch.source.trees import Tree
from ortpatch.support.errors import InputError

DEPS = "cmake/deps.txt"
# CMake checks a pin's hash and ignores its name, so the hash says what is really built.
_FRONTEND_SHA1S = {
    "7e733cfdc410d777b76122d64232499205589a96": "1.12.0",
    "a55a1980bf5c57692d66ae7bc3b39798f5535e1f": "1.24.0",
    "1e4c9a464d3437e388ab0163f3be068dba783c08": "1.27.0",
}


class Pin(NamedTuple):
    name: str
    url: str
    sha1: str


def parse(text: str) -> dict[str, Pin]:
    pins = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        match = re.fullmatch(r"\s*([\w.-]+)\s*;\s*([^;]+?)\s*;\s*([0-9a-fA-F]{40})\s*", line)
        if not match:
            raise InputError(
                f"{DEPS}:{number}: {line.strip()[:120]!r} cannot be read.", "Write it as name;url;sha1."
            )
        pins[match[1]] = Pin(match[1], match[2], match[3].lower())
    return pins


def read(tree: Tree) -> dict[str, Pin]:
    return parse(tree.text(DEPS))


def claimed_frontend(tree: Tree) -> str | None:
    """The version in the pin's URL."""
    pin = read(tree).get(FRONTEND)
    match = pin and re.search(r"(\d+\.\d+\.\d+)[^/]*$", pin.url)
    return match[1] if match else None


def frontend_version(tree: Tree) -> str | None:
    pin = read(tree).get(FRONTEND)
    return _FRONTEND_SHA1S.get(pin.sha1 if pin else "") or claimed_frontend(tree)
