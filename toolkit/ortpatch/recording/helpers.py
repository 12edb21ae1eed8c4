"""Processes that work for the recorder, and take only what the program leaves of processors and memory."""

import os
import pickle
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import psutil

_MOST_STARTS = 8


class Helper:
    """It is out of Ctrl-C's reach, and ends when its input closes."""

    def __init__(self, command: Sequence[str | Path], user: dict[str, Any] | None = None) -> None:
        self._command, self._user = command, user or {}
        self._process: subprocess.Popen[bytes] | None = None
        self._is_asked, self._used = False, (0.0, 0.0)
        self.is_idle, self.starts = True, 0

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
        with suppress(OSError):
            Path(f"/proc/{self._process.pid}/oom_score_adj").write_text("1000")
        with suppress(OSError):
            if self.is_idle:
                os.setpriority(os.PRIO_PROCESS, self._process.pid, 19)
                os.sched_setscheduler(self._process.pid, os.SCHED_IDLE, os.sched_param(0))
        return self._process

    def ask(self, request: Callable[[], object], read: Callable[[IO[bytes]], Any]) -> Any:
        """Its answer, or a text that says why there is none. A process that ends is started again."""
        why, self._is_asked = "Its process ended early.", True
        try:
            for _ in range(3):
                if not self._process and self.starts >= _MOST_STARTS:
                    break
                try:
                    process = self._process or self.start()
                    assert process.stdin and process.stdout
                    pickle.dump(request(), process.stdin, 4)
                    process.stdin.flush()
                    return read(process.stdout)
                except (OSError, EOFError, ValueError, pickle.UnpicklingError) as error:
                    why = why if self._process else f"Its process did not start: {error}"
                    self._stop()
            return why
        finally:
            self._is_asked = False

    def hurry(self, at_once: bool) -> None:
        """Starts it again at normal priority, if it has had under half a core since the last call."""
        with suppress(psutil.Error):
            if (process := self._process) and self.is_idle and self._is_asked:
                (before, then), now = self._used, time.monotonic()
                if now - then < 0.4:
                    return
                self._used = sum(psutil.Process(process.pid).cpu_times()[:2]), now
                if at_once or (then and self._used[0] - before < (now - then) / 2):
                    self.is_idle = False
                    process.kill()

    def close(self) -> None:
        self.starts = _MOST_STARTS
        self._stop()

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError, ValueError), process:
                process.kill()
