"""Runs the user's own program with the agent inside any Python in it, and hears what the agent sends.

The program's processes may change user, so any user can reach the agent's folder. The socket is in a private
folder within it. Others cannot list that folder's random name, and only the program's environment has it."""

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

from ortpatch.recording.agent.ortpatch_agent import HEADER, VARIABLE
from ortpatch.recording.unwatched import Lookout
from ortpatch.support import process
from ortpatch.support.errors import InputError

AGENT_FOLDER = Path(__file__).with_name("agent")
AGENT = AGENT_FOLDER / "ortpatch_agent.py"
SURVIVORS = (
    "The program left processes running, which are not watched after it ends. Keep it in the foreground."
)
_MAX_PARENT_LENGTH = 48  # Linux allows a socket's whole path 107 bytes, and our own names take the rest.
_MIN_FREE_BYTES = 16 << 20
_MAX_MESSAGE_BYTES = 2 << 30
_RECEIVE_TIMEOUT = struct.pack("2l", 2, 0)  # In seconds, so that one stopped sender blocks no other.
_CREDENTIALS = struct.Struct("iII")  # SO_PEERCRED gives a pid, a uid and a gid.
_SIGNALS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


class Message(NamedTuple):
    fields: dict[str, Any]
    payload: bytes
    uid: int
    gid: int
    descriptors: list[int]  # Of open files that came with it. Whoever hears it must close them.


Hear = Callable[[Message], None]  # It is called in a thread of its own, and the program may be waiting.


