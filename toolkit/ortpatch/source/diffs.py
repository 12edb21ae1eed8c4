"""Picks the diffs out of a patch's text, and makes sure that the rest asks for no change.

git passes in silence over all that it does not take for a diff, such as the lines beyond a hunk's count, or
a file that `diff -r` only names. So it is given only what was read here.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from ortpatch.support.errors import InputError

_NAMES = rb"--- .*\n\+\+\+ .*\n"
_GIT_FIELDS = rb"(?:(?:(?:old|new|new file|deleted file) mode|copy|rename|\w*similarity index|index) .*\n)*"
_BINARY = rb"GIT binary patch.*\n(?:(?:literal|delta) .*\n(?:\S.*\n)+(?:[ \r]*\n)?)+"
HEADING = re.compile(rb"(?m)^(?:diff --git .*\n%b(?:%b|%b)?|%b)" % (_GIT_FIELDS, _NAMES, _BINARY, _NAMES))
_HUNK = re.compile(rb"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@.*\n")
_LINE = re.compile(rb".*\n")
# What tools write right below a hunk. Other text there may be the end of a line that a mailer wrapped.
_BELOW_A_HUNK = re.compile(rb"\s*$|diff |Index: |[-=_`~]{2,}\s*$|Common subdirectories: |.* are identical")
_WHOLE = "Make it again with `git diff --binary`, and pass it on as a file."
_NAMED = "Make it with `git diff --binary` or `diff -ruNa`. If that file does not matter, delete the line."
# For text outside the diffs: how a line starts, what is wrong with it, and the cure.
_PASSED_OVER = [
    (rb"Only in .+: |(Binary files|Files|Symbolic links) .+ differ\s*$", "only names a file", _NAMED),
    (rb"File .+ while file |Binary file .+ has changed", "only names a file", _NAMED),
    (rb"Cannot display: |Property changes on: |\* Unmerged path ", "only names a change", _WHOLE),
    (rb"Submodule \S+ ([0-9a-f]+\.\.|contains )", "changes a submodule", "Leave that part out of it."),
    (rb"diff --(cc|combined) |@@@ -", "holds the combined diff of a merge", _WHOLE),
    (rb"\*\*\* \d+(,\d+)? \*{4}|[\d,]+[acd][\d,]+\s*\n[<>] ", "holds a diff that is not unified", _WHOLE),
    (rb"\x1b\[[\d;]*m(diff|---|@@) ", "holds a terminal's colour codes", "Make it with --color=never."),
    (rb"@@ ", "is malformed: it has a hunk that belongs to no file", _WHOLE),
    (rb"[^\w\n]+(diff --git |@@ -\d)", "holds a diff that is indented or quoted", _WHOLE),
]


@dataclass(frozen=True)
class Hunk:
    header: bytes
    lines: tuple[bytes, ...]

    @property
    def signs(self) -> set[bytes]:
        return {line[:1] for line in self.lines}


@dataclass(frozen=True)
class FileDiff:
    heading: bytes
    hunks: tuple[Hunk, ...]

    @property
    def text(self) -> bytes:
        return self.heading + b"".join(hunk.header + b"".join(hunk.lines) for hunk in self.hunks)

    def with_lines(self, edit: Callable[[bytes], bytes]) -> "FileDiff":
        hunks = []
        for hunk in self.hunks:
            lines = [line if line.startswith(b"\\") else line[:1] + edit(line[1:]) for line in hunk.lines]
            hunks.append(Hunk(hunk.header, tuple(lines)))
        return FileDiff(self.heading, tuple(hunks))


def read(patch: str, text: bytes) -> tuple[list[FileDiff], list[bytes]]:
    """The diffs of one commit, and the text above each and below the last. `text` ends with a newline."""
    diffs = []
    gaps = []
    at = 0
    while heading := HEADING.search(text, at):
        gaps.append(text[at : heading.start()])
        at = heading.end()
        hunks = []
        while header := _HUNK.match(text, at):
            hunk, at = _hunk(patch, text, header)
            hunks.append(_as_written(patch, hunk, heading[0]))
        diffs.append(FileDiff(re.sub(rb"(?<![ \r])[ \r]+\n", b"\n", heading[0]), tuple(hunks)))
    gaps.append(text[at:])
    # A commit's message is free text, and a blank line parts it from what a tool wrote.
    has_message = re.search(rb"(?m)^(Subject:|commit [0-9a-f]{40})", gaps[0])
    above = _paragraphs(gaps[0])[-1] if has_message and diffs else gaps[0]
    for gap in (above, *gaps[1:]):
        _require_no_change_in(patch, gap)
    _require_no_remark_on_folders(patch, gaps)
    for diff, below in zip(diffs, gaps[1:], strict=True):
        _require_whole(patch, diff, below)
    return diffs, gaps


def _hunk(patch: str, text: bytes, header: re.Match[bytes]) -> tuple[Hunk, int]:
    """The hunk below `header`, and where it ends."""
    old, new = (int(count or 1) for count in header.groups())
    at = header.end()
    lines = []
    while old or new or text.startswith(b"\\ ", at):
        match = _LINE.match(text, at)
        if not match:
            raise _error(patch, "is malformed: it ends within a hunk", header[0], _WHOLE)
        line = match[0]
        if line[:1] in b" \r\n-":  # Editors trim the space that marks an empty line of context.
            old -= 1
        if line[:1] in b" \r\n+":
            new -= 1
        if line[:1] not in b" \r\n-+\\" or min(old, new) < 0:
            raise _error(patch, "is malformed: a line does not fit the counts of its hunk", line, _WHOLE)
        lines.append(line)
        at = match.end()
    return Hunk(header[0], tuple(lines)), at


def _as_written(patch: str, hunk: Hunk, heading: bytes) -> Hunk:
    """No tool ends a hunk's header with a space or a CR. So an editor did that, and to the other lines too.
    Elsewhere they belong to the file."""
    added = _trailing(hunk.header)
    endings = [_trailing(line) for line in hunk.lines if line.strip()]
    if b" " in added and not any(b" " in ending for ending in endings):
        added = added.lstrip(b" ")
    is_even = added == _trailing(heading) and all(ending.endswith(added) for ending in endings)
    if b" " in added and not is_even:
        raise _error(patch, "has uneven trailing spaces, which may or may not be meant", hunk.header, _WHOLE)
    lines = [line.removesuffix(b"\n").removesuffix(added) or b" " for line in hunk.lines]
    return Hunk(hunk.header.rstrip() + b"\n", tuple(line + b"\n" for line in lines))


def _trailing(line: bytes) -> bytes:
    return line[len(line.rstrip(b" \r\n")) : -1]


def _paragraphs(text: bytes) -> list[bytes]:
    return re.split(rb"(?m)^[ \r]*\n", text)


def _require_no_change_in(patch: str, gap: bytes) -> None:
    for start, fault, cure in _PASSED_OVER:
        match = re.search(rb"(?m)^(?:%b)" % start, gap)
        if match:
            raise _error(patch, fault, gap[match.start() :], cure)


def _require_no_remark_on_folders(patch: str, gaps: list[bytes]) -> None:
    """`diff -r` writes "Only in" and its kin in the user's language. In any, they name a folder that it
    compared, and no blank line parts them from the diffs."""
    command = re.search(rb'(?m)^diff -.* "?([^/\s"]+)/\S+ "?([^/\s"]+)/\S+\s*$', b"".join(gaps))
    if not command:
        return
    folder = re.compile(rb"(?<![\w/.-])(%b|%b)(/| ?:)" % (re.escape(command[1]), re.escape(command[2])))
    beside_diffs = [_paragraphs(gap)[-1] for gap in gaps[:-1]] + [_paragraphs(gap)[0] for gap in gaps[1:]]
    for line in b"".join(beside_diffs).splitlines():
        is_field = re.match(rb"[\w-]+:|\s", line)
        if folder.search(line) and not is_field and not _BELOW_A_HUNK.match(line):
            raise _error(patch, "only names a file", line, _NAMED)


def _require_whole(patch: str, diff: FileDiff, below: bytes) -> None:
    if not diff.hunks:
        # These are the hashes of an empty file, which is made or deleted without a hunk.
        is_promised = re.search(rb"(?m)^(\+\+\+ |index (?!(0+\.\.)?(e69d|473a)))", diff.heading)
        if diff.heading.count(b"\n") == 1 or (is_promised and b"\nGIT binary patch" not in diff.heading):
            raise _error(patch, "is malformed: no change follows a file's name", diff.heading, _WHOLE)
        return
    # A line of dashes starts a mail's signature.
    beyond = re.match(rb"(?:(?: .*|\r*)\n)*+(?!--+\s*\n)([-+].*)", below)
    if beyond:
        raise _error(patch, "is malformed: a line lies beyond the counts of its hunk", beyond[1], _WHOLE)
    if diff.text.split(b"\n")[-2].startswith(b"+") and not _BELOW_A_HUNK.match(below.partition(b"\n")[0]):
        cure = "If it is the end of the line above, join them. If not, put a blank line between them."
        raise _error(patch, "has text right below a line that it adds", below, cure)


def _error(patch: str, fault: str, at: bytes, cure: str) -> InputError:
    line = at.partition(b"\n")[0].rstrip().decode(errors="replace")
    return InputError(f"The patch {patch} {fault}.\n  {line[:300]}", cure)
