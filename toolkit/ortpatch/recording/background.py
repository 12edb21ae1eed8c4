"""Processes that work for the recorder, and take only what the program leaves of processors and memory."""

import os
import pickle
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import psutil

_MAX_STARTS = 8
_TRIES = 3  # For each request.
_SHORTEST_SAMPLE_SECONDS = 0.4  # Of its use of the processor.


class BackgroundProcess:
    """It answers pickled requests. Ctrl-C does not reach it, and it ends when its input closes."""

    def __init__(self, command: Sequence[str | Path], user: dict[str, Any] | None = None) -> None:
        self.has_idle_priority = True
        self.starts = 0
        self._command = command
        self._user = user or {}
        self._process: subprocess.Popen[bytes] | None = None
        self._is_working = False
        self._sampled_at = 0.0
        self._cpu_seconds = 0.0

    def start(self) -> "subprocess.Popen[bytes]":
        self.starts += 1
        self._process = subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=os.environ | {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"},
            process_group=0,
            **self._user,
        )
        with suppress(OSError):  # If memory runs out, Linux must kill this process, and not the program.
            Path(f"/proc/{self._process.pid}/oom_score_adj").write_text("1000")
        if self.has_idle_priority:
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, self._process.pid, 19)
                os.sched_setscheduler(self._process.pid, os.SCHED_IDLE, os.sched_param(0))
        return self._process

    def ask(self, request: Callable[[], Iterable[object]], read: Callable[[IO[bytes]], Any]) -> Any:
        """Its answer, or a text that says why there is none. `request` gives the parts to send, one by one.

        A process that ends is started again. It has then lost its state, so `request` is called anew."""
        why = "Its process ended early."
        self._is_working = True
        try:
            for _ in range(_TRIES):
                if not self._process and self.starts >= _MAX_STARTS:
                    break
                try:
                    process = self._process or self.start()
                    assert process.stdin and process.stdout
                    for part in request():
                        pickle.dump(part, process.stdin, 4)  # Any Python from 3.4 on reads this protocol.
                    process.stdin.flush()
                    return read(process.stdout)
                except (OSError, EOFError, ValueError, pickle.UnpicklingError) as error:
                    if not self._process:
                        why = f"Its process did not start: {error}"
                    self._stop()
            return why
        finally:
            self._is_working = False

    def hurry(self, even_if_not_starved: bool = False) -> None:
        """Gives it normal priority, if it has had under half a core since the last call.

        Only root may raise a priority, so the process is killed, and `ask` starts another."""
        process = self._process
        if not (process and self.has_idle_priority and self._is_working):
            return
        now = time.monotonic()
        elapsed = now - self._sampled_at
        if elapsed < _SHORTEST_SAMPLE_SECONDS:
            return
        with suppress(psutil.Error):
            times = psutil.Process(process.pid).cpu_times()
            cpu_seconds = times.user + times.system
            is_starved = self._sampled_at > 0 and cpu_seconds - self._cpu_seconds < elapsed / 2
            self._sampled_at = now
            self._cpu_seconds = cpu_seconds
            if is_starved or even_if_not_starved:
                self.has_idle_priority = False
                process.kill()

    def close(self) -> None:
        self.starts = _MAX_STARTS  # So that `ask`, in another thread, starts no other.
        self._stop()

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError, ValueError), process:
                process.kill()
