"""A session through ORT's C API: for archives, and for wheels of another Python."""

import ctypes
import itertools
import math
import os
import weakref
from collections.abc import Iterable, Sequence
from ctypes import byref, c_char_p, c_size_t, c_void_p
from typing import Any

import numpy as np

from ortpatch.workloads.sessions import SessionSpec
from ortpatch.workloads.tensors import BFLOAT16, BFLOAT16_TYPE, Array

_API_VERSION = 17
# Positions in OrtApi, which only ever grows at its end.
_FUNCTIONS = {
    "GetErrorMessage": 2,
    "CreateEnv": 3,
    "CreateSession": 7,
    "Run": 9,
    "CreateSessionOptions": 10,
    "DisableMemPattern": 17,
    "SetSessionGraphOptimizationLevel": 23,
    "SetIntraOpNumThreads": 24,
    "CreateTensorWithDataAsOrtValue": 49,
    "GetTensorMutableData": 51,
    "GetStringTensorDataLength": 53,
    "GetStringTensorContent": 54,
    "GetTensorElementType": 60,
    "GetDimensionsCount": 61,
    "GetDimensions": 62,
    "GetTensorTypeAndShape": 65,
    "GetValueType": 67,
    "CreateCpuMemoryInfo": 69,
    "GetAllocatorWithDefaultOptions": 78,
    "GetValue": 80,
    "GetValueCount": 81,
    "ReleaseSession": 95,
    "ReleaseValue": 96,
    "ReleaseTensorTypeAndShapeInfo": 99,
    "HasValue": 192,
    "SessionOptionsAppendExecutionProvider_CUDA_V2": 204,
    "CreateCUDAProviderOptions": 205,
    "UpdateCUDAProviderOptions": 206,
    "SetDeterministicCompute": 273,
}
_LEVELS = {"none": 0, "basic": 1, "extended": 2, "all": 99}
_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7, "bool": 9}
_TYPES |= {"float16": 10, "float64": 11, "uint32": 12, "uint64": 13}
_DTYPES = {number: np.dtype(name) for name, number in _TYPES.items()} | {BFLOAT16_TYPE: BFLOAT16}
_DTYPES[17] = np.dtype(np.uint8)  # float8e4m3fn, which the Python package gives as its bytes.
_STRING = 8
_SEQUENCE, _MAP = 2, 3  # Kinds of value, beside tensors.
_LOG_ERRORS = 3


def _function(table: int, position: int) -> Any:
    address = ctypes.cast(table, ctypes.POINTER(c_void_p))[position]
    return ctypes.CFUNCTYPE(c_void_p)(address)


def _strings(texts: Iterable[str]) -> Any:
    encoded = [text.encode() for text in texts]
    return (c_char_p * len(encoded))(*encoded)


