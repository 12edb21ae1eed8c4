"""Watches ORT's sessions from inside the user's program. It needs only the standard library of Python 3.8.

Its folder is a run's own. If `socket` is there the run is recorded, and else it is counted."""

from __future__ import annotations

import ctypes
import importlib.util
import json
import os
import socket
import struct
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent
_BINDINGS = "onnxruntime.capi._pybind_state"
_TRACE = "ortpatch_trace"
LOG_BYTES = 1 << 27
_STARTING, _RUNNING = 0, 1


def watch() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder:
    """Puts subclasses in the place of ORT's own, under its Python classes, as they are imported."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name != _BINDINGS:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        load = spec.loader.exec_module

        def exec_module(ort: Any) -> None:
            load(ort)
            ort.InferenceSession = _noting(ort.InferenceSession, Path(ort.__file__).parents[1])
            (_record if (FOLDER / "socket").exists() else _count)(ort)

        spec.loader.exec_module = exec_module
        return spec


def _append(name: str, content: bytes) -> None:
    """One write, so that threads and processes do not mix. A process that outlives the run goes on."""
    with suppress(OSError):  # It is opened each time, since the program may close all files.
        file = os.open(f"{FOLDER}/{name}", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            if os.fstat(file).st_size < LOG_BYTES:
                os.write(file, content)
        finally:
            os.close(file)


def _noting(base: Any, package: Path) -> Any:
    class InferenceSession(base):  # type: ignore[misc]
        number: int | None = None  # That of a session which is recorded.

        def initialize_session(self, providers: list[str], options: list[Any], *rest: Any) -> None:
            try:
                super().initialize_session(providers, options, *rest)
                got = self.get_providers()
            except Exception:
                got = []
                raise
            finally:
                note = {
                    "number": self.number,
                    "package": str(package),
                    "version": str(getattr(sys.modules["onnxruntime"], "__version__", "unknown")),
                    "asked": dict(zip(providers, [*options, *[{}] * len(providers)])),  # noqa: B905
                    "got": got,
                    "deterministic": self.session_options.use_deterministic_compute,
                }
                _append("sessions", json.dumps(note, default=str).encode() + b"\n")

    return InferenceSession


def _count(ort: Any) -> None:
    """Tells the preloaded counter whether a session is starting, or has run before."""
    mark = getattr(ctypes.CDLL(None), "ortpatch_phase", lambda phase, step: None)

    @contextmanager
    def during(phase: int) -> Iterator[None]:
        mark(phase, 1)
        try:
            yield
        finally:
            mark(phase, -1)

    def marked(name: str) -> Any:
        method = getattr(ort.InferenceSession, name)

        def call(self: Any, *arguments: Any) -> Any:
            phase, self.has_run = _RUNNING if self.has_run else _STARTING, name != "initialize_session"
            with during(phase):
                return method(self, *arguments)

        return call

    def run_async(self: Any, *arguments: Any) -> None:
        _append("unmarked", b"1")  # It runs in threads of ORT's, after this has returned.
        super(ort.InferenceSession, self).run_async(*arguments)

    names = [name for name in dir(ort.InferenceSession) if name.startswith(("run", "initialize_session"))]
    members = {**{name: marked(name) for name in names}, "run_async": run_async, "has_run": False}
    ort.InferenceSession = type("InferenceSession", (ort.InferenceSession,), members)


def _ask(request: dict[str, Any]) -> Any:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(None)
        connection.connect(str(FOLDER / "socket"))
        connection.sendall(json.dumps(request).encode() + b"\n")
        with connection.makefile("rb") as answer:
            return json.loads(answer.readline())


def _probed(model: Any, is_path: bool, optimized: bool) -> tuple[int | None, Any]:
    """A session's number, and the same model with one more output."""
    with suppress(OSError, ValueError), tempfile.NamedTemporaryFile(dir=FOLDER) as copy:
        if not is_path:
            copy.write(model)
            copy.flush()
        path = str(Path(model).absolute()) if is_path else copy.name
        name = Path(path).name if is_path else "model-in-memory.onnx"
        number, probed = _ask({"path": path, "name": name, "optimized": optimized})
        if probed:
            return number, probed if is_path else Path(probed).read_bytes()
    return None, model


