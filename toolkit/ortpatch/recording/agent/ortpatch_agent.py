"""Tells ortpatch, from inside the user's program, which sessions it makes and what it gives them.

ORT gets every argument as the program gave it, and no error in this module reaches the program.
Everything is imported now, since a process that later changes user may be unable to read Python's files."""

from __future__ import annotations

import builtins
import ctypes
import json
import os
import struct
import sys
import weakref

# Each function is bound now, since a test may mock it later, and gevent replaces `socket` and `threading`.
from _socket import AF_UNIX, MSG_NOSIGNAL, SCM_RIGHTS, SO_SNDTIMEO, SOL_SOCKET, socket
from _thread import get_native_id
from collections.abc import Callable, Iterable
from contextlib import suppress
from json import loads
from os import fstat, getcwd, getpid, readlink, urandom, utime
from typing import Any

# The same for `open` and the other built-in names.
__builtins__ = dict(vars(builtins))  # type: ignore[assignment]

VARIABLE = "ORTPATCH_WATCH"  # Names ortpatch's private folder, which holds its socket.
HEADER = struct.Struct("2q")  # A message starts with the sizes of its JSON and of its payload.
MAX_RUNS = 20_000  # In a recording. One more is sent, to show that it is cut.
# The environment variables that change what ORT, cuDNN or a repair plans. A replay sets the first kind.
REPEATED_VARIABLES = (
    "CUDNN_CONV_WSCAP_DBG",
    "NVIDIA_TF32_OVERRIDE",
    "ORT_CUDA_CONV_PLAN_CACHE_SIZE",
    "ORT_DISABLE_DECODER_ATTENTION",
    "ORT_DISABLE_FLASH_ATTENTION",
    "ORT_DISABLE_FLASH_DECODE",
    "ORT_DISABLE_FUSED_ATTENTION",
    "ORT_DISABLE_FUSED_CROSS_ATTENTION",
    "ORT_DISABLE_MEMORY_EFFICIENT_ATTENTION",
    "ORT_DISABLE_TRT_FLASH_ATTENTION",
    "ORT_ENABLE_CUDNN_FLASH_ATTENTION",
    "ORT_ENABLE_XQA",
    "ORT_MIN_SEQ_LEN_EFFICIENT_ATTENTION_FP32",
    "ORT_MIN_SEQ_LEN_FLASH_ATTENTION_PACKED_QKV",
    "ORTPATCH_CHOICE_CACHE_MB",
)
# The first is a path. The second would turn off the very repairs that a replay compares.
UNREPEATED_VARIABLES = ("CUDNN_ERRATA_JSON_FILE", "ORTPATCH_SPEED")
_BINDINGS = "onnxruntime.capi._pybind_state"
_PYTHON_CLASSES = "onnxruntime.capi.onnxruntime_inference_collection"
_WEIGHTS_FOLDER_KEY = "session.model_external_initializers_file_folder_path"
_DISABLED_OPTIMIZERS_KEY = "optimization.disable_specified_optimizers"
_SEND_TIMEOUT = struct.pack("2l", 5, 0)  # A program waits 5 s, and only once, for an ortpatch that is stuck.
_MAX_UNASKED_BYTES = 256 << 20  # Of inputs that are sent before ortpatch has said which it needs.
_MAX_SENT_FILE_BYTES = 32 << 20  # A larger model is handed over as an open file, so that no one holds a copy.
_DESCRIPTOR = struct.Struct("i")
_STARTING, _RUNNING = 0, 1  # The phases of `ortpatch_phase` in native/counters/preload.c.
_encode = json.JSONEncoder(default=str).encode
_libc = ctypes.PyDLL(None)  # It keeps the GIL, so no Python thread changes the environment under getenv.
_libc.getenv.restype = ctypes.c_char_p


class _State:
    folder = ""
    is_recording = False  # Otherwise ortpatch is counting.
    is_disconnected = False
    python = ""
    notes_options = False
    unasked_bytes = 0
    sent_models: dict[object, str] = {}  # Their ids, by what identifies their content.
    # ORT's session options have no getter for these two, so they are noted as the program sets them.
    custom_op_libraries: Any = weakref.WeakKeyDictionary()
    replaced_weights: Any = weakref.WeakKeyDictionary()


