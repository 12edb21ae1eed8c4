"""Tells ortpatch, from inside the user's program, which sessions it makes and what it gives them.

ORT gets every argument as the program gave it, and no error in this module reaches the program.
It imports all that it needs now, since a worker that changes user may not be able to later."""

from __future__ import annotations

import _socket  # gevent leaves these two alone.
import _thread
import ctypes
import importlib.util
import io
import json
import os
import struct
import sys
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

VARIABLE, SIZES = "ORTPATCH_WATCH", struct.Struct("2q")  # Those of a message's JSON, and of its bytes.
_BINDINGS, _WEIGHTS = "onnxruntime.capi._pybind_state", "session.model_external_initializers_file_folder_path"
_CLASSES = "onnxruntime.capi.onnxruntime_inference_collection"
_PATIENCE = struct.pack("2l", 5, 0)  # The seconds that a program waits, once, for an ortpatch that is stuck.
_MOST_UNASKED_BYTES = 256 << 20  # Of inputs that are sent before ortpatch has said which it needs.
MOST_RUNS = 20_000  # In a recording. One more is sent, to show that it is cut.
_STARTING, _RUNNING = 0, 1
_encode = json.JSONEncoder(default=str).encode


class _Host:
    folder, is_gone, records, unasked_bytes = "", False, False, 0
    models: dict[object, str] = {}  # The ids of those that it has.
    # By session options: the libraries of custom operators, and the names of weights that the program gave.
    libraries: Any = weakref.WeakKeyDictionary()
    replaced: Any = weakref.WeakKeyDictionary()


def watch() -> None:
    if not _Host.folder:
        here = os.path.dirname(__file__)  # Only our own user can list it.
        _Host.folder = os.environ.get(VARIABLE) or next(
            f"{here}/{n}" for n in os.listdir(here) if "private" in n
        )
        _Host.records = os.path.exists(f"{_Host.folder}/record")
        sys.meta_path.insert(0, _Finder())


def _harmless(function: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(*arguments: Any) -> Any:
        try:
            return None if _Host.is_gone else function(*arguments)
        except Exception as error:
            with suppress(OSError):  # This needs no space on the disk, and no open file.
                os.utime(f"{_Host.folder}/missed")
            if _is_from_a_signal(error.__traceback__):  # The program's own, such as its timeout.
                raise
            return None

    return guarded


def _is_from_a_signal(step: Any) -> bool:
    """A handler is known by the frame that it is given, whatever kind of callable it is."""
    while step:
        frame, step = step.tb_frame, step.tb_next
        given = [v for one in frame.f_locals.values() for v in (one if isinstance(one, tuple) else [one])]
        if frame.f_globals is not globals() and any(type(value) is type(frame) for value in given):
            return True
    return False


def _send(message: dict[str, Any], size: int = 0, parts: Iterable[bytes] = ()) -> None:
    """Each has a connection of its own, since the program may fork, or close every file."""
    text, connection = _encode(message).encode(), _socket.socket(_socket.AF_UNIX)
    try:
        if connection.gettimeout() is not None:  # The program has set a default.
            connection.setblocking(True)
        connection.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDTIMEO, _PATIENCE)
        connection.connect(f"{_Host.folder}/socket")
        connection.sendall(SIZES.pack(len(text), size) + text, _socket.MSG_NOSIGNAL)
        for part in parts:
            connection.sendall(part, _socket.MSG_NOSIGNAL)
    except (BlockingIOError, FileNotFoundError, ConnectionRefusedError):
        _Host.is_gone = True
        raise
    finally:
        connection.close()


