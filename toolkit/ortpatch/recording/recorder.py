"""Turns what the guest sends into a draft. The program never waits for this work."""

import hashlib
import io
import itertools
import json
import pickle
import sys
import threading
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

from ortpatch.recording import schema
from ortpatch.recording.draft import Draft, Subject
from ortpatch.recording.helpers import Helper
from ortpatch.recording.shadow import Input, Interpreter, Lightened, Prepared, Shadow
from ortpatch.recording.watching import Message, SessionNote, Watch
from ortpatch.support import resources

_PREPARE = "import sys; sys.path[:] = sys.argv[1:]; from ortpatch.recording.preparing import main; main()"
MAX_WAITING_BYTES = 256 << 20  # Of inputs that no shadow has reached.


class _Shadowed(NamedTuple):
    subject: Subject
    copy: Lightened
    shadow: Shadow
    libraries: list[str]
    known: dict[bytes, str]  # Traces, by a hash of the inputs that decide them.


_Coming = Future[_Shadowed | None]


class Recorder:
    """One thread calls `hear`, a second prepares models, and a third works out their runs in order."""

    def __init__(self, watch: Watch) -> None:
        self.draft, self.is_cut = Draft(), False
        self.errors: dict[str, str] = {}  # In ORT's or Python's words, which may hold paths.
        self.heard = self.done = 0  # Runs.
        self._watch, self._runs, self._heard_bytes, self._done_bytes = watch, Counter[_Coming](), 0, 0
        self._models: dict[str, _Coming] = {}
        self._alike: dict[object, _Coming] = {}
        self._shadows: dict[Interpreter, Shadow] = {}
        self._waiting: SimpleQueue[tuple[dict[str, Any], list[Input]] | None] = SimpleQueue()
        self._preparing = ThreadPoolExecutor(1)
        self._working = threading.Thread(target=self._work, daemon=True)
        self._is_closed = False
        self._working.start()
        paths = map(Path.absolute, resources.import_paths())
        self._preparer = Helper([sys.executable, "-I", "-c", _PREPARE, *paths])
        self._preparer.start()  # onnx loads while the program starts.
        watch.shared_file("record", b"")

    def hear(self, message: Message) -> None:
        if message.fields["kind"] == "session":
            self.draft.sessions[message.fields["id"]] = SessionNote.model_validate(message.fields)
        elif message.fields["kind"] == "run":
            self._hear_run(message.fields, io.BytesIO(message.payload))
        elif message.fields["id"].isalnum():
            self._hear_model(message)

    def _hear_model(self, message: Message) -> None:
        fields, sha256 = message.fields, hashlib.sha256(message.payload).hexdigest()
        where = Interpreter(fields["python"], tuple(fields["sites"]), message.uid, message.gid)
        key = (sha256, fields["optimized"], fields["folder"], where, *fields["replaced"])
        if key not in self._alike:
            self._alike[key] = self._preparing.submit(self._prepare, fields, message.payload, sha256, where)

        def answer(ready: _Coming) -> None:
            """The guest reads a link in one step. Until then it sends the values of every input."""
            with suppress(Exception):
                valued = model.copy.valued if (model := ready.result()) else None
                (self._watch.private / fields["id"]).symlink_to(json.dumps(valued))

        self._models[fields["id"]] = self._alike[key]
        self._alike[key].add_done_callback(answer)

    def _hear_run(self, fields: dict[str, Any], payload: io.BytesIO) -> None:
        model = fields["model"] = self._models[self.draft.sessions[fields["id"]].model]
        ready, inputs = model.done() and model.result(), []
        self._runs[model] += 1
        # Only the runs of a model that is known to be of use count towards the limit.
        if ready and sum(n for m, n in self._runs.items() if m.done() and m.result()) > schema.MAX_RUNS:
            self._cut()
        elif ready is not None and self._runs[model] <= schema.MAX_RUNS + 1:
            fields["is_late"] |= self._heard_bytes - self._done_bytes > MAX_WAITING_BYTES
            for name, shape, dtype, size in fields.pop("inputs"):
                values = payload.read(size)
                if fields["is_late"] or (ready and name not in ready.copy.valued):
                    dtype, values = "", b""
                inputs.append(Input(name, tuple(shape), dtype, values))
                self._heard_bytes += len(values)
            self.heard += 1
            self._waiting.put((fields, inputs))

    def catch_up(self, hurry: bool = False) -> bool:
        """Once the program has ended. Waits half a second, and tells whether every run is worked out."""
        self._waiting.put(None)
        self._preparer.hurry(False)
        for shadow in list(self._shadows.values()):
            shadow.hurry(hurry)  # It then uses every core.
        self._working.join(0.5)
        return self.has_caught_up

    @property
    def has_caught_up(self) -> bool:
        return not self._working.is_alive()

    def close(self) -> None:
        self._is_closed = True
        self._waiting.put(None)
        self._preparer.close()
        self._preparing.shutdown(cancel_futures=True)
        for shadow in self._shadows.values():
            shadow.close()

    def _prepare(
        self, fields: dict[str, Any], content: bytes, sha256: str, where: Interpreter
    ) -> _Shadowed | None:
        name = "".join(letter if letter.isprintable() else " " for letter in fields["name"][-100:])
        request = content, name, sha256, fields["optimized"], fields["folder"], fields["replaced"]
        answer: Prepared | str = self._preparer.ask(lambda: request, pickle.load)
        if self._is_closed:
            return None
        if isinstance(answer, str):
            why = (
                "it is in ORT's own .ort format" if content[4:8] == b"ORTM" else "ortpatch could not read it"
            )
            self.errors[name], answer = answer, ([f"{name} was not recorded, as {why}."], None)
        for warning in answer[0]:
            self.draft.warn(warning)
        shadow = self._shadows.setdefault(where, Shadow(where))
        return answer[1] and _Shadowed(*answer[1], shadow, fields["libraries"], {})

    def _work(self) -> None:
        while (item := self._waiting.get()) and not self._is_closed:
            fields, inputs = item
            try:
                if (model := self._awaited(fields["model"])) and (
                    trace := self._trace(model, inputs, fields["is_late"])
                ):
                    where = fields["id"], fields["pid"]
                    if not self.draft.add(model.subject, where, fields["thread"], trace):
                        self._cut()
                        return
            except Exception as error:
                self.draft.warn("Some runs are left out, as ortpatch could not read them.")
                self.errors["A run"] = repr(error)
            self._done_bytes += sum(len(one.values) for one in inputs)
            self.done += 1

    def _awaited(self, model: _Coming) -> _Shadowed | None:
        """Runs cost the program more until their model is prepared, so that must not starve."""
        for half_seconds in itertools.count():
            if model.done() or wait([model], 0.5).done or self._is_closed:
                break
            if half_seconds > 5:
                self._preparer.hurry(False)
        return None if self._is_closed else model.result()

    def _trace(self, model: _Shadowed, given: list[Input], is_late: bool) -> str | None:
        subject, copy, shadow, libraries, known = model
        inputs = [
            i if i.name in copy.valued else Input(i.name, i.shape) for i in given if i.name in copy.types
        ]
        key = hashlib.sha256(repr([one[:3] for one in inputs]).encode())
        for one in inputs:
            key.update(one.values)
        if not all(copy.types[one.name] and (one.dtype or one.name not in copy.valued) for one in inputs):
            unread = (
                "what decides their shapes is no plain tensor, is on the GPU, or was bound by its address"
            )
            self.draft.leave_out(subject, "the shadow fell behind" if is_late else unread)
        elif key.digest() in known and not copy.is_random:
            return known[key.digest()]
        elif isinstance(output := shadow.trace(copy, libraries, inputs), str):
            self.errors.setdefault(subject.name, output)
            self.draft.leave_out(subject, "ORT could not repeat them on the CPU")
        else:
            trace = known[key.digest()] = sys.intern(
                json.dumps(schema.split(output, subject.places), separators=(",", ":"))
            )
            return trace
        return None

    def _cut(self) -> None:
        self.is_cut = True
        self._watch.close()
