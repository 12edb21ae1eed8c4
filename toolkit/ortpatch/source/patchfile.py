"""Patch files: finding them by name, and reading the header above the diff."""

import codecs
import email
import hashlib
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import SpecifierSet

from ortpatch.source import diffs
from ortpatch.support import resources
from ortpatch.support.errors import InputError, suggest
from ortpatch.support.paths import with_home

ORT = "onnxruntime"
FRONTEND = "cudnn_frontend"
FIX = "set-sm-version"
ATTENTION_FIX = "set-sm-version-attention"
_NEXT_COMMIT = re.compile(rb"^(?=From \S+ +\w{3} \w{3} +\d+ \d\d:|commit [0-9a-f]{40})", re.MULTILINE)
_ENCODED = re.compile(
    rb"^Content-(Transfer-Encoding: *(quoted|base64)|Type: *(multipart/|(.|\n[ \t])*flowed))",
    re.MULTILINE | re.IGNORECASE,
)
_FIELD = re.compile(rb"^(Target|Versions|Frontend|Needs|Present-When):", re.MULTILINE | re.IGNORECASE)
_RANGE = re.compile(r"^(Versions?|Frontend) *: *([<>=!~]+ *\d.*)", re.MULTILINE | re.IGNORECASE)
_TARGETS = {"ort": ORT, "frontend": FRONTEND, "cudnn-frontend": FRONTEND}


@dataclass(frozen=True)
class Patch:
    name: str
    sha256: str
    commits: tuple[tuple[diffs.FileDiff, ...], ...]  # One, or one for each mail of a mailbox.
    target: str  # What it patches: ORT, FRONTEND, or another name in deps.txt.
    versions: SpecifierSet  # Of the target.
    frontends: SpecifierSet  # The frontends that have what its new code calls.
    needs: re.Pattern[str] | None  # A tree whose files do not match this is not one that the patch is for.
    present_when: re.Pattern[str] | None  # A file that matches this has the change already.


def parse(name: str, content: bytes) -> Patch:
    text = content.removeprefix(codecs.BOM_UTF8).removesuffix(b"\n") + b"\n"
    commits: list[tuple[diffs.FileDiff, ...]] = []
    above_diff = b""
    above_each = []
    for commit in _NEXT_COMMIT.split(text):
        files, gaps = diffs.read(name, _decoded(name, commit))
        if not commits:
            above_diff += gaps[0]
        above_each.append(gaps[0])
        late_field = _FIELD.search(b"".join(gaps[1:]))
        if late_field:
            raise InputError(
                f"The patch {name} has a {late_field[1].decode()} line below a diff, where it cannot act.",
                "Move it to the top. If these are several patches, list them in a series.",
            )
        if files:
            commits.append(tuple(files))
    if not commits:
        cure = "Make it with `git diff`, and save it as UTF-8 with LF or CRLF line ends."
        raise InputError(f"The patch {name} holds no diff.", cure)
    fields = _header(name, above_diff)
    for above in above_each:
        _require_all_in_force(name, above, fields)
    headings = b"".join(file.heading for commit in commits for file in commit)
    guessed = FRONTEND if re.search(rb"(?m)^\+\+\+ ([^/\n]+/)?include/cudnn_frontend", headings) else ORT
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


def _decoded(name: str, text: bytes) -> bytes:
    """A mail program may have encoded the body, or attached the patch. Any other text stays as it is."""
    if not _ENCODED.search(text):
        return text
    mail = email.message_from_bytes(text)
    if "Content-Type" not in mail and "Content-Transfer-Encoding" not in mail:
        raise InputError(
            f"The patch {name} holds an encoded mail, below other text.", "Save the mail alone, as it came."
        )
    bodies = ["\n".join(f"{key}: {value}" for key, value in mail.items()).encode(errors="replace")]
    for part in mail.walk():
        body = part.get_payload(decode=True)
        if not isinstance(body, bytes) or part.get_content_type() == "text/html":
            continue
        if part.get_param("format") == "flowed" and diffs.HEADING.search(body):
            raise InputError(
                f"The patch {name} is in a mail with format=flowed, which changes spaces and line breaks.",
                "Have it sent as an attachment.",
            )
        bodies.append(body.removesuffix(b"\n"))
    return b"\n\n".join(bodies) + b"\n"