class _Finder:
    """Puts subclasses in the place of ORT's own, under its Python classes, as they are imported."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name != _BINDINGS:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        if spec:
            load = spec.loader.exec_module

            def exec_module(ort: Any) -> None:
                load(ort)
                _harmless(_record if _Host.records else _count)(ort)

            spec.loader.exec_module = exec_module
        return spec


def _noting(ort: Any) -> Any:
    @_harmless
    def note(session: Any, providers: list[str], options: list[Any], *_: Any) -> None:
        # If a provider fails, ORT's Python tries again with others. Only it knows what was first asked.
        frame: Any = sys._getframe()
        while frame and (frame.f_code.co_name, frame.f_globals.get("__name__")) != ("__init__", _CLASSES):
            frame = frame.f_back
        first = frame.f_locals if frame else {"providers": providers, "provider_options": options}
        message = {
            "kind": "session",
            "id": session.id,
            "model": session.model,
            "package": os.path.abspath(f"{ort.__file__}/../.."),
            "version": str(getattr(sys.modules["onnxruntime"], "__version__", "unknown")),
            "asked": _paired(first["providers"] or providers, first["provider_options"] or []),
            "given": _paired(providers, options),
            "got": session.get_provider_options(),
            "deterministic": session.session_options.use_deterministic_compute,
        }
        _send(message)

    class InferenceSession(ort.InferenceSession):  # type: ignore[misc]
        id = model = ""

        def initialize_session(self, *arguments: Any) -> None:
            super().initialize_session(*arguments)
            note(self, *arguments)

    return InferenceSession


def _paired(providers: Any, options: Any) -> dict[str, Any]:
    pairs: Any = zip(providers, [*options, *[{}] * len(providers)])  # noqa: B905
    return dict((one, more) if isinstance(one, str) else one for one, more in pairs)


def _count(ort: Any) -> None:
    """Tells the preloaded counter whether a session is starting, or has run before."""
    base, mark = _noting(ort), getattr(ctypes.CDLL(None), "ortpatch_phase", lambda phase, step: None)

    def marked(name: str) -> Any:
        def call(self: Any, *arguments: Any) -> Any:
            phase, self.has_run = _RUNNING if self.has_run else _STARTING, name != "initialize_session"
            try:
                mark(phase, 1)
                return getattr(base, name)(self, *arguments)
            finally:
                mark(phase, -1)

        return call

    def run_async(self: Any, *arguments: Any) -> None:
        _harmless(_send)({"kind": "unmarked"})  # It runs in threads of ORT's, after this has returned.
        base.run_async(self, *arguments)

    names = [name for name in dir(base) if name.startswith(("run", "initialize_session"))]
    members = {**{name: marked(name) for name in names}, "run_async": run_async, "has_run": False}
    ort.InferenceSession = type("InferenceSession", (base,), members)


def _record(ort: Any) -> None:
    base, send = _noting(ort), _harmless(_send)

    def noted(name: str, inputs: Callable[..., Any]) -> Any:
        method = getattr(base, name)

        def call(self: Any, *arguments: Any) -> Any:
            message = self.sent <= MOST_RUNS and self.model and _run_message(self, inputs, arguments)
            result = method(self, *arguments)
            if message:
                self.sent += 1
                send(*message)
            return result

        return call

    class InferenceSession(base):  # type: ignore[misc, valid-type]
        sent = 0
        valued: list[str] | None = None  # The inputs whose values decide shapes, once ortpatch has said.

        def __init__(self, *arguments: Any) -> None:
            super().__init__(*arguments)
            _note_model(self, *arguments)

        run = noted("run", lambda names, feed, *_: feed.items())
        run_async = noted("run_async", lambda names, feed, *_: feed.items())
        run_with_ort_values = noted("run_with_ort_values", lambda feed, *_: feed.items())
        run_with_iobinding = noted("run_with_iobinding", lambda binding, *_: binding.inputs.items())
        run_with_ortvaluevector = noted(
            "run_with_ortvaluevector",
            lambda _, names, values, *__: [(n, values[i]) for i, n in enumerate(names)],
        )

    class SessionIOBinding(ort.SessionIOBinding):  # type: ignore[misc]
        def __init__(self, *arguments: Any) -> None:
            super().__init__(*arguments)
            self.inputs: dict[str, Any] = {}

        def bind_input(self, name: str, *arguments: Any) -> None:
            super().bind_input(name, *arguments)
            self.inputs[name] = arguments[0] if len(arguments) == 1 else _Shape(arguments[2])

        def bind_ortvalue_input(self, name: str, value: Any) -> None:
            super().bind_ortvalue_input(name, value)
            self.inputs[name] = value

        def clear_binding_inputs(self) -> None:
            super().clear_binding_inputs()
            self.inputs.clear()

    def remember(name: str, place: Any, read: Callable[[Any], Iterable[str]]) -> None:
        method = getattr(ort.SessionOptions, name)

        def call(self: Any, *arguments: Any) -> None:
            method(self, *arguments)
            _harmless(lambda: place.setdefault(self, []).extend(read(arguments[0])))()

        setattr(ort.SessionOptions, name, call)

    remember("register_custom_ops_library", _Host.libraries, lambda path: [os.path.abspath(path)])
    remember("add_initializer", _Host.replaced, lambda name: [name])
    remember("add_external_initializers", _Host.replaced, list)
    ort.InferenceSession, ort.SessionIOBinding = InferenceSession, SessionIOBinding


class _Shape(tuple):  # type: ignore[type-arg]
    """That of an input which was bound by its address. ORT may have copied it, and the program freed it."""


@_harmless
def _note_model(session: Any, options: Any, model: Any, is_path: bool, *_: Any) -> None:
    """The model itself is sent, since the program may delete or replace its file at once."""
    session.id, folder = os.urandom(8).hex(), os.path.dirname(model) if is_path else ""
    with suppress(RuntimeError):  # It is not set.
        folder = folder if is_path else options.get_session_config_entry(_WEIGHTS)
    is_embedded = not os.path.basename(sys.executable).startswith("python")  # As in uWSGI.
    usual = f"{sys.base_exec_prefix}/bin/python3.{sys.version_info[1]}{sys.abiflags}"
    message = {
        "kind": "model",
        "id": session.id,
        "name": os.path.basename(model) if is_path else "model-in-memory.onnx",
        "folder": os.path.abspath(folder),
        "optimized": int(options.graph_optimization_level) > 0,
        "python": usual if is_embedded else sys.executable,
        "sites": [
            os.path.abspath(f"{importlib.import_module(n).__file__}/../..") for n in ("onnxruntime", "numpy")
        ],
        "libraries": _Host.libraries.get(options, []),
        "replaced": _Host.replaced.get(options, []),
    }
    with open(model, "rb") if is_path else io.BytesIO(model) as file:
        if is_path:
            about = os.fstat(file.fileno())
            size, identity = about.st_size, hash((os.path.abspath(model), about.st_ino, about.st_ctime_ns))
        else:
            size, identity = len(model), hash(model)
        key = (size, identity, message["folder"], message["optimized"], *message["replaced"])
        if key not in _Host.models:
            _send(message, size, iter(lambda: file.read(1 << 20), b""))
            _Host.models[key] = session.id
    session.model = _Host.models[key]


@_harmless
def _run_message(session: Any, read: Callable[..., Any], arguments: Any) -> Any:
    """It is made before the run, which may write over its inputs."""
    if session.valued is None:
        with suppress(FileNotFoundError):
            answer = json.loads(os.readlink(f"{_Host.folder}/{session.model}"))
            session.model, session.valued = (session.model, answer) if answer is not None else ("", [])
    inputs, parts = [], []
    is_late = session.valued is None and _Host.unasked_bytes > _MOST_UNASKED_BYTES
    for name, given in read(*arguments):
        is_wanted = not is_late if session.valued is None else name in session.valued
        shape, array = _opened(getattr(given, "_ortvalue", given), is_wanted)
        if array is not None and array.dtype.kind in "fiub":
            parts.append(array.tobytes())
            inputs.append((name, shape, array.dtype.str, array.nbytes))
        elif shape is not None:
            inputs.append((name, shape, "", 0))
    size = sum(map(len, parts))
    _Host.unasked_bytes += size * (session.valued is None)
    message = {"kind": "run", "id": session.id, "pid": os.getpid(), "thread": _thread.get_ident()}
    return session.model and ({**message, "inputs": inputs, "is_late": is_late}, size, parts)


def _opened(given: Any, with_values: bool) -> tuple[Any, Any]:
    """An input's shape and values. Reading a GPU's memory would stall the program, or spoil a CUDA graph."""
    numpy = sys.modules["numpy"]
    if isinstance(given, _Shape):
        return list(map(int, given)), None
    if given is None or (hasattr(given, "has_value") and not given.has_value()):
        return None, None
    if hasattr(given, "is_tensor"):
        if not (with_values and given.is_tensor() and given.device_name().lower() == "cpu"):
            return given.shape() if given.is_tensor() else [], None
        if given.data_type() == "tensor(bfloat16)":
            bits = ctypes.string_at(given.data_ptr(), 2 * int(numpy.prod(given.shape())))
            return given.shape(), (numpy.frombuffer(bits, "u2").astype("u4") << 16).view("f4")
        is_plain = not any(
            kind in given.data_type() for kind in ("string", "float8", "float4", "int4", "int2")
        )
        return given.shape(), given.numpy() if is_plain else None
    is_sequence = isinstance(given, list) and len({getattr(item, "shape", ()) for item in given}) > 1
    array = numpy.asarray(None if is_sequence else given)
    return array.shape, array if with_values else None