class Watch:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder = folder
        self.private = folder / f"private-{secrets.token_hex(12)}"
        self.is_interrupted = False  # A signal came after the program had ended.
        self.has_survivors = False  # Processes of the program have outlived it.
        self.has_unwatched = False  # A process of the program loaded ORT, and was not watched.
        self._stack = stack
        stack.callback(self._remove)
        for name in ("sitecustomize.py", AGENT.name):
            shutil.copyfile(AGENT_FOLDER / name, folder / name)
            (folder / name).chmod(0o644)
        self.private.mkdir()
        self._missed = self.shared_file("missed", b"")  # Whoever misses something sets this file's time.
        os.utime(self._missed, (0, 0))
        # /proc/net/unix shows every user the path that a socket was bound to. That would give away the
        # private folder's name, so the socket is bound outside it, and then moved.
        self._listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(f"{folder}/socket")
        self._listener.listen(1 << 16)
        (folder / "socket").rename(self.private / "socket").chmod(0o666)
        self.private.chmod(0o711)
        folder.chmod(0o711)

    @property
    def has_missed(self) -> bool:
        """Whether the agent stood aside, or a message did not come whole."""
        return not self._missed.exists() or self._missed.stat().st_mtime > 0

    def shared_file(self, name: str, content: bytes) -> Path:
        """Makes a file that the program can write, whichever user it becomes."""
        file = self.private / name
        file.write_bytes(content)
        file.chmod(0o666)
        return file

    def shared_library(self, source: Path) -> Path:
        """Copies a library for the program to load, since another user may be unable to read the cache."""
        folder = self.folder / "lib"
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)
        if os.statvfs(folder).f_flag & os.ST_NOEXEC:  # A copy on a noexec mount would not load.
            (folder / source.name).symlink_to(source)
        else:
            shutil.copyfile(source, folder / source.name).chmod(0o755)
        return folder / source.name

    def close(self) -> None:
        """Removes the socket. The agent then does nothing more."""
        (self.private / "socket").unlink(missing_ok=True)

    def run(
        self,
        command: Sequence[str],
        variables: dict[str, str],
        hear: Hear,
        keep_stdout_clean: bool,
        mark: Path,
    ) -> int:
        """Runs the program to its end, and returns its exit status as a shell would.

        `mark` is the file that a process must have loaded to count as watched."""
        if not shutil.which(command[0]):
            raise InputError(
                f"{command[0]} is not a program that can be run.", "Check its name, path and mode."
            )
        env = {"ORT_DISABLE_TELEMETRY": "1", **os.environ, **variables}
        env["PYTHONPATH"] = search_path(self.folder, env.get("PYTHONPATH"))
        process.announce(command, env=env)
        stdout = sys.stderr.fileno() if keep_stdout_clean else None
        lookout = Lookout(mark)
        child = subprocess.Popen(
            command, env=env | {VARIABLE: str(self.private)}, stdout=stdout, close_fds=False
        )
        self._forward_signals(child)
        listening = threading.Thread(target=self._listen, args=[child, hear], daemon=True)
        listening.start()
        status = lookout.follow(child)
        self.close()
        listening.join()
        _, survivors = psutil.wait_procs(self._processes_of_program(), 0.5)
        self.has_survivors = bool(survivors)
        self.has_unwatched = lookout.has_found
        return 128 - status if status < 0 else status

    def _forward_signals(self, child: "subprocess.Popen[bytes]") -> None:
        """A signal must stop the program and not us, or a server that is stopped would give no result.

        The program must get each signal once. One that was sent to our whole process group, as Ctrl-C is,
        has reached it already. A handler is not told that, so a witness waits in the group: if the signal
        ends it too, the group had it."""
        witness = self._start_witness()

        def forward(number: int, _: object) -> None:
            nonlocal witness
            if child.returncode is not None:
                if number != signal.SIGHUP:  # A terminal that closes sends it twice.
                    self.is_interrupted = True
                return
            with suppress(subprocess.TimeoutExpired, ProcessLookupError):
                witness.wait(0.1)
                witness = self._start_witness()
                if os.getpgid(child.pid) == os.getpgrp():
                    return
            child.send_signal(number)

        for number in _SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:
                previous = signal.signal(number, forward)
                self._stack.callback(signal.signal, number, previous)

    def _start_witness(self) -> "subprocess.Popen[bytes]":
        command = ["/bin/sh", "-c", "trap exit QUIT; read -r _"]
        return self._stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL)
        )

    def _processes_of_program(self) -> list[psutil.Process]:
        """They are known by their environment, since an orphan is no longer our descendant."""
        return [
            candidate
            for candidate in psutil.process_iter(["environ"])
            if (candidate.info["environ"] or {}).get(VARIABLE) == str(self.private)
        ]

    def _remove(self) -> None:
        """A survivor's LD_PRELOAD still names our libraries. If they were gone, the loader would print an
        error in each command that it starts, so they stay."""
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
                except Exception:  # If this thread died, the program would wait for it.
                    with suppress(OSError):
                        os.utime(self._missed)

    def _receive(self) -> Message:
        with self._listener.accept()[0] as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, _RECEIVE_TIMEOUT)
            header, descriptors, *_ = socket.recv_fds(connection, HEADER.size, 1)
            text_size, payload_size = HEADER.unpack(header)
            text = _read_exactly(connection, text_size)
            payload = _read_exactly(connection, payload_size)
            sender = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        _, uid, gid = _CREDENTIALS.unpack(sender)
        return Message(json.loads(text), payload, uid, gid, descriptors)


def _read_exactly(connection: socket.socket, size: int) -> bytes:
    if not 0 <= size <= _MAX_MESSAGE_BYTES:
        raise ValueError(f"a message claims to have {size} bytes")
    content = b""
    while len(content) < size:
        more = connection.recv(size - len(content), socket.MSG_WAITALL)
        if not more:
            raise EOFError
        content += more
    return content


@contextmanager
def watching() -> Iterator[Watch]:
    parents = [Path(tempfile.gettempdir()), Path("/tmp"), Path("/dev/shm")]
    parent = next(filter(_can_hold_the_agent, parents), "/tmp")
    with ExitStack() as stack:
        yield Watch(Path(tempfile.mkdtemp(prefix="ortpatch-", dir=parent)), stack)


def _can_hold_the_agent(folder: Path) -> bool:
    return (
        not set(str(folder)) & set(" :;")  # The loader and Python split their variables at these.
        and len(bytes(folder)) <= _MAX_PARENT_LENGTH
        and os.access(folder, os.W_OK)
        and all(part.stat().st_mode & 0o001 for part in (folder, *folder.parents))  # Any user can enter.
        and shutil.disk_usage(folder).free > _MIN_FREE_BYTES
    )


def search_path(*parts: object) -> str:
    """A value for a variable such as PYTHONPATH, where an empty part would mean the working directory."""
    return ":".join(str(part) for part in parts if part)
