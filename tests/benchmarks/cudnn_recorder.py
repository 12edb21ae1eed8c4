"""Writes down the work that ORT asks of the null device's cuDNN, in a form that two builds can compare."""

import ctypes
import itertools
import mmap
from ctypes import c_int, c_int64, c_size_t, c_void_p

from ortpatch.host.compilers import CCompiler

# From cudnn_graph.h.
HANDLE, POINTER, DESCRIPTOR = 0, 6, 15
WIDTHS = {HANDLE: 8, 2: 1, 3: 8, 5: 8, POINTER: 8, DESCRIPTOR: 8, 24: 1}  # The other types take 4 bytes.
HEURISTIC_GRAPH, HEURISTIC_RESULTS, CONFIG_ENGINE, PLAN_CONFIG, PLAN_WORKSPACE = 201, 202, 300, 401, 402
OPERATIONS, TENSOR_DIMS, TENSOR_ID, NUMERICAL_NOTES = 801, 902, 906, 1303
PACK_IDS, PACK_POINTERS, PACK_WORKSPACE = 1000, 1001, 1003
NOT_SUPPORTED, TENSOR_CORE = 3000, 0

MAP_NORESERVE = 0x4000

_ATTACH = """#include "counters/redirect.h"
int attach(void *function, const char *name, void *hook) { return redirect(function, name, hook); }
"""


def compile_attacher(index, folder):
    return CCompiler.find(index).library(folder / "libattach.so", _ATTACH, ["-ldl"])


def _array(address, kind, count):
    return (kind * count).from_address(address)


def _sum_of_dims(descriptor):
    children = (child for value in descriptor.values() if isinstance(value, list) for child in value)
    return sum(memoryview(descriptor.get(TENSOR_DIMS, b"")).cast("q")) + sum(map(_sum_of_dims, children))


class FreshMemory:
    """An allocator that never reuses an address. ORT's arena reuses them differently in every process."""

    def __init__(self):
        self._memory = mmap.mmap(-1, 1 << 38, mmap.MAP_PRIVATE | MAP_NORESERVE)
        self._next = ctypes.addressof(c_int.from_buffer(self._memory))
        self.sizes = {}
        self._callbacks = {
            "gpu_external_alloc": ctypes.CFUNCTYPE(c_void_p, c_size_t)(self._allocate),
            "gpu_external_free": ctypes.CFUNCTYPE(None, c_void_p)(lambda address: None),
        }
        self.options = {name: str(ctypes.cast(f, c_void_p).value) for name, f in self._callbacks.items()}

    def _allocate(self, size):
        address, self._next = self._next, self._next + (size // 256 + 1) * 256
        self.sizes[address] = size
        return address


class Recorder:
    """`calls` gets each execution, with its whole plan, and each addition of a bias and clearing.

    Addresses and tensor ids differ between processes, so buffers are numbered as they first appear.
    The best `tensor_core` candidates claim to use tensor cores, and `refuse_fused` makes fusions fail.
    """

    def __init__(self, job, attacher):
        self.calls, self.tensor_core, self.refuse_fused, self.memory = [], 0, False, FreshMemory()
        self._descriptors, self._buffers, self._handles, self._hooks = {}, {}, itertools.count(1), []
        runtime, cudnn = ctypes.CDLL(job.runtime), ctypes.CDLL(job.cudnn)
        for library in job.libraries:
            ctypes.CDLL(library)
        attach, word = ctypes.CDLL(attacher).attach, c_void_p
        for library, name, method, arguments in [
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
        ]:
            prototype = ctypes.CFUNCTYPE(c_int, *arguments)
            real = prototype((name, library))
            self._hooks.append(prototype(lambda *given, method=method, real=real: method(real, *given)))
            if not attach(real, name.encode(), self._hooks[-1]):
                raise RuntimeError(f"Could not attach to {name}.")

    def start_session(self):
        self.calls, self._buffers = [], {}

    def _buffer(self, address):
        return self._buffers.setdefault(address, len(self._buffers))

    def _create(self, real, kind, out):
        status = real(kind, out)
        self._descriptors[c_void_p.from_address(out).value] = {"kind": kind}
        return status

    def _set(self, real, descriptor, attribute, kind, count, values):
        if kind == DESCRIPTOR:
            value = [self._descriptors[child] for child in _array(values, c_void_p, count)]
        else:
            value = b"" if kind == HANDLE else ctypes.string_at(values, count * WIDTHS.get(kind, 4))
        self._descriptors[descriptor][attribute] = value
        return real(descriptor, attribute, kind, count, values)

    def _get(self, real, descriptor, attribute, kind, wanted, count, values):
        status, owner = (
            real(descriptor, attribute, kind, wanted, count, values),
            self._descriptors[descriptor],
        )
        if attribute == HEURISTIC_RESULTS and values:
            for rank, config in enumerate(_array(values, c_void_p, c_int64.from_address(count).value)):
                self._descriptors[config].update(heuristic=[owner], rank=rank)
        elif attribute == CONFIG_ENGINE:
            self._descriptors[c_void_p.from_address(values).value]["rank"] = owner["rank"]
        elif attribute == PLAN_WORKSPACE:
            c_int64.from_address(values).value = 256 * _sum_of_dims(owner)
        elif attribute == NUMERICAL_NOTES and owner["rank"] < self.tensor_core:
            c_int64.from_address(count).value = 1
            if values and wanted:
                c_int.from_address(values).value = TENSOR_CORE
        return status

    def _finalize(self, real, descriptor):
        for config in self._descriptors[descriptor].get(PLAN_CONFIG, ()):
            if self.refuse_fused and len(config["heuristic"][0][HEURISTIC_GRAPH][0][OPERATIONS]) > 1:
                return NOT_SUPPORTED
        return real(descriptor)

    def _execute(self, real, handle, plan, pack):
        ids, pointers = (
            memoryview(self._descriptors[pack][key]).cast("q") for key in (PACK_IDS, PACK_POINTERS)
        )
        bound, virtual = dict(zip(ids, pointers, strict=True)), {}

        def describe(descriptor):
            return {str(key): show(key, descriptor[key]) for key in sorted(descriptor, key=str)}

        def show(key, value):
            if key == TENSOR_ID:
                tensor = int.from_bytes(value, "little")
                if tensor in bound:
                    return f"buffer {self._buffer(bound[tensor])}"
                return f"virtual {virtual.setdefault(tensor, len(virtual))}"
            return list(map(describe, value)) if isinstance(value, list) else value

        workspace = self.memory.sizes.get(int.from_bytes(self._descriptors[pack][PACK_WORKSPACE], "little"))
        self.calls.append(("execute", describe(self._descriptors[plan]), workspace))
        return 0

    def _create_tensor(self, real, out):
        c_void_p.from_address(out).value = next(self._handles)  # The null device gives all the same one.
        return 0

    def _set_tensor(self, real, tensor, kind, rank, dims, strides):
        self._descriptors[tensor] = (kind, *(list(_array(a, c_int, rank)) for a in (dims, strides)))
        return 0

    def _add(self, real, handle, alpha, addend, addend_data, beta, total, total_data):
        tensors = [self._descriptors.get(tensor) for tensor in (addend, total)]
        self.calls.append(("add", tensors, self._buffer(addend_data), self._buffer(total_data)))
        return 0

    def _clear(self, real, address, value, size):
        self.calls.append(("clear", self._buffer(address), value, size))
        return 0
