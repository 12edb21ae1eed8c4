"""A recording in the making, within its limits. It quotes no error, since that may hold a path."""

import json
import re
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from ortpatch.recording import schema
from ortpatch.recording.schema import Attention, Convolution, Node, RecordedModel, Recording
from ortpatch.recording.sessions import Placement, SessionNote
from ortpatch.support.printable import plural
from ortpatch.version import __version__

_RESERVED_BYTES = 2 << 20  # For all but the models' nodes and traces.
_MAX_WARNINGS = 100  # Of each kind.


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
        self.placement = Placement.CPU  # Of the sessions that it keeps.
        self._lock = threading.Lock()
        self._warnings: list[str] = []
        self._models_that_ran: dict[tuple[str, Placement], None] = {}  # By name, and in order.
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.runs: list[_TracedRun] = []
        self._traces: dict[DraftModel, set[str]] = {}
        self._threads: dict[SessionKey, set[int]] = defaultdict(set)
        self._size = _RESERVED_BYTES
        self._left_out: Counter[tuple[str, str]] = Counter()  # Runs, by their model's name and the reason.

    def add_session(self, note: SessionNote) -> None:
        with self._lock:
            self.sessions[note.id] = note
            if note.placement > self.placement:
                self.placement = note.placement
                self._start_afresh()

    def keeps(self, session: SessionKey) -> bool:
        return self.sessions[session.id].placement == self.placement

    def note_that_it_ran(self, model: DraftModel, placement: Placement) -> None:
        with self._lock:
            self._models_that_ran[model.name, placement] = None

    def add(self, model: DraftModel, session: SessionKey, thread: int, trace: str) -> bool:
        """Returns false if there was no room for this run."""
        with self._lock:
            if not self.keeps(session):
                return True
            if model not in self._traces:
                self._traces[model] = set()
                self._size += 1000 + sum(len(node.model_dump_json()) + 1 for node in model.nodes)
            if trace not in self._traces[model]:
                self._traces[model].add(trace)
                self._size += len(trace) + 1
            self._threads[session].add(thread)
            has_room = (
                self._size <= schema.MAX_BYTES
                and len(self._threads) <= schema.MAX_SESSIONS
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
                warnings.append(f"The recording leaves out {plural(count, 'run')} of {name}: {why}.")
            on_cpu = [name for name, placement in self._models_that_ran if placement < self.placement]
        for name in list(dict.fromkeys(on_cpu))[:_MAX_WARNINGS]:
            warnings.append(f"Runs of {name} on the CPU are left out, as other sessions asked for CUDA.")
        return warnings

    def recording(self, length: int, why_short: str) -> Recording | None:
        """Of the first `length` runs. None if none of them called a node."""
        by_model: dict[DraftModel, list[_TracedRun]] = defaultdict(list)
        kept = self.runs[:length]
        for run in kept:
            by_model[run.model].append(run)
        models = []
        for model, runs in by_model.items():
            if any(run.trace != "[]" for run in runs):
                models.append(self._recorded_model(model, runs))
        if not models:
            return None
        warnings = self.warnings + self._differences(kept)
        if why_short:
            warnings.append(f"{why_short}, so only its first {length:,} runs are kept.")
        return Recording(ortpatch=__version__, models=models, warnings=warnings)

    def _differences(self, runs: list[_TracedRun]) -> list[str]:
        """Warnings of how a replay of these runs differs from the program."""
        models = {run.session: run.model for run in runs}
        warnings: list[str] = []
        for session, model in models.items():
            warnings += self.sessions[session.id].differences(model.name)
            if len(self._threads[session]) > 1:
                warnings.append(
                    f"Several threads ran {model.name}, and a replay has one. Each thread may build its own "
                    "plans, so the program can build more than its replay."
                )
        return list(dict.fromkeys(warnings))[:_MAX_WARNINGS]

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
            sessions=[self.sessions[key.id].recorded(indices) for key, indices in by_session.items()],
        )
