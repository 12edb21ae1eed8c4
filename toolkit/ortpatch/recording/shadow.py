"""A shadow works out what a run did: it repeats the run on a lightened copy of the model, on the CPU."""

import json
import os
import pickle
import pwd
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ortpatch.recording.watching import GUEST

if TYPE_CHECKING:
    from ortpatch.recording.lightening import Lightened

_MOST_STARTS = 8


class Input(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str = ""  # Empty if it has no values.
    values: bytes = b""


class Interpreter(NamedTuple):
    """The program's Python, where its ORT and numpy are, and whose process named them."""

    python: str
    sites: tuple[str, ...]
    uid: int
    gid: int


class Shadow:
    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter, self._loaded = interpreter, set[int]()
        self._process: subprocess.Popen[bytes] | None = None
        self.is_idle, self._starts, self._failure = True, 0, ""

    def trace(self, model: "Lightened", libraries: list[str], inputs: list[Input]) -> list[int] | str:
        """The probes' output, or why there is none."""
        while self._process or self._starts < _MOST_STARTS:
            try:
                process = self._process or self._start()
                assert process.stdin and process.stdout
                new = (model.content, str(model.folder), libraries, model.types, model.blanks)
                request = id(model), id(model) not in self._loaded and new, list(map(tuple, inputs))
                pickle.dump(request, process.stdin, 4)
                process.stdin.flush()
                self._loaded.add(id(model))
                answer: list[int] | str = json.loads(process.stdout.readline())
                return answer
            except (OSError, ValueError) as error:
                ended, self._process, self._loaded = self._process, None, set()
                self._failure = (
                    "Its shadow's process ended early." if ended else f"No shadow started: {error}"
                )
                if ended:
                    with suppress(OSError), ended:
                        ended.kill()
        return self._failure

    def hurry(self) -> None:
        """Once the program has ended. A process cannot raise its priority, so another takes over."""
        self.is_idle = False
        if process := self._process:
            process.kill()

    def close(self) -> None:
        self._starts = _MOST_STARTS
        if process := self._process:
            with suppress(OSError, ValueError), process:
                process.kill()

    def _start(self) -> "subprocess.Popen[bytes]":
        """What a worker names is never run with more rights than the worker has, unless it is ours."""
        self._starts += 1
        python, sites, uid, gid = self._interpreter
        paths, user = [Path(path).resolve() for path in (python, *sites)], dict[str, Any]()
        if os.getuid() == 0 and uid:
            user = {"user": uid, "group": gid, "extra_groups": []}
            with suppress(KeyError):
                user["extra_groups"] = os.getgrouplist(pwd.getpwuid(uid).pw_name, gid)
        is_safe = uid in (0, os.getuid()) or all(map(_is_ours, paths))  # The worker may be unable to read it.
        if not (is_safe or user):
            raise PermissionError("its Python belongs to another user.")
        self._process = subprocess.Popen(
            [paths[0], "-I", "-S", "-B", "-c", (GUEST / "shadow_process.py").read_text()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=os.environ | {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"},
            process_group=0,  # Out of Ctrl-C's reach. It ends when its input closes.
            **({} if is_safe else user),
        )
        assert self._process.stdin
        pickle.dump((list(map(str, paths[1:])), self.is_idle, is_safe and user), self._process.stdin, 4)
        return self._process


def _is_ours(path: Path) -> bool:
    """Whether only we and root can change it."""
    owners = {part.stat().st_uid for part in (path, *path.parents)}
    return owners <= {0, os.getuid()} and not path.stat().st_mode & 0o002
