"""Turns what the agent sends into a draft. The program never waits for this work."""

import hashlib
import io
import json
import pickle
import sys
import threading
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

from ortpatch.recording import schema
from ortpatch.recording.background import BackgroundProcess
from ortpatch.recording.draft import Draft, DraftModel, SessionKey
from ortpatch.recording.sessions import Placement, SessionNote
from ortpatch.recording.shape_tracer import Input, Interpreter, Prepared, PrunedModel, ShapeTracer
from ortpatch.recording.watching import Message, Watch
from ortpatch.recording.weights import ModelBytes, ModelFile, without_large_weights
from ortpatch.support import resources
from ortpatch.support.redact import redact

MAX_WAITING_BYTES = 256 << 20  # Of inputs that no shape tracer has reached.
POLL_SECONDS = 0.5
_POLLS_BEFORE_HURRYING = 6  # While a run waits for its model to be prepared.
_PREPARE = "import sys; sys.path[:] = sys.argv[1:]; from ortpatch.recording.preparing import main; main()"
_OVERWRITTEN = "its file was written over"
_UNREADABLE = "what decides their shapes is no plain tensor, is on the GPU, or was bound by its address"


class _Traceable(NamedTuple):
    """A prepared model, with all that is needed to trace its runs."""

    model: DraftModel
    pruned: PrunedModel
    tracer: ShapeTracer
    source: ModelBytes | None  # Kept only if the pruned model has weights to read from it.
    custom_op_libraries: list[str]
    traces: dict[bytes, str]  # By a hash of the inputs that decide them.


_Preparation = Future[_Traceable | None]  # None if the model has nothing to record.


class _Run(NamedTuple):
    preparation: _Preparation
    session: SessionKey
    thread: int
    inputs: list[Input]
    is_late: bool  # Its inputs' values were dropped, because too many were waiting.


