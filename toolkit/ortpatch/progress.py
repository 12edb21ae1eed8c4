"""The hook through which library code reports progress. It is silent until the CLI installs a listener."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from ortpatch.redact import redact


class Listener:
    def note(self, text: str) -> None: ...

    def begin(self, title: str) -> None: ...

    def advance(self, fraction: float, detail: str) -> None: ...

    def end(self, title: str, seconds: float, succeeded: bool) -> None: ...


_listener = Listener()


def install(listener: Listener) -> None:
    global _listener
    _listener = listener


def note(text: str) -> None:
    _listener.note(redact(text))


def advance(fraction: float, detail: str) -> None:
    _listener.advance(fraction, detail)


@contextmanager
def step(title: str) -> Iterator[None]:
    title, started, succeeded = redact(title), time.monotonic(), False
    _listener.begin(title)
    try:
        yield
        succeeded = True
    finally:
        _listener.end(title, time.monotonic() - started, succeeded)


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
