"""Convolutions in float64, written from their definitions."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ortpatch.workloads.tensors import Array


@dataclass(frozen=True)
class Geometry:
    """The same along every spatial axis."""

    stride: int = 1
    dilation: int = 1
    before: int = 1
    after: int = 1
    group: int = 1


def conv(x: Array, weight: Array, geometry: Geometry) -> Array:
    padding = [(0, 0)] * 2 + [(geometry.before, geometry.after)] * (x.ndim - 2)
    padded = np.pad(x.astype(np.float64), padding)
    sizes = [
        (size - geometry.dilation * (kernel - 1) - 1) // geometry.stride + 1
        for size, kernel in zip(padded.shape[2:], weight.shape[2:], strict=True)
    ]
    y = np.zeros((len(x), len(weight), *sizes))
    for tap, window in _taps(weight, sizes, geometry):
        y += _grouped(padded[window], tap.reshape(geometry.group, -1, tap.shape[1]))
    return y


def conv_transpose(x: Array, weight: Array, geometry: Geometry) -> Array:
    sizes = [
        (size - 1) * geometry.stride + geometry.dilation * (kernel - 1) + 1
        for size, kernel in zip(x.shape[2:], weight.shape[2:], strict=True)
    ]
    y = np.zeros((len(x), weight.shape[1] * geometry.group, *sizes))
    for tap, window in _taps(weight, x.shape[2:], geometry):
        y[window] += _grouped(
            x.astype(np.float64), tap.reshape(geometry.group, -1, tap.shape[1]).swapaxes(1, 2)
        )
    kept = [slice(geometry.before, size - geometry.after) for size in sizes]
    return y[(slice(None), slice(None), *kept)]


def _taps(
    weight: Array, counts: Sequence[int], geometry: Geometry
) -> Iterator[tuple[Array, tuple[slice, ...]]]:
    """Each kernel position's matrix, and the strided window that it meets."""
    for position in itertools.product(*map(range, weight.shape[2:])):
        starts = [offset * geometry.dilation for offset in position]
        window = [
            slice(start, start + (count - 1) * geometry.stride + 1, geometry.stride)
            for start, count in zip(starts, counts, strict=True)
        ]
        tap: Any = (..., *position)
        yield weight[tap].astype(np.float64), (slice(None), slice(None), *window)


def _grouped(x: Array, matrices: Array) -> Array:
    """Multiplies each group of channels by its matrix."""
    product: Array = matrices @ x.reshape(len(x), len(matrices), matrices.shape[2], -1)
    return product.reshape(len(x), -1, *x.shape[2:])
