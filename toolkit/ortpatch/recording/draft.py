"""A recording in the making, within its limits. It quotes no error, since that may hold a path."""

import json
import re
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass

from ortpatch.recording import schema
from ortpatch.recording.schema import Attention, Convolution, Node, RecordedModel, Recording, Session
from ortpatch.recording.watching import CUDA, SessionNote
from ortpatch.version import __version__

_RESERVED_BYTES = 1 << 20  # For all but the models' nodes and traces.
_Where = tuple[str, int]  # A session's id, and a process. Each fork of a session plans for itself.


@dataclass(frozen=True, eq=False)
class Subject:
    """A model that is being recorded."""

    name: str
    sha256: str
    opset: int
    nodes: list[Node]
    places: list[int]  # In `nodes`, by the numbers that the probes give.


class Draft:
    def __init__(self) -> None:
        self.sessions: dict[str, SessionNote] = {}
        self.runs: list[tuple[Subject, _Where, str]] = []  # Each with its trace, as JSON.
        self._traces: dict[Subject, dict[str, str]] = {}
        self._threads: dict[_Where, int] = {}
        self._warnings, self._left_out = dict[str, None](), Counter[tuple[str, str]]()
        self._size, self._lock = _RESERVED_BYTES, threading.Lock()

    def add(self, model: Subject, where: _Where, thread: int, trace: str) -> bool:
        """Whether there was room for this run."""
        if model not in self._traces:
            self._traces[model] = {}
            self._size += 1000 + sum(len(node.model_dump_json()) + 1 for node in model.nodes)
        self._size += 0 if trace in self._traces[model] else len(trace) + 1
        if self._threads.setdefault(where, thread) != thread and isinstance(model.nodes[-1], Attention):
            self.warn(f"Several threads ran {model.name}. Each plans attention anew, and a replay has one.")
        has_room = self._size <= schema.MAX_BYTES and len(self._threads) <= schema.MAX_SESSIONS
        if has_room := has_room and len(self.runs) < schema.MAX_RUNS:
            self.runs.append((model, where, self._traces[model].setdefault(trace, trace)))
        return has_room

    def warn(self, text: str) -> None:
        with self._lock:
            if len(self._warnings) < 100:
                self._warnings[text[:400]] = None

    def leave_out(self, model: Subject, why: str) -> None:
        with self._lock:
            self._left_out[model.name, why] += 1

    @property
    def warnings(self) -> list[str]:
        with self._lock:
            left_out = list(self._left_out.items())[:100]
            return [
                *self._warnings,
                *(f"{n:,} run(s) of {name} are left out: {why}." for (name, why), n in left_out),
            ]

    def recording(self, length: int, why_short: str) -> Recording | None:
        """Of the first runs, if any of them called a node."""
        found: dict[Subject, tuple[dict[str, int], dict[_Where, list[int]]]] = {}
        for model, where, trace in self.runs[:length]:
            traces, runs = found.setdefault(model, ({}, defaultdict(list)))
            runs[where].append(traces.setdefault(trace, len(traces)))
        models = [
            RecordedModel(
                name=model.name,
                sha256=model.sha256,
                ort_version=re.sub(r"(?s)[^\w.+-].*", "", self.sessions[next(iter(runs))[0]].version)[:40],
                opset=model.opset,
                convolutions=[node for node in model.nodes if isinstance(node, Convolution)],
                attention=[node for node in model.nodes if isinstance(node, Attention)],
                traces=list(map(json.loads, traces)),
                sessions=[_session(self.sessions[where[0]], places) for where, places in runs.items()],
            )
            for model, (traces, runs) in found.items()
            if traces.keys() - {"[]"}
        ]
        short = [f"{why_short}, so only its first {length:,} runs are kept."] * bool(why_short)
        return (
            Recording(ortpatch=__version__, models=models, warnings=self.warnings + short) if models else None
        )


def _session(note: SessionNote, runs: list[int]) -> Session:
    """With the options that were in force on CUDA, or else those that the program asked for."""
    options = {
        name: {"True": "1", "False": "0"}.get(str(value), str(value))
        for name, value in (note.given if CUDA in note.got else note.asked).get(CUDA, {}).items()
        if re.fullmatch(schema.PLANNING_OPTIONS, name) and re.fullmatch(r"\w{1,40}", str(value))
    }
    return Session(options=options, deterministic=note.deterministic, runs=runs)
