"""How code reports progress: to the listener of the current call. By default nobody listens."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ortpatch.support.redact import redact


class Listener:
    def note(self, text: str) -> None: ...

    def command(self, text: str) -> None: ...

    def begin(self, title: str) -> None: ...

    def advance(self, fraction: float, detail: str) -> None: ...

    def end(self, title: str, seconds: float, succeeded: bool) -> None: ...


class WithoutSteps(Listener):
    """For work in the background. Steps are shown nested, so its own would seem part of another's."""

    def __init__(self, shown: Listener) -> None:
        self._shown = shown

    def note(self, text: str) -> None:
        self._shown.note(text)

    def command(self, text: str) -> None:
        self._shown.command(text)


listener = ContextVar("listener", default=Listener())  # noqa: B039 - it has no state.


@contextmanager
def listening(to: Listener) -> Iterator[None]:
    """Calls in this block, in this thread or task, report to this listener."""
    token = listener.set(to)
    try:
        yield
    finally:
        listener.reset(token)


def note(text: str) -> None:
    listener.get().note(redact(text))


def idle_key(key: str, why: str) -> None:
    """Warns of a key that cannot act. A flag would be refused, but stored matrix files must keep opening."""
    note(f"warning: {key} is not used: {why}.")


def advance(fraction: float, detail: str) -> None:
    listener.get().advance(fraction, detail)


@contextmanager
def step(title: str) -> Iterator[None]:
    title, started, succeeded = redact(title), time.monotonic(), False
    listener.get().begin(title)
    try:
        yield
        succeeded = True
    finally:
        listener.get().end(title, time.monotonic() - started, succeeded)


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
