"""Lets a patch apply to files whose line ends differ from its own, and keeps theirs."""

import difflib
import re

from ortpatch.values.trees import File


def plain(file: File | None) -> File | None:
    return file and File(content=file.content.replace(b"\r\n", b"\n"), kind=file.kind)


def restored(new: File | None, old: File | None) -> File | None:
    """Unchanged lines keep their ends, and new lines take the file's usual one."""
    if new is None or old is None or b"\r\n" not in old.content:
        return new
    old_lines, new_lines = (re.findall(rb"[^\n]*\n|[^\n]+", file.content) for file in (old, new))
    usual = b"\r\n" if 2 * old.content.count(b"\r\n") >= old.content.count(b"\n") else b"\n"
    lines = [line.replace(b"\n", usual) for line in new_lines]
    matcher = difflib.SequenceMatcher(
        None, [line.replace(b"\r\n", b"\n") for line in old_lines], new_lines, False
    )
    for in_old, in_new, length in matcher.get_matching_blocks():
        lines[in_new : in_new + length] = old_lines[in_old : in_old + length]
    return File(content=b"".join(lines), kind=new.kind)
