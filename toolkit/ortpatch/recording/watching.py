"""Runs the user's own program with `guest/` inside any Python in it, and hears what that sends.

Workers may change user, so any user can reach the guest's folder. Only the program's environment holds the
name of the private folder within it, which nobody else can list."""

import json
import os
import secrets
import select
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from ortpatch.recording.guest.ortpatch_guest import SIZES, VARIABLE
from ortpatch.support import process
from ortpatch.support.errors import InputError
from ortpatch.support.records import Record

CUDA = "CUDAExecutionProvider"
GUEST = Path(__file__).with_name("guest")
_LONGEST_TEMPORARY, _ROOM, _MAX_MESSAGE = 48, 16 << 20, 2 << 30  # A socket's whole path has 107 bytes.
_SIGNALS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_CREDENTIALS = struct.Struct("iII")


SURVIVORS = (
    "The program left processes running, which are not watched after it ends. Keep it in the foreground."
)


class SessionNote(Record):
    """What the guest saw as a session started."""

    id: str
    model: str
    package: Path
    version: str
    # Providers with their options: as the program asked, as ORT's Python passed them on, and as in force.
    asked: dict[str, dict[str, object]]
    given: dict[str, dict[str, object]]
    got: dict[str, dict[str, object]]
    deterministic: bool


class Message(NamedTuple):
    fields: dict[str, Any]
    payload: bytes
    uid: int
    gid: int


Hear = Callable[[Message], None]  # It is called in a thread of its own, and the program may be waiting.


class Watch:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self.private = folder, folder / f"private-{secrets.token_hex(12)}"
        self.is_hurried = self.has_survivors = False  # Those are processes of the program that outlive it.
        self._stack, self._witnesses = stack, list["subprocess.Popen[bytes]"]()
        stack.callback(self._remove)
        for name in ("sitecustomize.py", "ortpatch_guest.py"):
            shutil.copyfile(GUEST / name, folder / name)
            (folder / name).chmod(0o644)
        self.private.mkdir()
        self._missed = self.shared_file("missed", b"")
        os.utime(self._missed, (0, 0))
        self._listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(f"{folder}/socket")  # Any user can read the name that it is bound to.
        self._listener.listen(1 << 16)
        (folder / "socket").rename(self.private / "socket").chmod(0o666)
        self.private.chmod(0o711)
        folder.chmod(0o711)

    @property
    def has_missed(self) -> bool:
        """Whether the guest stood aside, or a message did not come whole."""
        return not self._missed.exists() or self._missed.stat().st_mtime > 0

    def shared_file(self, name: str, content: bytes) -> Path:
        """One that the program can write, whichever user it becomes."""
        (file := self.private / name).write_bytes(content)
        file.chmod(0o666)
        return file

    def library(self, source: Path) -> Path:
        """A copy, since another user may not be able to read the cache."""
        (folder := self.folder / "lib").mkdir(exist_ok=True)
        folder.chmod(0o755)
        if os.statvfs(folder).f_flag & os.ST_NOEXEC:
            (folder / source.name).symlink_to(source)
        else:
            shutil.copyfile(source, folder / source.name).chmod(0o755)
        return folder / source.name

    def close(self) -> None:
        """The guest then does nothing more."""
        (self.private / "socket").unlink(missing_ok=True)

    def run(
        self, command: Sequence[str], changes: dict[str, str], hear: Hear, keep_stdout_clean: bool
    ) -> int:
        """Signals are the program's, so a stopped server gives its result. Later ones only hurry us."""
        if not shutil.which(command[0]):
            raise InputError(
                f"{command[0]} is not a program that can be run.", "Check its name, path and mode."
            )
        env = {"ORT_DISABLE_TELEMETRY": "1", **os.environ, **changes}
        env["PYTHONPATH"] = joined(self.folder, env.get("PYTHONPATH"))
        process.announce(command, env=env)
        stdout = sys.stderr.fileno() if keep_stdout_clean else None
        child = subprocess.Popen(
            command, env=env | {VARIABLE: str(self.private)}, stdout=stdout, close_fds=False
        )

        self._witnesses.append(self._witness())

        def take(number: int, _: object) -> None:
            if child.returncode is not None:
                self.is_hurried |= number != signal.SIGHUP  # A terminal that closes sends it twice.
                return
            with suppress(subprocess.TimeoutExpired, ProcessLookupError):
                self._witnesses[-1].wait(0.1)
                self._witnesses.append(self._witness())
                if os.getpgid(child.pid) == os.getpgrp():
                    return
            child.send_signal(number)

        for number in _SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:
                self._stack.callback(signal.signal, number, signal.signal(number, take))
        listening = threading.Thread(target=self._listen, args=[child, hear], daemon=True)
        listening.start()
        status = child.wait()
        self.close()
        listening.join()
        marked = [
            p
            for p in psutil.process_iter(["environ"])
            if (p.info["environ"] or {}).get(VARIABLE) == str(self.private)
        ]
        self.has_survivors = bool(psutil.wait_procs(marked, 0.5)[1])
        return 128 - status if status < 0 else status

    def _witness(self) -> "subprocess.Popen[bytes]":
        """It ends at a signal to our whole group, which the program has had already. Others are passed on."""
        command = ["/bin/sh", "-c", "trap exit QUIT; read -r _"]
        return self._stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL)
        )

    def _remove(self) -> None:
        """The loader would print an error in each later command of a survivor, if its libraries were gone."""
        keeps_libraries = self.has_survivors and (self.folder / "lib").exists()
        shutil.rmtree(self.private if keeps_libraries else self.folder, ignore_errors=True)

    def _listen(self, child: "subprocess.Popen[bytes]", hear: Hear) -> None:
        waiting = select.poll()
        waiting.register(self._listener, select.POLLIN)
        while child.returncode is None or waiting.poll(0):
            if not waiting.poll(0):
                waiting.poll(20)
                # So that messages gather, as waking us costs the program more than sending.
                time.sleep(0.002)
            else:
                try:
                    hear(self._receive())
                except Exception:  # The program must not wait for a listener that has died.
                    with suppress(OSError):
                        os.utime(self._missed)

    def _receive(self) -> Message:
        with self._listener.accept()[0] as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("2l", 2, 0))

            def read(size: int) -> bytes:
                content = b""
                while len(content) < size <= _MAX_MESSAGE and (
                    more := connection.recv(size - len(content), socket.MSG_WAITALL)
                ):
                    content += more
                if len(content) != size:
                    raise EOFError
                return content

            text, payload = map(read, SIZES.unpack(read(SIZES.size)))
            sender = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        return Message(json.loads(text), payload, *_CREDENTIALS.unpack(sender)[1:])


@contextmanager
def watching() -> Iterator[Watch]:
    parent = next(filter(_suits, map(Path, (tempfile.gettempdir(), "/tmp", "/dev/shm"))), "/tmp")
    with ExitStack() as stack:
        yield Watch(Path(tempfile.mkdtemp(prefix="ortpatch-", dir=parent)), stack)


def _suits(folder: Path) -> bool:
    """The loader and Python split their variables at spaces and colons."""
    return (
        not set(str(folder)) & set(" :;")
        and len(bytes(folder)) <= _LONGEST_TEMPORARY
        and os.access(folder, os.W_OK)
        and all(part.stat().st_mode & 0o001 for part in (folder, *folder.parents))
        and shutil.disk_usage(folder).free > _ROOM
    )


def joined(*parts: object) -> str:
    return ":".join(str(part) for part in parts if part)
