"""A shape tracer works out what a run did: it repeats the run on a pruned copy of the model, on the CPU.

ORT's profiler would hold gigabytes, stop after a million events, and report the CPU's padded channels."""

import json
import os
import pwd
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ortpatch.recording.background import BackgroundProcess
from ortpatch.recording.draft import DraftModel
from ortpatch.recording.watching import AGENT_FOLDER
from ortpatch.recording.weights import ModelBytes


class PrunedModel(NamedTuple):
    """What `pruning` makes. It is defined here, so that the recorder can read one without loading onnx."""

    content: bytes
    folder: Path  # Of the external weights that it still needs.
    dtypes: dict[str, str]  # Of its inputs. Empty for one that is no tensor.
    fed_weights: dict[str, list[int]]  # The shapes of the weights that became inputs.
    detached_weights: dict[str, tuple[int, int]]  # Where the deciding ones lie. The rest are zeros.
    deciding_inputs: list[str]  # The inputs whose values decide a shape.
    deciding_weights: set[str]  # The weights whose values do.
    is_random: bool  # Whether a random number does.


class Prepared(NamedTuple):
    """What `preparing` answers."""

    warnings: list[str]
    # Both are None if the model has nothing to record.
    model: DraftModel | None = None
    pruned: PrunedModel | None = None


class Input(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str = ""  # Empty if it has no values.
    values: bytes = b""


class Interpreter(NamedTuple):
    """The program's Python, where its ORT and numpy are, and the user of the process that named them."""

    python: str
    sites: tuple[str, ...]
    uid: int
    gid: int


class ShapeTracer(BackgroundProcess):
    def __init__(self, interpreter: Interpreter) -> None:
        """A process of the program may have dropped its rights, and must not regain ours by naming a Python.
        So the tracer runs as that process's user."""
        paths = [Path(path).resolve() for path in (interpreter.python, *interpreter.sites)]
        user_at_start = _other_user(interpreter.uid, interpreter.gid)
        user_after_imports = {}
        if user_at_start and all(map(_is_trusted, paths)):
            # That user may be unable to read a Python under our home folder, so it is loaded with our rights.
            if os.getuid() == 0:
                user_after_imports = user_at_start
            user_at_start = {}
        python, *sites = map(str, paths)
        source = (AGENT_FOLDER / "tracer_process.py").read_text()
        command = [python, "-I", "-S", "-B", "-c", source, json.dumps(user_after_imports), *sites]
        super().__init__(command, user_at_start)
        self._loaded_at_start: dict[int, int] = {}  # By model: the value of `starts` when it was last sent.

    def trace(
        self, model: PrunedModel, source: ModelBytes | None, libraries: list[str], inputs: list[Input]
    ) -> list[int] | str:
        """The instrumentation's output, or why there is none. `source` has the model's detached weights."""

        def request() -> Iterator[object]:
            plain_inputs = list(map(tuple, inputs))  # That Python cannot unpickle our classes.
            if self._loaded_at_start.get(id(model)) == self.starts:
                yield id(model), None, [], plain_inputs
                return
            self._loaded_at_start[id(model)] = self.starts
            threads = 1 if self.has_idle_priority else 0  # ORT takes 0 for every core.
            to_load = (model.content, str(model.folder), libraries, model.dtypes, model.fed_weights, threads)
            yield id(model), to_load, list(model.detached_weights), plain_inputs
            for place in model.detached_weights.values():
                assert source
                yield source.read(*place)

        answer: list[int] | str = self.ask(request, lambda answers: json.loads(answers.readline()))
        return answer


def _other_user(uid: int, gid: int) -> dict[str, Any]:
    """Popen's arguments for becoming this user. There are none for root, or for our own."""
    if uid in (0, os.getuid()):
        return {}
    groups = []
    with suppress(KeyError):  # In a container, a user may have no name.
        groups = os.getgrouplist(pwd.getpwuid(uid).pw_name, gid)
    return {"user": uid, "group": gid, "extra_groups": groups}


def _is_trusted(path: Path) -> bool:
    """Whether only we and root can change it."""
    with suppress(OSError):
        owners = {part.stat().st_uid for part in (path, *path.parents)}
        return owners <= {0, os.getuid()} and not path.stat().st_mode & 0o022
    return False
