"""A recording in the making, within its limits. It quotes no error, since that may hold a path."""

import json
import re
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from ortpatch.recording import schema
from ortpatch.recording.schema import Attention, Convolution, Node, RecordedModel, Recording, Session
from ortpatch.recording.watching import CUDA, SessionNote
from ortpatch.version import __version__

_RESERVED_BYTES = 1 << 20  # For all but the models' nodes and traces.
_MAX_WARNINGS = 100  # Of each of the two kinds.


@dataclass(frozen=True, eq=False)
class DraftModel:
    """A model that is being recorded."""

    name: str
    sha256: str
    opset: int
    nodes: list[Node]
    node_indices: list[int]  # In `nodes`, by the numbers in the instrumentation's output.


class SessionKey(NamedTuple):
    """After a fork, each process builds its own plans, so its copy of a session counts as another."""

    id: str
    pid: int


class _TracedRun(NamedTuple):
    model: DraftModel
    session: SessionKey
    trace: str  # As JSON.


class Draft:
    def __init__(self) -> None:
        self.sessions: dict[str, SessionNote] = {}
        self.runs: list[_TracedRun] = []
        self._traces: dict[DraftModel, set[str]] = {}
        self._first_threads: dict[SessionKey, int] = {}
        self._size = _RESERVED_BYTES
        self._lock = threading.Lock()  # For the next two.
        self._warnings: list[str] = []
        self._left_out: Counter[tuple[str, str]] = Counter()  # Runs, by their model's name and the reason.

    def add(self, model: DraftModel, session: SessionKey, thread: int, trace: str) -> bool:
        """Whether there was room for this run."""
        if model not in self._traces:
            self._traces[model] = set()
            self._size += 1000 + sum(len(node.model_dump_json()) + 1 for node in model.nodes)
        if trace not in self._traces[model]:
            self._traces[model].add(trace)
            self._size += len(trace) + 1
        if thread != self._first_threads.setdefault(session, thread):
            self.warn(
                f"Several threads ran {model.name}, and a replay has one. Each thread may build its own "
                "plans, so the program can build more than its replay."
            )
        has_room = (
            self._size <= schema.MAX_BYTES
            and len(self._first_threads) <= schema.MAX_SESSIONS
            and len(self.runs) < schema.MAX_RUNS
        )
        if has_room:
            self.runs.append(_TracedRun(model, session, trace))
        return has_room

    def warn(self, text: str) -> None:
        text = text[: schema.MAX_TEXT]
        with self._lock:
            if len(self._warnings) < _MAX_WARNINGS and text not in self._warnings:
                self._warnings.append(text)

    def leave_out(self, model: DraftModel, why: str) -> None:
        with self._lock:
            self._left_out[model.name, why] += 1

    @property
    def warnings(self) -> list[str]:
        with self._lock:
            warnings = list(self._warnings)
            for (name, why), count in list(self._left_out.items())[:_MAX_WARNINGS]:
                warnings.append(f"{count:,} run(s) of {name} are left out: {why}.")
        return warnings

    def recording(self, length: int, why_short: str) -> Recording | None:
        """Of the first `length` runs. None if none of them called a node."""
        by_model: dict[DraftModel, list[_TracedRun]] = defaultdict(list)
        for run in self.runs[:length]:
            by_model[run.model].append(run)
        models = []
        for model, runs in by_model.items():
            if any(run.trace != "[]" for run in runs):
                models.append(self._recorded_model(model, runs))
        if not models:
            return None
        warnings = self.warnings
        if why_short:
            warnings.append(f"{why_short}, so only its first {length:,} runs are kept.")
        return Recording(ortpatch=__version__, models=models, warnings=warnings)

    def _recorded_model(self, model: DraftModel, runs: list[_TracedRun]) -> RecordedModel:
        trace_indices: dict[str, int] = {}
        by_session: dict[SessionKey, list[int]] = defaultdict(list)
        for run in runs:
            by_session[run.session].append(trace_indices.setdefault(run.trace, len(trace_indices)))
        version = self.sessions[runs[0].session.id].version
        return RecordedModel(
            name=model.name,
            sha256=model.sha256,
            ort_version=re.sub(r"(?s)[^\w.+-].*", "", version)[:40],
            opset=model.opset,
            convolutions=[node for node in model.nodes if isinstance(node, Convolution)],
            attention=[node for node in model.nodes if isinstance(node, Attention)],
            traces=[json.loads(trace) for trace in trace_indices],
            sessions=[_session(self.sessions[key.id], indices) for key, indices in by_session.items()],
        )


def _session(note: SessionNote, runs: list[int]) -> Session:
    """With the options that were in force on CUDA, or else those that the program asked for."""
    providers = note.passed if CUDA in note.active else note.requested
    options = {}
    for name, value in providers.get(CUDA, {}).items():
        text = str(value)
        if re.fullmatch(schema.PLANNING_OPTIONS, name) and re.fullmatch(r"\w{1,40}", text):
            options[name] = {"True": "1", "False": "0"}.get(text, text)
    return Session(options=options, deterministic=note.deterministic, runs=runs)
