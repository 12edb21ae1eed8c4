"""Standard streams that may be closed, full or cut off. The work goes on, and the loss is told at the end."""

import errno
import io
import os
import select
import signal
import sys
from typing import Any


class _Stream(io.FileIO):
    failures: dict[int, OSError] = {}

    def write(self, data: Any) -> int:
        try:
            # A pipe that the caller set not to block answers None while it is full.
            while (written := super().write(data)) is None:
                select.select([], [self], [])
            return written
        except OSError as error:
            self.failures.setdefault(self.fileno(), error)
            return len(data)


def protect() -> None:
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        old = getattr(sys, name)
        if not old:
            # It was closed, and the kernel would give its number to the next file that we open.
            os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
        if number:
            binary = io.BufferedWriter(_Stream(number, "w", closefd=False))
            encoding = old.encoding if old else "utf-8"
            setattr(sys, name, io.TextIOWrapper(binary, encoding, "replace", line_buffering=True))


def settle(status: int) -> int:
    """The exit status, which is not 0 if the answer was lost. A reader that has left needs no message."""
    sys.stdout.flush()
    error = _Stream.failures.get(1)
    if not error:
        return status
    if error.errno == errno.EPIPE:
        return status or 128 + signal.SIGPIPE
    why = "it is closed" if error.errno == errno.EBADF else str(error.strerror).lower()
    print(f"error: Standard output could not be written: {why}.", file=sys.stderr)
    print("Send it elsewhere. Any files that the command wrote are whole.", file=sys.stderr)
    return status or 3
