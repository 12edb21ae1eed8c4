"""Records a program: hands its sessions models with probes, and gathers what those report."""

import importlib
import json
import re
import socketserver
import struct
import threading
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ortpatch.errors import OrtpatchError
from ortpatch.files import digest
from ortpatch.measure import foreground
from ortpatch.measure.guest.ortpatch_guest import LOG_BYTES
from ortpatch.version import __version__
from ortpatch.workloads import recordings
from ortpatch.workloads.recordings import Convolution, RecordedModel, Recording, Session

_HEADER = struct.Struct("2q")  # A session's number, and how many integers follow.
_RESERVED_BYTES = 1 << 20  # For all but the models' convolutions and traces.
_CUT = "The program ran past the limits of a recording, so only its first {:,} runs are kept."


@dataclass
class _Model:
    name: str
    sha256: str
    probed: Path | None = None
    convolutions: list[Convolution] = field(default_factory=list)
    traces: dict[str, int] = field(default_factory=dict)  # As JSON, with their places.
    runs: dict[int, list[int]] = field(default_factory=dict)  # By session.


class Recorder:
    def __init__(self) -> None:
        self.warnings: dict[str, None] = {}
        self.saw_ort = False
        self._models: dict[tuple[str, bool], _Model] = {}
        self._sessions: list[_Model] = []

    def run(self, command: Sequence[str], quiet: bool) -> tuple[int, Recording | None]:
        """The program's exit status, and a recording if any convolution ran."""
        answer = self._answer

        class Handler(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                self.wfile.write(
                    json.dumps(answer(folder, **json.loads(self.rfile.readline()))).encode() + b"\n"
                )

        with (
            foreground.guest_folder() as folder,
            socketserver.UnixStreamServer(f"{folder}/socket", Handler) as server,
        ):

            def serve() -> None:
                importlib.import_module("ortpatch.workloads.probes")  # onnx loads while the program starts.
                server.serve_forever(0.02)

            threading.Thread(target=serve, daemon=True).start()
            status = foreground.run(command, folder, {}, quiet)
            server.shutdown()
            return status, self._gathered(folder)

    def _answer(self, folder: Path, path: str, name: str, optimized: bool) -> tuple[int, str | None]:
        from ortpatch.workloads import probes

        self.saw_ort, name = True, _printable(name)[-100:]
        if not Path(path).is_file():  # ORT will say so.
            return 0, None
        sha256 = digest(Path(path))
        if not (model := self._models.get((sha256, optimized))):
            model = self._models[sha256, optimized] = _Model(name, sha256)
            try:
                probed = probes.write(Path(path), folder / f"model{len(self._models)}", optimized, name)
            except (OrtpatchError, OSError) as error:
                self._warn(f"{name} was not recorded. {error}")
            else:
                model.probed, model.convolutions = probed.path, probed.convolutions
                for place in probed.unseen:
                    self._warn(f"{name} has convolutions in {place}, which are left out.")
                if probed.attention:
                    self._warn(f"{name} has attention, which is left out. Measure it with `bench --model`.")
        self._sessions.append(model)
        return len(self._sessions) - 1, str(model.probed) if model.convolutions else None

    def _warn(self, text: str) -> None:
        if len(self.warnings) < 100:
            self.warnings[_printable(text)[:400]] = None

    def _gathered(self, folder: Path) -> Recording | None:
        refused = array("q", (folder / "refused").read_bytes() if (folder / "refused").exists() else b"")
        for model in (self._sessions[number] for number in refused):
            self._warn(f"{model.name} was not recorded, as ORT did not load it with the probes added.")
        if (folder / "unmarked").exists():
            self._warn("Runs through run_with_ortvaluevector are left out.")
        (folder / "runs").touch()
        self._read_runs(folder)
        notes = {note.number: note for note in foreground.session_notes(folder)}
        models = [
            RecordedModel(
                name=model.name,
                sha256=model.sha256,
                ort_version=_printable(notes[next(iter(model.runs))].version)[:40],
                convolutions=model.convolutions,
                traces=list(map(json.loads, model.traces)),
                sessions=[_session(notes[number], runs) for number, runs in model.runs.items()],
            )
            for model in self._models.values()
            if model.traces.keys() - {"[]"}
        ]
        return (
            Recording(ortpatch=__version__, models=models, warnings=list(self.warnings)) if models else None
        )

    def _read_runs(self, folder: Path) -> None:
        from ortpatch.workloads import probes

        size = _RESERVED_BYTES + sum(
            len(c.model_dump_json()) for m in self._models.values() for c in m.convolutions
        )
        sessions, kept, is_cut = set(), 0, (folder / "runs").stat().st_size >= LOG_BYTES
        for number, output in _logged(folder / "runs"):
            model, trace = self._sessions[number], json.dumps(probes.split(output), separators=(",", ":"))
            size += 0 if trace in model.traces else len(trace) + 1
            sessions.add(number)
            if (
                size > recordings.MAX_BYTES
                or kept == recordings.MAX_RUNS
                or len(sessions) > recordings.MAX_SESSIONS
            ):
                is_cut = True
                break
            model.runs.setdefault(number, []).append(model.traces.setdefault(trace, len(model.traces)))
            kept += 1
        if is_cut:
            self.warnings[_CUT.format(kept)] = None


def _logged(file: Path) -> Iterator[tuple[int, "array[int]"]]:
    with file.open("rb") as log:
        while len(header := log.read(_HEADER.size)) == _HEADER.size:
            number, length = _HEADER.unpack(header)
            if len(content := log.read(8 * length)) == 8 * length:
                yield number, array("q", content)


def _session(note: foreground.SessionNote, runs: list[int]) -> Session:
    options = {
        name: {"True": "1", "False": "0"}.get(str(value), _printable(str(value))[:40])
        for name, value in note.asked.get(foreground.CUDA, {}).items()
        if re.fullmatch(recordings.PLANNING_OPTIONS, name)
    }
    return Session(options=options, deterministic=note.deterministic, runs=runs)


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)