def watch() -> None:
    if _State.folder:
        return
    # A launcher may keep PYTHONPATH and drop our variable. Only ortpatch's own user can then find the folder.
    here = os.path.dirname(__file__)
    _State.folder = os.environ.get(VARIABLE) or next(
        f"{here}/{name}" for name in os.listdir(here) if "private" in name
    )
    _State.is_recording = os.path.exists(f"{_State.folder}/record")
    _State.python = _python()
    sys.meta_path.insert(0, _Finder())
    _map_own_file()


def _python() -> str:
    """In a server that embeds Python, such as uWSGI, sys.executable is the server, and runs no script."""
    if os.path.basename(sys.executable).startswith("python"):
        return sys.executable
    return f"{sys.base_exec_prefix}/bin/python3.{sys.version_info[1]}{sys.abiflags}"


def _map_own_file() -> None:
    """This shows from outside that the process is watched, since a mapping survives fork and not exec.

    Python's own mmap would keep a file descriptor open."""
    read_only, private = 1, 2  # PROT_READ and MAP_PRIVATE.
    with open(__file__, "rb") as file:
        _libc.mmap(None, ctypes.c_size_t(1), read_only, private, file.fileno(), ctypes.c_long(0))


def _harmless(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps the errors of `function` from the program, and tells ortpatch that something was missed."""

    def guarded(*arguments: Any) -> Any:
        try:
            return None if _State.is_disconnected else function(*arguments)
        except Exception as error:
            with suppress(OSError):  # Setting a file's time works with a full disk, and with no free fd.
                utime(f"{_State.folder}/missed")
            if _is_from_a_signal_handler(error.__traceback__):
                raise
            return None

    return guarded


def _is_from_a_signal_handler(traceback: Any) -> bool:
    """Python runs a handler inside whatever code is active, so the program's own error, such as a timeout,
    may be raised inside ours. A handler can be any callable, but it is always passed a frame."""
    while traceback:
        frame = traceback.tb_frame
        if frame.f_globals is not globals():
            for local in frame.f_locals.values():
                values = local if isinstance(local, tuple) else [local]  # It may take *args.
                if any(type(value) is type(frame) for value in values):
                    return True
        traceback = traceback.tb_next
    return False


def _send(message: dict[str, Any], size: int = 0, payload: Iterable[bytes] = (), file: Any = None) -> None:
    """Each message has a connection of its own, since the program may fork, or close every file."""
    text = _encode(message).encode()
    connection = socket(AF_UNIX)
    try:
        if connection.gettimeout() is not None:  # The program has called socket.setdefaulttimeout.
            connection.setblocking(True)
        connection.setsockopt(SOL_SOCKET, SO_SNDTIMEO, _SEND_TIMEOUT)
        connection.connect(f"{_State.folder}/socket")
        start = HEADER.pack(len(text), size) + text
        if file:
            rights = (SOL_SOCKET, SCM_RIGHTS, _DESCRIPTOR.pack(file.fileno()))
            start = start[connection.sendmsg([start], [rights], MSG_NOSIGNAL) :]
        if start:
            connection.sendall(start, MSG_NOSIGNAL)
        for part in payload:
            connection.sendall(part, MSG_NOSIGNAL)
    except (BlockingIOError, FileNotFoundError, ConnectionRefusedError):
        _State.is_disconnected = True
        raise
    finally:
        connection.close()


class _Finder:
    """Waits for the import of ORT's C++ bindings, and replaces their classes with subclasses.

    ORT's Python classes, which the program sees, stay as they are, and come to use the subclasses. The
    finder stays too, since a program may forget ORT's modules and import them again."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != _BINDINGS:
            return None
        finders = [each for each in sys.meta_path if each is not self and hasattr(each, "find_spec")]
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec:
            load = spec.loader.exec_module

            def exec_module(ort: Any) -> None:
                load(ort)
                _harmless(_hook_for_record if _State.is_recording else _hook_for_count)(ort)

            spec.loader.exec_module = exec_module
        return spec


def _reporting_session_class(ort: Any) -> Any:
    """An InferenceSession that reports its providers as it starts. `record` and `count` both extend it."""

    @_harmless
    def report(session: Any, providers: list[str], options: list[Any], disabled: Any = (), *_: Any) -> None:
        # If a provider fails, ORT's Python tries again with others, and drops their options. What the
        # program asked for is then only in the arguments of that class's __init__, further up the stack.
        frame: Any = sys._getframe()
        while frame and not _is_orts_constructor(frame):
            frame = frame.f_back
        requested = frame.f_locals if frame else {"providers": providers, "provider_options": options}
        in_force = session.get_provider_options()
        message = {
            "kind": "session",
            "id": session.id,
            "model": session.model,
            "package": _absolute(ort.__file__).rsplit("/", 2)[0],
            "version": str(getattr(sys.modules["onnxruntime"], "__version__", "unknown")),
            "requested": _by_provider(
                requested["providers"] or providers, requested["provider_options"] or []
            ),
            "passed": _by_provider(providers, options),
            "active": {name: in_force.get(name, {}) for name in session.get_providers()},
            "variables": _variables(),
            "deterministic": session.session_options.use_deterministic_compute,
            "disables_optimizers": bool(
                disabled or _entry(session.session_options, _DISABLED_OPTIMIZERS_KEY)
            ),
        }
        _send(message)

    class InferenceSession(ort.InferenceSession):  # type: ignore[misc]
        id = ""
        model = ""  # The id of its model. Empty if its runs are not to be sent.

        def initialize_session(self, *arguments: Any) -> None:
            super().initialize_session(*arguments)
            self.send_model()
            report(self, *arguments)

        def send_model(self) -> None:
            """Only `record` needs it."""

    return InferenceSession


def _is_orts_constructor(frame: Any) -> bool:
    return bool(frame.f_code.co_name == "__init__" and frame.f_globals.get("__name__") == _PYTHON_CLASSES)


def _variables() -> dict[str, str]:
    """As ORT reads them, which os.environ may not show. It takes an empty one for unset."""
    values = {name: _libc.getenv(name.encode()) for name in REPEATED_VARIABLES + UNREPEATED_VARIABLES}
    return {name: value.decode(errors="replace") for name, value in values.items() if value}


def _entry(options: Any, key: str) -> Any:
    try:
        return options.get_session_config_entry(key)
    except RuntimeError:  # ORT raises for an entry that is not set.
        return ""


def _absolute(path: str) -> str:
    """os.path would call functions that the program may have mocked."""
    return path if path.startswith("/") else f"{getcwd()}/{path}"


def _by_provider(providers: Any, options: Any) -> dict[str, Any]:
    """ORT takes a provider as a name, whose options are in a second list, or as a (name, options) pair."""
    by_provider = {}
    for index, provider in enumerate(providers):
        if isinstance(provider, str):
            by_provider[provider] = options[index] if index < len(options) else {}
        else:
            by_provider[provider[0]] = provider[1]
    return by_provider


def _hook_for_count(ort: Any) -> None:
    """Tells the preloaded counter whether a session is starting, or has run before."""
    base = _reporting_session_class(ort)
    mark = getattr(_libc, "ortpatch_phase", lambda phase, step: None)

    def marked(name: str) -> Any:
        def call(self: Any, *arguments: Any) -> Any:
            phase = _RUNNING if self.has_run else _STARTING
            self.has_run = name != "initialize_session"
            try:
                mark(phase, 1)
                return getattr(base, name)(self, *arguments)
            finally:
                mark(phase, -1)

        return call

    def run_async(self: Any, *arguments: Any) -> None:
        # ORT does the run in its own threads after this has returned, so no phase can be marked around it.
        _harmless(_send)({"kind": "unmarked"})
        base.run_async(self, *arguments)

    members = {name: marked(name) for name in dir(base) if name.startswith(("run", "initialize_session"))}
    members.update(run_async=run_async, has_run=False)
    ort.InferenceSession = type("InferenceSession", (base,), members)


def _hook_for_record(ort: Any) -> None:
    """Sends each session's model, and the inputs of each run that succeeds."""
    base = _reporting_session_class(ort)
    send = _harmless(_send)

    def recorded(name: str, read_inputs: Callable[..., Any]) -> Any:
        """`read_inputs` finds the (name, value) pairs in the arguments of the method `name`."""
        method = getattr(base, name)

        def call(self: Any, *arguments: Any) -> Any:
            message = None
            if self.sent_runs <= MAX_RUNS and self.model:
                message = _run_message(self, read_inputs, arguments)  # The run may write over its inputs.
            result = method(self, *arguments)
            if message:
                self.sent_runs += 1
                send(*message)
            return result

        return call

    class InferenceSession(base):  # type: ignore[misc, valid-type]
        sent_runs = 0
        deciding_inputs: list[str] | None = None  # Those whose values decide shapes, once ortpatch has said.

        def __init__(self, *arguments: Any) -> None:
            super().__init__(*arguments)
            self.made_from = arguments

        def send_model(self) -> None:
            """By now ORT has freed what it needed to load the model, so our copy does not add to its peak."""
            _send_model(self, *self.__dict__.pop("made_from", ()))

        run = recorded("run", lambda names, feed, *_: feed.items())
        run_async = recorded("run_async", lambda names, feed, *_: feed.items())
        run_with_ort_values = recorded("run_with_ort_values", lambda feed, *_: feed.items())
        run_with_iobinding = recorded("run_with_iobinding", lambda binding, *_: binding.inputs.items())
        run_with_ortvaluevector = recorded(
            "run_with_ortvaluevector",
            lambda _, names, values, *__: [(name, values[index]) for index, name in enumerate(names)],
        )

    class SessionIOBinding(ort.SessionIOBinding):  # type: ignore[misc]
        def __init__(self, *arguments: Any) -> None:
            super().__init__(*arguments)
            self.inputs: dict[str, Any] = {}

        def bind_input(self, name: str, *arguments: Any) -> None:
            """It takes an array, or else a device, a type, a shape and an address."""
            super().bind_input(name, *arguments)
            self.inputs[name] = arguments[0] if len(arguments) == 1 else _ShapeOnly(arguments[2])

        def bind_ortvalue_input(self, name: str, value: Any) -> None:
            super().bind_ortvalue_input(name, value)
            self.inputs[name] = value

        def clear_binding_inputs(self) -> None:
            super().clear_binding_inputs()
            self.inputs.clear()

    def note_option(name: str, noted: Any, read: Callable[[Any], Iterable[str]]) -> None:
        method = getattr(ort.SessionOptions, name)

        def call(self: Any, *arguments: Any) -> None:
            method(self, *arguments)
            _harmless(lambda: noted.setdefault(self, []).extend(read(arguments[0])))()

        setattr(ort.SessionOptions, name, call)

    if not _State.notes_options:  # That class outlives a second import.
        _State.notes_options = True
        note_option("register_custom_ops_library", _State.custom_op_libraries, lambda path: [_absolute(path)])
        note_option("add_initializer", _State.replaced_weights, lambda name: [name])
        note_option("add_external_initializers", _State.replaced_weights, list)
    ort.InferenceSession = InferenceSession
    ort.SessionIOBinding = SessionIOBinding


class _ShapeOnly(tuple):  # type: ignore[type-arg]
    """An input that was bound by its address. ORT may have copied that memory, and the program freed it,
    so reading the values could crash the program."""


@_harmless
def _send_model(session: Any, options: Any, model: Any, is_path: bool, *_: Any) -> None:
    """The model itself is sent, and not its path, since the program may delete the file at once."""
    session.id = urandom(8).hex()
    path = model if is_path else f"{_entry(options, _WEIGHTS_FOLDER_KEY) or '.'}/model-in-memory.onnx"
    folder, name = _absolute(path).rsplit("/", 1)
    message = {
        "kind": "model",
        "id": session.id,
        "name": name,
        "folder": folder or "/",
        # The session's own options include any that ORT has read from the model.
        "optimized": int(session.session_options.graph_optimization_level) > 0,
        "python": _State.python,
        "sites": [_site_of("onnxruntime"), _site_of("numpy")],
        "libraries": _State.custom_op_libraries.get(options, []),
        "replaced": _State.replaced_weights.get(options, []),
    }

    def send_once(identity: object, *content: Any) -> None:
        key = (identity, folder, message["optimized"], *message["replaced"])
        if key not in _State.sent_models:
            _send(message, *content)
            _State.sent_models[key] = session.id
        session.model = _State.sent_models[key]

    if not is_path:
        send_once((len(model), hash(model)), len(model), [model])
        return
    with open(model, "rb") as file:
        stat = fstat(file.fileno())
        identity = (name, stat.st_size, stat.st_ino, stat.st_ctime_ns)
        if stat.st_size > _MAX_SENT_FILE_BYTES:
            message.update(size=stat.st_size, modified_ns=stat.st_mtime_ns)
            send_once(identity, 0, (), file)
        else:
            send_once(identity, stat.st_size, iter(lambda: file.read(1 << 20), b""))


def _site_of(package: str) -> str:
    return _absolute(str(__import__(package).__file__)).rsplit("/", 2)[0]


@_harmless
def _run_message(session: Any, read_inputs: Callable[..., Any], arguments: Any) -> Any:
    """The arguments of `_send` for this run, or None if ortpatch has no use for its model."""
    if session.deciding_inputs is None:
        # ortpatch answers with a link, whose target is JSON. Until then, every input's values are sent.
        with suppress(FileNotFoundError):
            answer = loads(readlink(f"{_State.folder}/{session.model}"))
            session.deciding_inputs = answer or []
            if answer is None:
                session.model = ""
                return None
    deciding = session.deciding_inputs
    is_late = deciding is None and _State.unasked_bytes > _MAX_UNASKED_BYTES
    inputs, payload = [], []
    for name, value in read_inputs(*arguments):
        with_values = not is_late if deciding is None else name in deciding
        shape, array = _shape_and_values(getattr(value, "_ortvalue", value), with_values)
        if array is not None and array.dtype.kind in "fiub":
            payload.append(array.tobytes())
            inputs.append((name, shape, array.dtype.str, array.nbytes))
        elif shape is not None:
            inputs.append((name, shape, "", 0))
    size = sum(map(len, payload))
    if deciding is None:
        _State.unasked_bytes += size
    message = {
        "kind": "run",
        "id": session.id,
        "pid": getpid(),
        "thread": get_native_id(),  # A new thread often has the `get_ident` of one that has ended.
        "inputs": inputs,
        "is_late": is_late,
    }
    return message, size, payload


def _shape_and_values(value: Any, with_values: bool) -> tuple[Any, Any]:
    """Of one input. The shape is None if the input is absent, and the values if they are not read."""
    numpy = sys.modules["numpy"]
    if isinstance(value, _ShapeOnly):
        return list(map(int, value)), None
    if value is None or (hasattr(value, "has_value") and not value.has_value()):
        return None, None
    if hasattr(value, "is_tensor"):  # An OrtValue.
        if not value.is_tensor():
            return [], None
        # Reading a GPU's memory would stall the program, or spoil the capture of a CUDA graph.
        if not with_values or value.device_name().lower() != "cpu":
            return value.shape(), None
        data_type = value.data_type()
        if data_type == "tensor(bfloat16)":  # numpy lacks the type, which is the upper half of a float32.
            bits = ctypes.string_at(value.data_ptr(), 2 * int(numpy.prod(value.shape())))
            return value.shape(), (numpy.frombuffer(bits, "u2").astype("u4") << 16).view("f4")
        if any(kind in data_type for kind in ("string", "float8", "float4", "int4", "int2")):
            return value.shape(), None
        return value.shape(), value.numpy()
    if isinstance(value, list) and len({getattr(item, "shape", ()) for item in value}) > 1:
        return (), None  # A sequence of unequal tensors, of which numpy makes no array.
    array = numpy.asarray(value)
    return array.shape, array if with_values else None