def _record(ort: Any) -> None:
    plain, binding = ort.InferenceSession, ort.SessionIOBinding

    def without(values: Any, place: int) -> Any:
        kept = ort.OrtValueVector()
        for other in range(len(values)):
            if other != place:
                kept.push_back(values[other])
        return kept

    class InferenceSession(plain):  # type: ignore[misc, valid-type]
        def __init__(self, options: Any, model: Any, is_path: bool, *rest: Any) -> None:
            self.saving, saved, profiling = None, options.optimized_model_filepath, options.enable_profiling
            self.number, probed = _probed(model, is_path, int(options.graph_optimization_level) > 0)
            if self.number is not None:
                try:
                    # The file that the program asks for must not have the probes.
                    options.enable_profiling = False
                    self.saving = plain(options, model, is_path, *rest) if saved else None
                    options.optimized_model_filepath, options.enable_profiling = "", profiling
                    super().__init__(options, probed, is_path, *rest)
                    return
                except Exception:
                    _append("refused", struct.pack("q", self.number))
                    self.number = self.saving = None
                finally:
                    options.optimized_model_filepath, options.enable_profiling = saved, profiling
            super().__init__(options, model, is_path, *rest)

        def initialize_session(self, *arguments: Any) -> None:
            if self.saving:
                self.saving.initialize_session(*arguments)
                self.saving = None
            super().initialize_session(*arguments)

        @property
        def outputs_meta(self) -> list[Any]:
            return [output for output in super().outputs_meta if output.name != _TRACE]

        def log(self, trace: Any) -> None:
            _append("runs", struct.pack("2q", self.number, trace.size) + trace.tobytes())

        def run(self, names: Any, *rest: Any) -> Any:
            if self.number is None:
                return super().run(names, *rest)
            *outputs, trace = super().run([*names, _TRACE], *rest)
            self.log(trace)
            return outputs

        def run_with_ort_values(self, inputs: Any, names: Any, *rest: Any) -> Any:
            if self.number is None:
                return super().run_with_ort_values(inputs, names, *rest)
            values = super().run_with_ort_values(inputs, [*names, _TRACE], *rest)
            self.log(values[len(names)].numpy())
            return without(values, len(names))

        def run_async(self, names: Any, inputs: Any, callback: Any, *rest: Any) -> Any:
            def done(outputs: list[Any], data: Any, error: str) -> None:
                if outputs and not error:
                    self.log(outputs.pop())
                callback(outputs, data, error)

            if self.number is None:
                return super().run_async(names, inputs, callback, *rest)
            return super().run_async([*names, _TRACE], inputs, done, *rest)

        def run_with_iobinding(self, bound: Any, *rest: Any) -> Any:
            if self.number is None:
                return super().run_with_iobinding(bound, *rest)
            if len(binding.get_outputs(bound)) == 1:  # ORT must still object that nothing is asked for.
                binding.clear_binding_outputs(bound)
            else:  # ORT allocates it, as its length may change.
                bound.bind_output(
                    _TRACE, ort.OrtDevice(ort.OrtDevice.cpu(), ort.OrtDevice.default_memory(), 0)
                )
            try:
                super().run_with_iobinding(bound, *rest)
                self.log(binding.get_outputs(bound)[0].numpy())
            finally:
                bound.hold_place()

        def run_with_ortvaluevector(self, *arguments: Any) -> None:
            _append("unmarked", b"1")
            super().run_with_ortvaluevector(*arguments)

    class SessionIOBinding(binding):  # type: ignore[misc, valid-type]
        """The trace is its first output."""

        def __init__(self, session: Any) -> None:
            super().__init__(session)
            self.is_traced = getattr(session, "number", None) is not None
            if self.is_traced:
                make = sys.modules["onnxruntime"].OrtValue.ortvalue_from_shape_and_type
                self.placeholder = make([1], importlib.import_module("numpy").int64)._ortvalue
            self.hold_place()

        def hold_place(self) -> None:
            """With a real tensor, as ORT crashes on copying an output that is not allocated."""
            if self.is_traced:
                self.bind_ortvalue_output(_TRACE, self.placeholder)

        def clear_binding_outputs(self) -> None:
            super().clear_binding_outputs()
            self.hold_place()

        def get_outputs(self) -> Any:
            return without(super().get_outputs(), 0) if self.is_traced else super().get_outputs()

        def copy_outputs_to_cpu(self) -> Any:
            return super().copy_outputs_to_cpu()[self.is_traced :]

    ort.InferenceSession, ort.SessionIOBinding = InferenceSession, SessionIOBinding
