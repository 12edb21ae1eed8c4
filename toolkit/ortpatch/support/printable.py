"""Keeps users' text from acting on a terminal, a page or a shell."""

import os
import re
import shlex
from collections.abc import Iterable

# Control characters but tab and newline, marks that turn text around, and bytes that were not UTF-8.
_HIDDEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    return _HIDDEN.sub(lambda match: _escape(ord(match[0])), text)


def _escape(code: int) -> str:
    if 0xDC80 <= code <= 0xDCFF:  # Python keeps a byte that is not UTF-8 as one of these surrogates.
        code -= 0xDC00
    return f"\\x{code:02x}" if code < 256 else f"\\u{code:04x}"


def plural(number: int, one: str, several: str = "") -> str:
    """Such as "1 plan" and "1,200 plans". `several` is for a noun that does not just take an s."""
    if number == 1:
        return f"1 {one}"
    return f"{number:,} {several or one + 's'}"


def typed(words: Iterable[object]) -> str:
    """As they could be typed into bash."""
    return " ".join(map(quoted, words))


def quoted(word: object) -> str:
    text = str(word)
    if not _HIDDEN.search(text) and "\n" not in text:
        return shlex.quote(text)
    plain = (chr(b) if 32 <= b < 127 and b not in b"'\\" else f"\\x{b:02x}" for b in os.fsencode(text))
    return f"$'{''.join(plain)}'"
