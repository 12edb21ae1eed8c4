"""Runs the user's own program, with `guest/` on the path of any Python in it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ortpatch import process
from ortpatch.errors import InputError
from ortpatch.records import Record

CUDA = "CUDAExecutionProvider"
_LONGEST_TEMPORARY = 60  # A socket's whole path has 107 bytes.


class SessionNote(Record):
    """What the guest saw as a session started."""

    number: int | None
    package: Path
    version: str
    asked: dict[str, dict[str, object]]  # Providers, with their options.
    got: list[str]
    deterministic: bool


@contextmanager
def guest_folder() -> Iterator[Path]:
    # The loader and Python split their variables at spaces and colons, so it must have neither.
    usual = tempfile.gettempdir()
    is_plain = not set(usual) & set(" :;") and len(os.fsencode(usual)) <= _LONGEST_TEMPORARY
    with tempfile.TemporaryDirectory(
        prefix="ortpatch-", dir=usual if is_plain else "/tmp", ignore_cleanup_errors=True
    ) as folder:
        for file in Path(__file__).with_name("guest").glob("[!_]*.py"):
            shutil.copy(file, folder)
        yield Path(folder)


def session_notes(folder: Path) -> list[SessionNote]:
    file = folder / "sessions"
    lines = file.read_bytes().split(b"\n")[:-1] if file.exists() else []
    return [SessionNote.model_validate(json.loads(line)) for line in lines]


def joined(*parts: object) -> str:
    return ":".join(str(part) for part in parts if part)


def run(command: Sequence[str], folder: Path, changes: dict[str, str], keep_stdout_clean: bool) -> int:
    """The program keeps the terminal and takes Ctrl-C itself, so a stopped server still gives its result."""
    if not shutil.which(command[0]):
        raise InputError(f"{command[0]} is not a program that can be run.", "Check its name, path and mode.")
    env = {"ORT_DISABLE_TELEMETRY": "1", **os.environ, **changes}
    env["PYTHONPATH"] = joined(folder, env.get("PYTHONPATH"))
    process.announce(command, env=env)
    stdout = sys.stderr.fileno() if keep_stdout_clean else None
    with subprocess.Popen(command, env=env, stdout=stdout, close_fds=False) as child:
        previous = {
            signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN),
            signal.SIGTERM: signal.signal(signal.SIGTERM, lambda number, _: child.send_signal(number)),
        }
        try:
            status = child.wait()
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
    return 128 - status if status < 0 else status
