"""Progress on standard error: a live bar on a terminal, plain lines elsewhere."""

import os
import sys
import time

import click

from ortpatch.support import progress
from ortpatch.support.printable import visible

_SECONDS_BETWEEN_LINES = 30


class _Display(progress.Listener):
    verbose = False

    def command(self, text: str) -> None:
        if self.verbose:
            self.note(f"$ {text}")


class PlainLines(_Display):
    def __init__(self) -> None:
        self._depth, self._last_line = 0, 0.0
        self._folds = os.environ.get("GITHUB_ACTIONS") == "true"

    def note(self, text: str) -> None:
        click.echo("  " * self._depth + visible(text), err=True)
        self._last_line = time.monotonic()

    def begin(self, title: str) -> None:
        self.note(f"::group::{title}" if self._folds and not self._depth else f"{title}...")
        self._depth += 1

    def advance(self, fraction: float, detail: str) -> None:
        if time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self.note(detail)

    def end(self, title: str, seconds: float, succeeded: bool) -> None:
        if succeeded and seconds >= 5:
            self.note(f"took {progress.duration(seconds)}")
        self._depth -= 1
        if self._folds and not self._depth:
            self.note("::endgroup::")


class LiveBar(_Display):
    def __init__(self) -> None:
        from rich import progress as rich
        from rich.console import Console

        title, detail = (
            rich.TextColumn(f"{{task.{field}}}", markup=False) for field in ("description", "fields[detail]")
        )
        console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        columns = (rich.SpinnerColumn(), title, rich.BarColumn(20), detail, rich.TimeElapsedColumn())
        self._bars = rich.Progress(*columns, console=console, transient=True, redirect_stdout=False)

    def note(self, text: str) -> None:
        self._bars.console.print(visible(text), soft_wrap=True)

    def begin(self, title: str) -> None:
        self._bars.start()
        self._bars.add_task(visible(title), total=None, detail="")

    def advance(self, fraction: float, detail: str) -> None:
        for task in self._bars.task_ids[-1:]:
            self._bars.update(task, total=1, completed=fraction, detail=detail)

    def end(self, title: str, seconds: float, succeeded: bool) -> None:
        self._bars.remove_task(self._bars.task_ids[-1])
        if not self._bars.task_ids:
            self._bars.stop()
        if succeeded:
            self.note(f"{title}: {progress.duration(seconds)}")


def listener(verbose: bool) -> progress.Listener:
    shown = LiveBar() if sys.stderr.isatty() and not os.environ.get("CI") else PlainLines()
    shown.verbose = verbose
    return shown