def _header(name: str, above_diff: bytes) -> dict[str, str]:
    text = "\n".join(line.rstrip() for line in above_diff.decode(errors="replace").splitlines())
    # A commit's message starts at the blank line below a mail's subject. It is free text, in which a line
    # such as "Needs: a rebuild" must not be taken for a field.
    mail_header = re.search(r"^(Subject:|commit [0-9a-f]{40}).*?\n\n", text, re.MULTILINE | re.DOTALL)
    if mail_header:
        text = text[: mail_header.end()]
    lines = re.findall(r"^ *([\w-]+) *:(.*)$", re.sub(r"\n[ \t]+", " ", text), re.MULTILINE)
    fields: dict[str, str] = {}
    for key, value in lines:
        if key.lower() in fields and _FIELD.match(f"{key}:".encode()):
            raise InputError(f"The patch {name} has two {key} lines.", "Join them into one.")
        fields[key.lower()] = value.strip()
    return fields


def _require_all_in_force(name: str, above_diff: bytes, fields: dict[str, str]) -> None:
    """A later mail's field cannot act. Nor can a range that is misspelt, or is in a commit's message."""
    written = [item for item in _header(name, above_diff).items() if _FIELD.match(f"{item[0]}:".encode())]
    for key, value in written + _RANGE.findall(above_diff.decode(errors="replace")):
        if not fields.get(key.lower(), "").startswith(value.strip()) or key.lower() == "version":
            raise InputError(
                f"The patch {name} says `{key}: {value.strip()[:70]}`, which cannot act as it stands.",
                "Put it in the first lines, above any blank one, and spell a range `Versions`. "
                "If these are several patches, list them in a series.",
            )


def _range(name: str, field: str, fields: dict[str, str]) -> SpecifierSet:
    try:
        versions = SpecifierSet(fields.get(field.lower(), ""))
        for specifier in versions:
            specifier.contains("0")  # Its numbers are read only now.
        return versions
    except ValueError:
        raise InputError(
            f"The patch {name} has an unreadable {field} line.", "Write it like >=1.20,<1.32."
        ) from None


def _pattern(name: str, text: str | None) -> re.Pattern[str] | None:
    try:
        return re.compile(text) if text else None
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(
            f"The patch {name} has a bad pattern, {text!r:.200}: {error}.", "Escape it as Python's re does."
        ) from None


def load(names: Iterable[str], folder: Path) -> list[Patch]:
    """Each name is a path, or a `.patch` or `.series` under `folder`/patches or among those shipped.
    A series finds its own beside itself, or among those shipped."""
    files = dict.fromkeys(file.resolve() for name in names for file in _files(name, folder, ()))
    return [parse(file.stem, file.read_bytes()) for file in files]


def shipped() -> list[Patch]:
    return [parse(file.stem, file.read_bytes()) for file in sorted(resources.PATCHES.glob("*.patch"))]


def _files(name: str, folder: Path, within: Sequence[Path]) -> list[Path]:
    """The patch files that a name stands for. `within` has the series that led to it."""
    file = _find(name, folder, within[-1] if within else None)
    if file.suffix.lower() != ".series" and file.name != "series":  # The second is quilt's name.
        return [file]
    if any(map(file.samefile, within)):
        raise InputError(f"The series {file.name} includes itself.", "Remove that line.")
    return [member for line in _listed(file) for member in _files(line, folder, (*within, file))]


def _find(name: str, folder: Path, series: Path | None) -> Path:
    path = folder / with_home(name)
    if not series and (path.suffix or "/" in name) and path.is_file():
        return path
    places = (series.parent if series else folder / "patches", resources.PATCHES)
    for spelling in (with_home(name), name.lower().replace("_", "-")):
        for place, suffix in itertools.product(places, (".series", ".patch", "")):
            candidate = place / f"{spelling}{suffix}"
            if candidate.is_file():
                return candidate
    known = {file.stem for place in places for file in (*place.glob("*.patch"), *place.glob("*.series"))}
    if series:
        raise InputError(
            f"There is no patch {name!r} beside the series {series}, which lists it.",
            f"Give its path from the series' folder. {suggest(name, known)}",
        )
    raise InputError(f"There is no patch {name!r}.", suggest(name, known))


def _listed(series: Path) -> list[str]:
    text = series.read_text("utf-8-sig", "surrogateescape")
    if "\0" in text:
        raise InputError(f"The series {series} is not UTF-8 text.", "Save it as UTF-8.")
    lines = (re.split(r"(?<!\S)#", line)[0].strip() for line in text.splitlines())
    names = [line.replace("\\", "/") for line in lines if line]
    if not names:
        raise InputError(f"The series {series} lists no patch.", "Write one patch on each line.")
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"The series {series} lists {name} again.", "A patch applies once. Remove one.")
    return names
