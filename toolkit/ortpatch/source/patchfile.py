"""Patch files: finding them by name, and reading the header above the diff."""

import codecs
import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from ortpatch.support import resources
from ortpatch.support.errors import InputError, suggest
from ortpatch.support.paths import with_home

ORT = "onnxruntime"
FRONTEND = "cudnn_frontend"
FIX = "set-sm-version"
ATTENTION_FIX = "set-sm-version-attention"
_DIFF_START = re.compile(rb"^(diff --git |--- .*\n\+\+\+ )", re.MULTILINE)
_NEXT_MAIL = re.compile(rb"^From [0-9a-f]{40,64} Mon Sep 17 00:00:00 2001$", re.MULTILINE)
_TARGETS = {"ort": ORT, "frontend": FRONTEND, "cudnn-frontend": FRONTEND}


@dataclass(frozen=True)
class Patch:
    name: str
    sha256: str
    commits: tuple[bytes, ...]  # One diff, or one for each mail of a mailbox.
    target: str  # What it patches: ORT, FRONTEND, or another name in deps.txt.
    versions: SpecifierSet  # Of the target.
    frontends: SpecifierSet  # The frontends that have what its new code calls.
    needs: re.Pattern[str] | None  # A tree whose files do not match this is not one that the patch is for.
    present_when: re.Pattern[str] | None  # A file that matches this has the change already.


def parse(name: str, content: bytes) -> Patch:
    text = content.removeprefix(codecs.BOM_UTF8)
    start = _DIFF_START.search(text)
    if not start:
        raise InputError(f"The patch {name} holds no diff.", "Make it with `git diff`, saved as UTF-8.")
    fields = _header(text[: start.start()])
    diff = text[start.start() :]
    # Where the patch's own lines end in CRLF, an editor did that. Elsewhere a CR belongs to the file.
    if diff.partition(b"\n")[0].endswith(b"\r"):
        diff = diff.replace(b"\r\n", b"\n")
    commits = []
    for mail in _NEXT_MAIL.split(diff):
        start = _DIFF_START.search(mail)
        if start:
            commits.append(mail[start.start() :].removesuffix(b"\n") + b"\n")
    guessed = (
        FRONTEND if re.search(rb"^\+\+\+ ([^/\n]+/)?include/cudnn_frontend", diff, re.MULTILINE) else ORT
    )
    target = fields.get("target", "").lower() or guessed
    return Patch(
        name=name,
        sha256=hashlib.sha256(content).hexdigest(),
        commits=tuple(commits),
        target=_TARGETS.get(target, target),
        versions=_range(name, "Versions", fields),
        frontends=_range(name, "Frontend", fields),
        needs=_pattern(name, fields.get("needs")),
        present_when=_pattern(name, fields.get("present-when")),
    )


def _header(above_diff: bytes) -> dict[str, str]:
    text = "\n".join(above_diff.decode(errors="replace").splitlines())
    # A commit's message starts at the blank line below a mail's subject. It is free text, in which a line
    # such as "Needs: a rebuild" must not be taken for a field.
    mail_header = re.search(r"^(Subject:|commit [0-9a-f]{40}).*?\n\n", text, re.MULTILINE | re.DOTALL)
    if mail_header:
        text = text[: mail_header.end()]
    lines = re.findall(r"^([\w-]+):(.*)$", re.sub(r"\n[ \t]+", " ", text), re.MULTILINE)
    return {key.lower(): value.strip() for key, value in lines}


def _range(name: str, field: str, fields: dict[str, str]) -> SpecifierSet:
    try:
        return SpecifierSet(fields.get(field.lower(), ""))
    except InvalidSpecifier:
        raise InputError(
            f"The patch {name} has an unreadable {field} line.", "Write it like >=1.20,<1.32."
        ) from None


def _pattern(name: str, text: str | None) -> re.Pattern[str] | None:
    try:
        return re.compile(text) if text else None
    except (re.error, OverflowError) as error:
        raise InputError(
            f"The patch {name} has a bad pattern, {text!r}: {error}.", "Escape it as Python's re does."
        ) from None


def load(names: Iterable[str], folder: Path) -> list[Patch]:
    """Each name is a path, or a `.patch` or `.series` under `folder`/patches or among those shipped."""
    files = dict.fromkeys(file.resolve() for name in names for file in _files(name, folder, ()))
    return [parse(file.stem, file.read_bytes()) for file in files]


def shipped() -> list[Patch]:
    return [parse(file.stem, file.read_bytes()) for file in sorted(resources.PATCHES.glob("*.patch"))]


def _files(name: str, folder: Path, within: Sequence[Path]) -> list[Path]:
    """The patch files that a name stands for. `within` has the series that led to it."""
    known = {}  # Of two files with one name, the later wins.
    for place in (resources.PATCHES, folder / "patches", *(series.parent for series in within)):
        for candidate in (*place.glob("*.patch"), *place.glob("*.series")):
            known[candidate.stem] = candidate
    path = folder / with_home(name)
    file = path if path.suffix and path.is_file() else known.get(name.removesuffix(".patch"))
    file = file or known.get(name.lower().replace("_", "-"))
    if not file:
        raise InputError(f"There is no patch {name!r}.", suggest(name, known))
    if file.suffix != ".series":
        return [file]
    if file in within:
        raise InputError(f"The series {file.name} includes itself.", "Remove that line.")
    lines = (line.partition("#")[0].strip() for line in file.read_text("utf-8-sig", "replace").splitlines())
    return [member for line in lines if line for member in _files(line, folder, (*within, file))]
