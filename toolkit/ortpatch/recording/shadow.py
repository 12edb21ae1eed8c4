"""A shadow works out what a run did: it repeats the run on a lightened copy of the model, on the CPU.

ORT's profiler would hold gigabytes, stop after a million events, and report the CPU's padded channels."""

import json
import os
import pwd
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ortpatch.recording.draft import Subject
from ortpatch.recording.helpers import Helper
from ortpatch.recording.watching import GUEST


class Lightened(NamedTuple):
    content: bytes
    folder: Path  # Of the external weights that it still needs.
    types: dict[str, str]  # Of its inputs. Empty for one that is no tensor.
    blanks: dict[str, list[int]]  # The inputs that were weights, and are given as zeros.
    valued: list[str]  # The inputs whose values it needs.
    weights: set[str]  # The weights whose values it needs.
    is_random: bool  # Whether a random number decides a shape.


Prepared = tuple[list[str], tuple[Subject, Lightened] | None]  # Warnings, and the model if it is of use.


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


class Shadow(Helper):
    def __init__(self, interpreter: Interpreter) -> None:
        """What a worker names is never run with more rights than the worker has, unless it is ours."""
        python, sites, uid, gid = interpreter
        paths, user = [Path(path).resolve() for path in (python, *sites)], dict[str, Any]()
        if uid not in (0, os.getuid()):
            user = {"user": uid, "group": gid, "extra_groups": []}
            with suppress(KeyError):
                user["extra_groups"] = os.getgrouplist(pwd.getpwuid(uid).pw_name, gid)
        # The worker may be unable to read a Python of ours, so its shadow changes user after its imports.
        later = user if user and all(map(_is_ours, paths)) else {}
        source, setting = (GUEST / "shadow_process.py").read_text(), later if os.getuid() == 0 else {}
        command = [paths[0], "-I", "-S", "-B", "-c", source, json.dumps(setting), *paths[1:]]
        super().__init__(list(map(str, command)), None if later else user)
        self._loaded: dict[int, int] = {}  # In which of its processes, by model.

    def trace(self, model: Lightened, libraries: list[str], inputs: list[Input]) -> list[int] | str:
        """The probes' output, or why there is none."""

        def request() -> object:
            is_new, self._loaded[id(model)] = self._loaded.get(id(model)) != self.starts, self.starts
            new = (model.content, str(model.folder), libraries, model.types, model.blanks, int(self.is_idle))
            return id(model), is_new and new, list(map(tuple, inputs))

        answer: list[int] | str = self.ask(request, lambda answers: json.loads(answers.readline()))
        return answer


def _is_ours(path: Path) -> bool:
    """Whether only we and root can change it."""
    with suppress(OSError):
        owners = {part.stat().st_uid for part in (path, *path.parents)}
        return owners <= {0, os.getuid()} and not path.stat().st_mode & 0o022
    return False
