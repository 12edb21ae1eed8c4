"""Child processes that never outlive the toolkit, even when it is killed."""

import os
import re
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from ortpatch.support import progress
from ortpatch.support.errors import DiskFullError, OrtpatchError, TimedOutError
from ortpatch.support.printable import quoted, typed
from ortpatch.support.redact import hosts_only, redact

Command = Sequence[str | Path]
Environment = Mapping[str, str | None]  # Changes to the toolkit's own. None removes a variable.

# The watchdog's input closes when the toolkit ends, however it ends. SIGTERM comes first because ninja
# keeps its compilers in groups of their own, and must be given the time to stop them.
_WATCHDOG = 'read -r _ || { kill -s TERM -- "-$1" && sleep 3 && kill -s KILL -- "-$1"; }'


@dataclass
class _Pool:
    running: set[int] = field(default_factory=set)  # The process groups that its threads have started.
    is_closed: bool = False


_pools: ContextVar[tuple[_Pool, ...]] = ContextVar("pools", default=())  # Those that this thread works for.


@contextmanager
def pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """Threads that belong to this call. Ctrl-C does not reach them, so their children are stopped here, and
    they can start no more."""
    listener, this = progress.listener.get(), _Pool()
    pools = (*_pools.get(), this)

    def adopt() -> None:
        progress.listener.set(listener)
        _pools.set(pools)

    executor = ThreadPoolExecutor(threads, initializer=adopt)
    try:
        yield executor
    finally:
        this.is_closed = True
        executor.shutdown(wait=False, cancel_futures=True)
        while this.running:
            with suppress(ProcessLookupError, KeyError):
                os.killpg(this.running.pop(), signal.SIGTERM)


def announce(command: Command, cwd: Path | None = None, env: Environment | None = None) -> None:
    """Tells the listener the command as it could be typed, with the variables that are set for it."""
    changed = [
        (name, value) for name, value in (env or {}).items() if value and value != os.environ.get(name)
    ]
    words = [f"cd {quoted(cwd)} &&"] if cwd else []
    words += [f"{name}={quoted(hosts_only(value))}" for name, value in changed]
    progress.listener.get().command(" ".join([*words, typed(redact(str(word)) for word in command)]))


@contextmanager
def guarded(child: "subprocess.Popen[str] | subprocess.Popen[bytes]") -> Iterator[None]:
    """Stops the process group that `child` leads when the block, or the toolkit, ends."""
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG, "watchdog", str(child.pid)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as watchdog:
        try:
            for each in _pools.get():
                each.running.add(child.pid)
                if each.is_closed:
                    raise CancelledError
            yield
        finally:
            for each in _pools.get():
                each.running.discard(child.pid)
            if child.poll() is None:
                with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(child.pid, signal.SIGTERM)
                    child.wait(3)
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
                child.wait()
            watchdog.communicate(b"done\n")


@contextmanager
def start(
    command: Command, *, cwd: Path | None = None, env: Environment | None = None
) -> Iterator["subprocess.Popen[str]"]:
    """A running command with its two output streams joined."""
    announce(command, cwd, env)
    try:
        child = subprocess.Popen(
            command,
            cwd=cwd,
            env={name: value for name, value in {**os.environ, **(env or {})}.items() if value is not None},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
    except FileNotFoundError:
        raise OrtpatchError(f"{command[0]} was not found.", "Install it, or put it on PATH.") from None
    with child, guarded(child):
        yield child


def run(
    command: Command, *, cwd: Path | None = None, env: Environment | None = None, timeout: float | None = None
) -> subprocess.CompletedProcess[str]:
    with start(command, cwd=cwd, env=env) as child:
        try:
            output, _ = child.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise TimedOutError(f"{Path(command[0]).name} did not finish in {timeout:.0f} s.") from None
    return subprocess.CompletedProcess(command, child.returncode, redact(output))


def check(
    command: Command, failure: str, cure: str = "", *, cwd: Path | None = None, env: Environment | None = None
) -> str:
    """The command's output. If it fails, an error with `failure` and the end of that output."""
    finished = run(command, cwd=cwd, env=env)
    if finished.returncode and "No space left on device" in finished.stdout:
        raise DiskFullError(failure)
    if finished.returncode:
        raise OrtpatchError(f"{failure}\n{tail(finished.stdout)}", cure)
    return finished.stdout


def tail(output: str, lines: int = 10) -> str:
    plain = re.sub(r"\x1b\[[0-9;]*m", "", output)  # ORT colours its log, even into a pipe.
    return "\n".join(f"  {line[:600]}" for line in plain.strip().splitlines()[-lines:])
