"""Finds the processes of a program that load ORT and are not watched.

Watching is passed on through the environment, and a child that is given another environment keeps it as
the program meant it. Only a look from outside can then tell that something was missed."""

import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

_ORT_LIBRARIES = (b"onnxruntime_pybind11_state", b"/libonnxruntime.so")
_SHORTEST_PAUSE_SECONDS = 0.02  # Loading ORT and a model takes longer.
_PAUSE_PER_WORK = 20  # So that looking takes at most a twentieth of a core.


class Lookout:
    def __init__(self, mark: Path) -> None:
        """A watched process has mapped a file of `mark`'s name. Make this before the program starts."""
        self.has_found = False
        self._mark = os.fsencode(f"/{mark.name}")
        self._known = set(psutil.pids())
        # Each process of the program, with its command and environment when it was last seen to be watched.
        self._family: dict[int, bytes | None] = {}

    def follow(self, program: "subprocess.Popen[bytes]") -> int:
        """Until the program ends. Returns its exit status."""
        self._family[program.pid] = None
        while program.returncode is None:
            started = time.thread_time()
            self._find_new_processes()
            for pid in self._family:
                with suppress(OSError):  # It has ended, or is another user's.
                    self._look_at(pid)
            with suppress(subprocess.TimeoutExpired):
                program.wait(max(_SHORTEST_PAUSE_SECONDS, _PAUSE_PER_WORK * (time.thread_time() - started)))
        return program.returncode

    def _find_new_processes(self) -> None:
        alive = set(psutil.pids())
        for pid in sorted(alive - self._known):  # A parent comes before its children.
            with suppress(psutil.Error):
                if psutil.Process(pid).ppid() in self._family:
                    self._family.setdefault(pid, None)
        self._known = alive
        self._family = {pid: seen for pid, seen in self._family.items() if pid in alive}

    def _look_at(self, pid: int) -> None:
        folder = Path(f"/proc/{pid}")
        identity = (folder / "cmdline").read_bytes() + (folder / "environ").read_bytes()
        if identity == self._family[pid]:  # It stays watched until it calls exec.
            return
        maps = (folder / "maps").read_bytes()
        is_whole = b"[stack]" in maps  # The list of a process that is ending may be cut short.
        if self._mark in maps:
            self._family[pid] = identity
        elif is_whole and any(library in maps for library in _ORT_LIBRARIES):
            self.has_found = True