class Recorder:
    """One thread calls `hear`, a second prepares models, and a third traces their runs in order."""

    def __init__(self, watch: Watch) -> None:
        self.draft = Draft()
        self.is_cut = False  # The program ran past the limits of a recording.
        self.errors: dict[str, str] = {}  # In ORT's or Python's words, which may hold paths.
        # Each count is written by one thread alone, so none needs a lock.
        self.queued_runs = 0
        self.traced_runs = 0
        self._queued_bytes = 0
        self._traced_bytes = 0
        self._watch = watch
        self._is_closed = False
        self._by_id: dict[str, _Preparation] = {}
        self._by_content: dict[object, _Preparation] = {}  # Several processes may send the same model.
        self._run_counts: Counter[tuple[_Preparation, Placement]] = Counter()
        self._tracers: dict[Interpreter, ShapeTracer] = {}
        self._queue: SimpleQueue[_Run | None] = SimpleQueue()  # None ends the tracing thread.
        self._preparing_thread = ThreadPoolExecutor(1)
        self._tracing_thread = threading.Thread(target=self._trace_queued_runs, daemon=True)
        self._tracing_thread.start()
        paths = map(Path.absolute, resources.import_paths())
        self._preparer = BackgroundProcess([sys.executable, "-I", "-c", _PREPARE, *paths])
        self._preparer.start()  # So that onnx loads while the program starts.
        watch.shared_file("record", b"")  # Without this file, the agent only serves `count`.

    def hear(self, message: Message) -> None:
        if message.fields["kind"] == "session":
            self.draft.add_session(SessionNote.model_validate(message.fields))
        elif message.fields["kind"] == "run":
            self._hear_run(message.fields, io.BytesIO(message.payload))
        elif message.fields["id"].isalnum():  # A model's id becomes a file's name, so it must be no path.
            self._hear_model(message)

    def catch_up(self, use_every_core: bool = False) -> bool:
        """Once the program has ended. Waits up to POLL_SECONDS, and tells whether every run is traced."""
        self._queue.put(None)
        self._preparer.hurry()
        for tracer in list(self._tracers.values()):
            tracer.hurry(even_if_not_starved=use_every_core)
        self._tracing_thread.join(POLL_SECONDS)
        return self.has_caught_up

    @property
    def has_caught_up(self) -> bool:
        return not self._tracing_thread.is_alive()

    def close(self) -> None:
        self._is_closed = True
        self._queue.put(None)
        self._preparer.close()
        self._preparing_thread.shutdown(cancel_futures=True)
        for tracer in self._tracers.values():
            tracer.close()

    def _hear_model(self, message: Message) -> None:
        fields = message.fields
        source: ModelBytes
        if "size" in fields:
            source = ModelFile(message.descriptors[0], fields["size"], fields["modified_ns"])
        else:
            source = ModelBytes(message.payload)
        interpreter = Interpreter(fields["python"], tuple(fields["sites"]), message.uid, message.gid)
        key = (source.identity, fields["optimized"], fields["folder"], interpreter, *fields["replaced"])
        if key not in self._by_content:
            self._by_content[key] = self._preparing_thread.submit(self._prepare, fields, source, interpreter)

        def tell_agent(preparation: _Preparation) -> None:
            """Which inputs' values it must send. A link, unlike a file, is never seen half written."""
            with suppress(Exception):
                traceable = preparation.result()
                answer = traceable.pruned.deciding_inputs if traceable else None
                (self._watch.private / fields["id"]).symlink_to(json.dumps(answer))

        self._by_id[fields["id"]] = self._by_content[key]
        self._by_content[key].add_done_callback(tell_agent)

    def _hear_run(self, fields: dict[str, Any], payload: io.BytesIO) -> None:
        note = self.draft.sessions[fields["id"]]
        session = SessionKey(note.id, fields["pid"])
        preparation = self._by_id[note.model]
        self._run_counts[preparation, note.placement] += 1
        count = self._run_counts[preparation, note.placement]
        if count == 1:
            preparation.add_done_callback(partial(self._note_that_it_ran, note.placement))
        if not self.draft.keeps(session):
            return
        pruned = None
        if preparation.done():
            traceable = preparation.result()
            if not traceable:
                return
            if self._runs_to_record() > schema.MAX_RUNS:
                self._cut()
                return
            pruned = traceable.pruned
        if count > schema.MAX_RUNS + 1:
            return
        is_late = fields["is_late"] or self._queued_bytes - self._traced_bytes > MAX_WAITING_BYTES
        inputs = []
        for name, shape, dtype, size in fields["inputs"]:
            values = payload.read(size)
            if is_late or (pruned and name not in pruned.deciding_inputs):
                inputs.append(Input(name, tuple(shape)))
            else:
                inputs.append(Input(name, tuple(shape), dtype, values))
                self._queued_bytes += len(values)
        self.queued_runs += 1
        self._queue.put(_Run(preparation, session, fields["thread"], inputs, is_late))

    def _note_that_it_ran(self, placement: Placement, preparation: _Preparation) -> None:
        with suppress(Exception):
            traceable = preparation.result()
            if traceable:
                self.draft.note_that_it_ran(traceable.model, placement)

    def _runs_to_record(self) -> int:
        """A model that is not yet prepared may have nothing to record, so its runs use up no limit."""
        return sum(
            count
            for (preparation, placement), count in self._run_counts.items()
            if placement == self.draft.placement and preparation.done() and preparation.result()
        )

    def _prepare(
        self, fields: dict[str, Any], source: ModelBytes, interpreter: Interpreter
    ) -> _Traceable | None:
        name = redact(fields["name"])[-100:]  # wget keeps a URL's signature in the name of its file.
        name = "".join(letter if letter.isprintable() else " " for letter in name)
        content, sha256 = without_large_weights(source), source.sha256()
        if source.was_changed:
            self.draft.warn(f"{name} was not recorded, as {_OVERWRITTEN}.")
            return None
        if source.read(4, 8) == b"ORTM":
            self.draft.warn(f"{name} was not recorded, as it is in ORT's own .ort format.")
            return None
        request = content, name, sha256, fields["optimized"], fields["folder"], fields["replaced"]
        prepared: Prepared | str = self._preparer.ask(lambda: [request], pickle.load)
        if self._is_closed:
            return None
        if isinstance(prepared, str):
            self.errors[name] = prepared
            self.draft.warn(f"{name} was not recorded, as ortpatch could not read it.")
            return None
        for warning in prepared.warnings:
            self.draft.warn(warning)
        if not (prepared.model and prepared.pruned):
            return None
        if interpreter not in self._tracers:
            self._tracers[interpreter] = ShapeTracer(interpreter)
        tracer = self._tracers[interpreter]
        kept = source if prepared.pruned.detached_weights else None
        return _Traceable(prepared.model, prepared.pruned, tracer, kept, fields["libraries"], traces={})

    def _trace_queued_runs(self) -> None:
        for run in iter(self._queue.get, None):
            if self._is_closed:
                return
            try:
                traceable = self._wait_for(run.preparation) if self.draft.keeps(run.session) else None
                trace = self._trace(traceable, run) if traceable else None
                if (
                    traceable
                    and trace
                    and not self.draft.add(traceable.model, run.session, run.thread, trace)
                ):
                    self._cut()
                    return
            except Exception as error:
                self.draft.warn("Some runs are left out, as ortpatch could not read them.")
                self.errors["A run"] = repr(error)
            self._traced_bytes += sum(len(tensor.values) for tensor in run.inputs)
            self.traced_runs += 1

    def _wait_for(self, preparation: _Preparation) -> _Traceable | None:
        """Until a model is prepared the agent copies all its inputs, which slows the program. So if a busy
        program leaves the preparer no processor, the preparer gets normal priority."""
        polls = 0
        while not preparation.done() and not self._is_closed:
            if polls > _POLLS_BEFORE_HURRYING:
                self._preparer.hurry()
            wait([preparation], POLL_SECONDS)
            polls += 1
        return None if self._is_closed else preparation.result()

    def _trace(self, traceable: _Traceable, run: _Run) -> str | None:
        """The run's calls, as JSON. If they cannot be found, the draft is told why."""
        model, pruned = traceable.model, traceable.pruned
        inputs = []
        for tensor in run.inputs:
            if tensor.name not in pruned.dtypes:  # No shape depends on it.
                continue
            is_deciding = tensor.name in pruned.deciding_inputs
            if not pruned.dtypes[tensor.name] or (is_deciding and not tensor.dtype):
                self.draft.leave_out(model, "the shape tracer fell behind" if run.is_late else _UNREADABLE)
                return None
            inputs.append(tensor if is_deciding else Input(tensor.name, tensor.shape))
        key = _hash(inputs)
        if key in traceable.traces and not pruned.is_random:
            return traceable.traces[key]
        output = traceable.tracer.trace(pruned, traceable.source, traceable.custom_op_libraries, inputs)
        if traceable.source and traceable.source.was_changed:
            self.draft.leave_out(model, _OVERWRITTEN)
            return None
        if isinstance(output, str):
            self.errors.setdefault(model.name, output)
            self.draft.leave_out(model, "ORT could not repeat them on the CPU")
            return None
        calls = schema.split(output, model.node_indices)
        traceable.traces[key] = sys.intern(json.dumps(calls, separators=(",", ":")))
        return traceable.traces[key]

    def _cut(self) -> None:
        self.is_cut = True
        self._watch.close()


def _hash(inputs: list[Input]) -> bytes:
    layout = [(tensor.name, tensor.shape, tensor.dtype) for tensor in inputs]
    sha256 = hashlib.sha256(repr(layout).encode())
    for tensor in inputs:
        sha256.update(tensor.values)
    return sha256.digest()
