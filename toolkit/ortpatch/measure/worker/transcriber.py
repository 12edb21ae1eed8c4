"""Writes down the work that ORT asks of the null device's cuDNN, in a form that two builds can compare."""

import ctypes
import itertools
import mmap
import os
from collections.abc import Callable, Sequence
from ctypes import c_int, c_int64, c_size_t, c_void_p
from dataclasses import replace
from functools import partial
from typing import Any

from ortpatch.measure.job import CACHE_SIZE_VARIABLE, Conditions, Job, Scenario
from ortpatch.measure.worker.opening import load_ort, open_session
from ortpatch.workloads.tensors import materialize

# From cudnn_graph.h. The types of attributes:
HANDLE, POINTER, DESCRIPTOR = 0, 6, 15
WIDTHS = {HANDLE: 8, 2: 1, 3: 8, 5: 8, POINTER: 8, DESCRIPTOR: 8, 24: 1}  # The other types take 4 bytes.
# Descriptors:
HEURISTIC = 4
# Attributes:
HEURISTIC_MODE, HEURISTIC_GRAPH, HEURISTIC_RESULTS = 200, 201, 202
CONFIG_ENGINE, CONFIG_KNOBS, CONFIG_WORKSPACE = 300, 302, 303
PLAN_CONFIG, PLAN_WORKSPACE = 401, 402
KNOB_TYPE, KNOB_VALUE = 600, 601
OPERATIONS = 801
TENSOR_DIMS, TENSOR_ID = 902, 906
PACK_IDS, PACK_POINTERS, PACK_WORKSPACE = 1000, 1001, 1003
ENGINE_GRAPH, ENGINE_INDEX, NUMERICAL_NOTES, BEHAVIOUR_NOTES = 1300, 1301, 1303, 1305
# Values:
NOT_SUPPORTED = 3000  # A status.
TENSOR_CORE = 0  # A numerical note.
OTHER_NUMERICAL_NOTES = range(1, 10)
RUNTIME_COMPILATION = 0  # A behaviour note.
SEARCHES = {1: "EXHAUSTIVE", 2: "DEFAULT", 3: "HEURISTIC"}  # ORT's names for the heuristic modes.

MAP_NORESERVE = 0x4000  # From Linux's mman.h.

Real = Callable[..., int]  # The null library's function, which a hook replaces.
Descriptor = dict[int | str, Any]  # By attribute.
Entry = tuple[object, ...]
_kept: list[object] = []  # The hooks, which ORT may call for as long as the process lives.


def transcribe(job: Job, attacher: str, scenarios: Sequence[Scenario]) -> list[list[Entry]]:
    """The calls of each session."""
    transcriber = Transcriber(job, attacher)
    transcripts = []
    # A real cuDNN never changes its answers for one GPU, and a repair relies on that. So each set of
    # conditions is a GPU of its own.
    devices = list(dict.fromkeys(conditions for _, conditions in scenarios))
    os.environ["ORTPATCH_NULL_DEVICES"] = str(len(devices))
    load_ort(job)
    for anywhere, conditions in scenarios:
        spec = replace(anywhere, options=anywhere.options | {"device_id": str(devices.index(conditions))})
        os.environ[CACHE_SIZE_VARIABLE] = str(conditions.cache_size)
        os.environ["ORTPATCH_NULL_ENGINE_CONFIGS"] = str(conditions.engine_configs)
        os.environ["ORTPATCH_NULL_REJECTED"] = str(conditions.refused)
        transcripts.append(transcriber.start_session(conditions))
        try:
            if job.site:
                session = open_session(job, replace(spec, options=spec.options | transcriber.memory.options))
                feeds = list(spec.runs)
            else:
                session = open_session(job, spec)
                # On a repeated shape, ORT's fused node reads the buffer of the run before. Under the arena
                # that may since have become any other, which differs between processes. So none repeats.
                feeds = [feed for feed, _ in itertools.groupby(spec.runs)]
            for feed in feeds:
                session.run(materialize(feed, spec.seed))
        except Exception as error:  # What the first build cannot do, such as a fusion, must fail alike.
            transcripts[-1].append(("failure", str(error).partition("CUDNN_FE failure")[0]))
    return transcripts


def _array(address: int, kind: Any, count: int) -> Any:
    return (kind * count).from_address(address)


def _pointer(address: int) -> int:
    return c_size_t.from_address(address).value


def _search(heuristic: Descriptor) -> str:
    return SEARCHES[int.from_bytes(heuristic[HEURISTIC_MODE], "little")]


def _is_fused(heuristic: Descriptor) -> bool:
    return len(heuristic[HEURISTIC_GRAPH][0][OPERATIONS]) > 1


def _as_if_ranked(config: Descriptor) -> None:
    """Makes a config that was put together from an engine and knobs read as the heuristic's that it is."""
    (engine,) = config.pop(CONFIG_ENGINE)
    (knob,) = config.pop(CONFIG_KNOBS)
    mode = knob[KNOB_VALUE][: ctypes.sizeof(c_int)]
    heuristic = {"kind": HEURISTIC, HEURISTIC_GRAPH: engine[ENGINE_GRAPH], HEURISTIC_MODE: mode}
    config.update(heuristic=[heuristic], rank=int.from_bytes(engine[ENGINE_INDEX], "little"))