class CApiSession:
    def __init__(
        self,
        library: str,
        spec: SessionSpec,
        on_cpu: bool,
        memory_patterns: bool = True,
        is_verbose: bool = False,
    ) -> None:
        get_base = ctypes.CDLL(library).OrtGetApiBase
        get_base.restype = c_void_p
        self._api = _function(get_base(), 0)(_API_VERSION)
        self._outputs = spec.outputs
        environment = self._create("CreateEnv", 0 if is_verbose else _LOG_ERRORS, b"ortpatch")
        options = self._create("CreateSessionOptions")
        cuda = self._create("CreateCUDAProviderOptions")
        self._check("SetSessionGraphOptimizationLevel", options, _LEVELS[spec.optimization])
        self._check("SetDeterministicCompute", options, ctypes.c_bool(spec.deterministic))
        keys, values = _strings(spec.options), _strings(spec.options.values())
        self._check("UpdateCUDAProviderOptions", cuda, keys, values, c_size_t(len(spec.options)))
        if not memory_patterns:
            self._check("DisableMemPattern", options)
        if not on_cpu:
            self._check("SetIntraOpNumThreads", options, 1)  # As in `PythonSession`.
            self._check("SessionOptionsAppendExecutionProvider_CUDA_V2", options, cuda)
        self._session = self._create("CreateSession", environment, os.fsencode(spec.model), options)
        release = _function(self._api, _FUNCTIONS["ReleaseSession"])
        weakref.finalize(self, release, self._session).atexit = False
        self._memory = self._create("CreateCpuMemoryInfo", 0, 0)

    def run(self, feed: dict[str, Array]) -> list[Array]:
        return [np.asarray(output) for output in self._run(feed, self._outputs)]

    def integers(self, feed: dict[str, Array], output: str) -> list[int]:
        return list(map(int, self._run(feed, [output])[0]))

    def _run(self, feed: dict[str, Array], names: Sequence[str]) -> list[Any]:
        inputs = (c_void_p * len(feed))(*map(self._tensor, feed.values()))
        outputs = (c_void_p * len(names))()
        input_arguments = (_strings(feed), inputs, c_size_t(len(feed)))
        output_arguments = (_strings(names), c_size_t(len(names)), outputs)
        self._check("Run", self._session, None, *input_arguments, *output_arguments)
        for value in inputs:
            self._call("ReleaseValue", c_void_p(value))
        return [self._take(c_void_p(value)) for value in outputs]

    def _take(self, value: c_void_p) -> Any:
        """Releases a value, and gives what ORT's Python package would have given for it."""
        taken: Any = None  # An optional output may have no value, and then has no kind either.
        kind = self._number("GetValueType", value) if value and self._number("HasValue", value) else None
        if kind in (_SEQUENCE, _MAP):
            allocator = self._create("GetAllocatorWithDefaultOptions")
            positions = range(self._number("GetValueCount", value))
            taken = [self._take(self._create("GetValue", value, i, allocator)) for i in positions]
            if kind == _MAP:  # Its two parts are the keys and the values.
                taken = dict(zip(*(part.tolist() for part in taken), strict=True))
        elif kind:
            taken = self._array(value)
        self._call("ReleaseValue", value)
        return taken

    def _array(self, tensor: c_void_p) -> Array:
        description = self._create("GetTensorTypeAndShape", tensor)
        element = self._number("GetTensorElementType", description)
        sizes = (ctypes.c_int64 * self._number("GetDimensionsCount", description))()
        self._check("GetDimensions", description, sizes, c_size_t(len(sizes)))
        self._call("ReleaseTensorTypeAndShapeInfo", description)
        if element == _STRING:
            return np.array(self._texts(tensor, math.prod(sizes)), object).reshape(list(sizes))
        if element not in _DTYPES:
            raise RuntimeError(f"An output has ONNX's element type {element}, which numpy lacks.")
        array = np.empty(list(sizes), _DTYPES[element])
        if array.size:
            ctypes.memmove(array.ctypes.data, self._create("GetTensorMutableData", tensor), array.nbytes)
        return array

    def _texts(self, tensor: c_void_p, count: int) -> list[str]:
        size = self._number("GetStringTensorDataLength", tensor)
        joined, starts = ctypes.create_string_buffer(size + 1), (c_size_t * count)()
        self._check("GetStringTensorContent", tensor, joined, c_size_t(size), starts, c_size_t(count))
        content = joined.raw
        return [content[start:end].decode() for start, end in itertools.pairwise([*starts, size])]

    def _tensor(self, array: Array) -> c_void_p:
        data = (c_void_p(array.ctypes.data), c_size_t(array.nbytes))
        kind = BFLOAT16_TYPE if array.dtype == BFLOAT16 else _TYPES[array.dtype.name]
        shape = ((ctypes.c_int64 * array.ndim)(*array.shape), c_size_t(array.ndim))
        return self._create("CreateTensorWithDataAsOrtValue", self._memory, *data, *shape, kind)

    def _call(self, name: str, *arguments: object) -> Any:
        return _function(self._api, _FUNCTIONS[name])(*arguments)

    def _check(self, name: str, *arguments: object) -> None:
        status = self._call(name, *arguments)
        if status:
            message = ctypes.string_at(self._call("GetErrorMessage", c_void_p(status)))
            raise RuntimeError(message.decode(errors="replace"))

    def _number(self, name: str, *arguments: object) -> int:
        """For an answer that is a size_t or an enum. Both platforms are little-endian, so either fits."""
        return self._create(name, *arguments).value or 0

    def _create(self, name: str, *arguments: object) -> c_void_p:
        created = c_void_p()
        self._check(name, *arguments, byref(created))
        return created
