"""A session through ORT's C API: for archives, and for wheels of another Python. It returns no outputs."""

import ctypes
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_size_t, c_void_p
from typing import Any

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
    "SetSessionGraphOptimizationLevel": 23,
    "CreateTensorWithDataAsOrtValue": 49,
    "GetTensorMutableData": 51,
    "GetTensorShapeElementCount": 64,
    "GetTensorTypeAndShape": 65,
    "CreateCpuMemoryInfo": 69,
    "ReleaseValue": 96,
    "SessionOptionsAppendExecutionProvider_CUDA_V2": 204,
    "CreateCUDAProviderOptions": 205,
    "UpdateCUDAProviderOptions": 206,
    "SetDeterministicCompute": 273,
}
_LEVELS = {"none": 0, "basic": 1, "extended": 2, "all": 99}
_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7, "bool": 9}
_TYPES |= {"float16": 10, "float64": 11, "uint32": 12, "uint64": 13}
_LOG_ERRORS = 3


def _function(table: int, position: int) -> Any:
    address = ctypes.cast(table, ctypes.POINTER(c_void_p))[position]
    return ctypes.CFUNCTYPE(c_void_p)(address)


def _strings(texts: Iterable[str]) -> Any:
    encoded = [text.encode() for text in texts]
    return (c_char_p * len(encoded))(*encoded)


class CApiSession:
    def __init__(self, library: str, spec: SessionSpec, on_cpu: bool, is_verbose: bool = False) -> None:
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
        if not on_cpu:
            self._check("SessionOptionsAppendExecutionProvider_CUDA_V2", options, cuda)
        self._session = self._create("CreateSession", environment, os.fsencode(spec.model), options)
        self._memory = self._create("CreateCpuMemoryInfo", 0, 0)

    def run(self, feed: dict[str, Array]) -> list[Array]:
        with self._running(feed, self._outputs):
            return []

    def integers(self, feed: dict[str, Array], output: str) -> list[int]:
        with self._running(feed, [output]) as (value,):
            count = self._create("GetTensorShapeElementCount", self._create("GetTensorTypeAndShape", value))
            data = ctypes.cast(self._create("GetTensorMutableData", value), ctypes.POINTER(ctypes.c_int64))
            return data[: count.value or 0]

    @contextmanager
    def _running(self, feed: dict[str, Array], names: Sequence[str]) -> Iterator[list[c_void_p]]:
        inputs = (c_void_p * len(feed))(*map(self._tensor, feed.values()))
        outputs = (c_void_p * len(names))()
        input_arguments = (_strings(feed), inputs, c_size_t(len(feed)))
        output_arguments = (_strings(names), c_size_t(len(names)), outputs)
        self._check("Run", self._session, None, *input_arguments, *output_arguments)
        yield list(map(c_void_p, outputs))
        for value in (*inputs, *outputs):
            self._call("ReleaseValue", c_void_p(value))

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

    def _create(self, name: str, *arguments: object) -> c_void_p:
        created = c_void_p()
        self._check(name, *arguments, byref(created))
        return created