def _sum_of_dims(descriptor: Descriptor) -> int:
    """A number that changes with the shapes, so that a plan for the wrong shape shows in its workspace."""
    total: int = sum(memoryview(descriptor.get(TENSOR_DIMS, b"")).cast("q"))
    for value in descriptor.values():
        if isinstance(value, list):
            total += sum(map(_sum_of_dims, value))
    return total


class FreshMemory:
    """An allocator that never reuses an address. ORT's arena reuses them differently in every process."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 1 << 38, mmap.MAP_PRIVATE | MAP_NORESERVE)
        self._next = ctypes.addressof(c_int.from_buffer(self._memory))
        self.sizes: dict[int, int] = {}
        self._callbacks = {
            "gpu_external_alloc": ctypes.CFUNCTYPE(c_void_p, c_size_t)(self._allocate),
            "gpu_external_free": ctypes.CFUNCTYPE(None, c_void_p)(lambda address: None),
        }
        self.options = {
            name: str(ctypes.cast(callback, c_void_p).value) for name, callback in self._callbacks.items()
        }

    def _allocate(self, size: int) -> int:
        address = self._next
        self._next += (size // 256 + 1) * 256
        self.sizes[address] = size
        return address


class Transcriber:
    """`calls` gets each execution, with its whole plan, and each addition of a bias and clearing.

    Addresses and tensor ids differ between processes, so buffers are numbered as they first appear.
    The C API takes no allocator in place of the arena, so there the numbers hold only within one operation.
    """

    def __init__(self, job: Job, attacher: str) -> None:
        self.calls: list[Entry] = []
        self.conditions = Conditions()
        self.memory = FreshMemory()
        self._descriptors: dict[int, Any] = {}  # By address.
        self._buffers: dict[int, int] = {}  # Their numbers, by address.
        self._handles = itertools.count(1)
        self._has_arena = not job.site
        runtime = ctypes.CDLL(job.runtime)
        cudnn = ctypes.CDLL(job.cudnn)
        for path in job.libraries:
            ctypes.CDLL(path)
        attach = ctypes.CDLL(attacher).attach
        word = c_void_p
        hooks: list[tuple[ctypes.CDLL, str, Real, list[Any]]] = [
            (cudnn, "cudnnBackendCreateDescriptor", self._create, [c_int, word]),
            (cudnn, "cudnnBackendSetAttribute", self._set, [word, c_int, c_int, c_int64, word]),
            (cudnn, "cudnnBackendGetAttribute", self._get, [word, c_int, c_int, c_int64, word, word]),
            (cudnn, "cudnnBackendFinalize", self._finalize, [word]),
            (cudnn, "cudnnBackendExecute", self._execute, [word] * 3),
            (cudnn, "cudnnCreateTensorDescriptor", self._create_tensor, [word]),
            (cudnn, "cudnnSetTensorNdDescriptor", self._set_tensor, [word, c_int, c_int, word, word]),
            (cudnn, "cudnnAddTensor", self._add, [word] * 7),
            (runtime, "cudaMemset", self._clear, [word, c_int, c_size_t]),
            (runtime, "cudaMemsetAsync", self._clear, [word, c_int, c_size_t]),  # Streams are not compared.
        ]
        for library, name, method, arguments in hooks:
            prototype = ctypes.CFUNCTYPE(c_int, *arguments)
            real = prototype((name, library))
            hook = prototype(partial(method, real))
            _kept.append(hook)
            if not attach(real, name.encode(), hook):
                raise RuntimeError(f"Could not attach to {name}.")

    def start_session(self, conditions: Conditions) -> list[Entry]:
        self.calls = []
        self.conditions = conditions
        self._buffers = {}
        return self.calls

    def _ran(self, *call: object) -> int:
        self.calls.append(call)
        if self._has_arena:
            self._buffers.clear()
        return 0

    def _buffer(self, address: int) -> int:
        return self._buffers.setdefault(address, len(self._buffers))

    def _create(self, real: Real, kind: int, out: int) -> int:
        status = real(kind, out)
        self._descriptors[_pointer(out)] = {"kind": kind}
        return status

    def _set(self, real: Real, descriptor: int, attribute: int, kind: int, count: int, values: int) -> int:
        value: object
        if kind == DESCRIPTOR:
            value = [self._descriptors[child] for child in _array(values, c_void_p, count)]
        else:
            value = b"" if kind == HANDLE else ctypes.string_at(values, count * WIDTHS.get(kind, 4))
        self._descriptors[descriptor][attribute] = value
        return real(descriptor, attribute, kind, count, values)

    def _get(
        self, real: Real, descriptor: int, attribute: int, kind: int, wanted: int, count: int, values: int
    ) -> int:
        status = real(descriptor, attribute, kind, wanted, count, values)
        owner = self._descriptors[descriptor]
        if attribute == HEURISTIC_RESULTS and self._is_empty(owner):
            c_int64.from_address(count).value = 0
        elif attribute == HEURISTIC_RESULTS and values:
            for rank, config in enumerate(_array(values, c_void_p, c_int64.from_address(count).value)):
                self._descriptors[config].update(heuristic=[owner], rank=rank)
        elif attribute == CONFIG_ENGINE:
            self._descriptors[_pointer(values)].update(rank=owner["rank"], heuristic=owner["heuristic"])
        elif attribute == CONFIG_KNOBS:  # An engine's index is its rank, and its one knob is its mode.
            c_int64.from_address(count).value = min(wanted, 1)  # As the real cuDNN counts them.
            if wanted:
                self._descriptors[_pointer(values)][KNOB_VALUE] = owner["heuristic"][0][HEURISTIC_MODE]
        elif attribute == KNOB_TYPE:
            c_int.from_address(values).value = 0
        elif attribute == KNOB_VALUE:
            c_int64.from_address(values).value = int.from_bytes(owner[KNOB_VALUE], "little")
        elif attribute == PLAN_WORKSPACE:
            c_int64.from_address(values).value = 256 * _sum_of_dims(owner)
        elif attribute == CONFIG_WORKSPACE:
            c_int64.from_address(values).value = 1 << 40 if owner["rank"] < self.conditions.suspect else 0
            return NOT_SUPPORTED if owner["rank"] < self.conditions.unsized else status
        elif attribute in (NUMERICAL_NOTES, BEHAVIOUR_NOTES):
            notes = self._notes(attribute, owner["rank"], _search(owner["heuristic"][0]))
            c_int64.from_address(count).value = len(notes)
            if values:
                _array(values, c_int, len(notes))[:] = notes
        return status

    def _is_empty(self, heuristic: Descriptor) -> bool:
        is_unranked = _is_fused(heuristic) and not self.conditions.rank_fused
        return is_unranked or _search(heuristic) in self.conditions.empty_in

    def _notes(self, attribute: int, rank: int, search: str) -> list[int]:
        if attribute == BEHAVIOUR_NOTES:
            return [RUNTIME_COMPILATION] if rank < self.conditions.compiled else []
        notes = []
        if rank < self.conditions.tensor_core or search in self.conditions.only_tensor_cores_in:
            notes.append(TENSOR_CORE)
        if rank < self.conditions.suspect:
            notes += OTHER_NUMERICAL_NOTES
        return notes

    def _finalize(self, real: Real, descriptor: int) -> int:
        if CONFIG_ENGINE in self._descriptors[descriptor]:
            _as_if_ranked(self._descriptors[descriptor])
        for config in self._descriptors[descriptor].get(PLAN_CONFIG, ()):
            if self.conditions.refuse_fused and _is_fused(config["heuristic"][0]):
                return NOT_SUPPORTED
        return real(descriptor)

    def _execute(self, real: Real, handle: int, plan: int, pack: int) -> int:
        ids = memoryview(self._descriptors[pack][PACK_IDS]).cast("q")
        pointers = memoryview(self._descriptors[pack][PACK_POINTERS]).cast("q")
        bound = dict(zip(ids, pointers, strict=True))
        virtual: dict[int, int] = {}  # Tensors inside a fusion, which have no buffer.

        def describe(descriptor: Descriptor) -> object:
            return {str(key): show(key, descriptor[key]) for key in sorted(descriptor, key=str)}

        def show(key: int | str, value: Any) -> object:
            if key == TENSOR_ID:
                tensor = int.from_bytes(value, "little")
                if tensor in bound:
                    return f"buffer {self._buffer(bound[tensor])}"
                return f"virtual {virtual.setdefault(tensor, len(virtual))}"
            return list(map(describe, value)) if isinstance(value, list) else value

        workspace = int.from_bytes(self._descriptors[pack][PACK_WORKSPACE], "little")
        return self._ran("execute", describe(self._descriptors[plan]), self.memory.sizes.get(workspace))

    def _create_tensor(self, real: Real, out: int) -> int:
        # The null library gives every tensor the same handle, by which they could not be told apart.
        c_void_p.from_address(out).value = next(self._handles)
        return 0

    def _set_tensor(self, real: Real, tensor: int, kind: int, rank: int, dims: int, strides: int) -> int:
        self._descriptors[tensor] = (kind, _array(dims, c_int, rank)[:], _array(strides, c_int, rank)[:])
        return 0

    def _add(
        self,
        real: Real,
        handle: int,
        alpha: int,
        addend: int,
        addend_data: int,
        beta: int,
        total: int,
        total_data: int,
    ) -> int:
        tensors = [self._descriptors.get(tensor) for tensor in (addend, total)]
        return self._ran("add", tensors, self._buffer(addend_data), self._buffer(total_data))

    def _clear(self, real: Real, address: int, value: int, size: int) -> int:
        self.calls.append(("clear", self._buffer(address), value, size))
        return 0
