"""Inputs from their descriptions, and fingerprints of outputs."""

import hashlib
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ortpatch.workloads.sessions import Feed, Tensor

Array = NDArray[Any]
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])  # numpy has no such type. This holds its bits.
BFLOAT16_TYPE = 16  # Its number in ONNX.
_SKETCH_LENGTH = 16


class Fingerprint(NamedTuple):
    """One run's outputs, with the fields of `results.Output`."""

    sha256: str
    shapes: list[list[int]]
    sketch: list[float]
    parts: int
    exact: str
    discrete: list[int]
    from_cpu: tuple[float, ...] = ()


def materialize(feed: Feed, seed: int) -> dict[str, Array]:
    return {tensor.name: _make(tensor, seed) for tensor in feed}


def drawn_as(dtype: str) -> str:
    return "float32" if dtype == "bfloat16" else dtype


def as_float32(array: Array) -> Array:
    """bfloat16 as float32, whose upper half it is. Any other array is returned as it is."""
    if array.dtype != BFLOAT16:
        return array
    return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def _make(tensor: Tensor, seed: int) -> Array:
    if tensor.dtype == "bfloat16":
        bits = _make(replace(tensor, dtype="float32"), seed).view(np.uint32)
        return np.asarray((bits + np.uint32(0x8000)) >> 16, np.uint16).view(BFLOAT16)
    if tensor.npz_file:
        with np.load(tensor.npz_file) as saved:
            return np.asarray(saved[tensor.name], dtype=tensor.dtype, order="C")
    if tensor.values is not None:
        return np.resize(np.array(tensor.values, dtype=tensor.dtype), tensor.shape)
    random = np.random.default_rng([seed, zlib.crc32(tensor.name.encode()), *tensor.shape])
    if np.dtype(tensor.dtype).kind != "f":
        low, high = tensor.bounds or (1, 1)  # 1 is a valid token, mask and flag in most models.
        values: Array = random.integers(int(low), int(high), tensor.shape, endpoint=True)
    elif tensor.bounds:
        values = random.uniform(*tensor.bounds, tensor.shape)
    else:
        values = random.standard_normal(tensor.shape, dtype=np.float32)
    return np.asarray(values, dtype=tensor.dtype)


def distance(actual: Array, wanted: Array, least_norm: float = 0) -> float:
    """Relative to `wanted`. It is 1 if they differ in their shapes, their infinities or their NaNs."""
    if actual.shape != wanted.shape:
        return 1.0
    actual, wanted = (as_float32(array).ravel().astype(np.float64) for array in (actual, wanted))
    finite = np.isfinite(actual) & np.isfinite(wanted)
    if not np.array_equal(actual[~finite], wanted[~finite], equal_nan=True):
        return 1.0
    with np.errstate(all="ignore"):
        gap = np.linalg.norm(actual[finite] - wanted[finite])
        norm = max(float(np.linalg.norm(wanted[finite])), least_norm)
        return float(np.nan_to_num(gap / norm, nan=1, posinf=1)) if gap else 0.0


def distances(outputs: list[Array], answers: list[Array]) -> tuple[float, ...]:
    """One for each output of numbers, or none at all if a shape differs."""
    if [output.shape for output in outputs] != [answer.shape for answer in answers]:
        return ()
    return tuple(distance(*pair) for pair in zip(outputs, answers, strict=True) if _has_numbers(pair[0]))


def save_answers(file: Path, outputs: list[Array]) -> None:
    """Without pickle, since the reader may have an older numpy. Of other things than numbers, only the shape
    is kept."""
    np.savez(file, *(output if _has_numbers(output) else np.zeros(output.shape) for output in outputs))


def load_answers(file: Path) -> list[Array]:
    with np.load(file) as saved:
        return list(saved.values())


def _has_numbers(output: Array) -> bool:
    return output.dtype == BFLOAT16 or output.dtype.kind in "fiub"


def fingerprint(outputs: list[Array]) -> Fingerprint:
    """An output's sketch is sums under random signs. Distances between such sums estimate distances
    between the outputs, and every finite element takes part."""
    content = hashlib.sha256()
    exact = hashlib.sha256()
    sketch = []
    random = np.random.default_rng(0)
    for output in map(as_float32, outputs):
        if not _has_numbers(output):
            text = repr(output.tolist()).encode()
            content.update(text)
            exact.update(text)
            continue
        content.update(output.tobytes())
        values = output.ravel().astype(np.float64)
        not_finite = np.flatnonzero(~np.isfinite(values))
        for special in (np.isnan, np.isposinf, np.isneginf):
            exact.update(not_finite[special(values[not_finite])].tobytes() + b";")
        values[not_finite] = 0
        signed = values * (random.integers(0, 2, values.size, dtype=np.int8) * 2 - 1)
        sums = [part.sum() for part in np.array_split(signed, _SKETCH_LENGTH)]
        sketch += np.nan_to_num(sums).tolist()
    shapes = [list(output.shape) for output in outputs]
    parts = max(len(sketch) // _SKETCH_LENGTH, 1)
    numeric = filter(_has_numbers, outputs)
    discrete = [number for number, output in enumerate(numeric) if output.dtype.kind in "iub"]
    return Fingerprint(content.hexdigest(), shapes, sketch, parts, exact.hexdigest()[:16], discrete)
