"""Turns a model, a shape spec and .npz files into the sequence of inputs for a pattern."""

import math
import random
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ortpatch.formats.results import Pattern
from ortpatch.support.errors import InputError, suggest
from ortpatch.workloads import expressions, shapes
from ortpatch.workloads.model import Input, Model
from ortpatch.workloads.sessions import Feed, Tensor
from ortpatch.workloads.shapes import Item, Numbers, Range, Shape, SizeOf
from ortpatch.workloads.tensors import drawn_as

WARMUP_RUNS = 2
RECURRING_SHAPES = 50  # Unless the number of runs is given.
MAX_DIMENSION = 1 << 25
MAX_INPUT_ELEMENTS = 1 << 28
MAX_INPUT_BYTES = 4 << 30
Sizes = dict[str, Range | Numbers]
SavedInputs = dict[str, Tensor]  # Those of one .npz file, by name.


class UnsizedError(InputError):
    """The spec leaves a model's shapes open. It keeps what a caller needs to suggest a spec."""

    def __init__(self, why: str, model: Model, spec: str, npz_files: Sequence[Path]) -> None:
        super().__init__(f"{model.path.name} {why}.\n{_listing(model)}", f"Give --shape. {shapes.EXAMPLES}")
        self.model = model
        self.spec = spec
        self.npz_files = npz_files


class OneShapeError(InputError):
    """A pattern needs shapes that change."""


@dataclass(frozen=True)
class Schedule:
    warmup: tuple[Feed, ...]
    runs: tuple[Feed, ...]


def schedule(feeds: Sequence[Feed], pattern: Pattern, runs: int, seed: int) -> Schedule:
    """`feeds` are distinct and sorted by size. Too few of them shorten `unique` and `recurring`."""
    middle = len(feeds) // 2
    if pattern == "fixed":
        order = [feeds[middle]] * (WARMUP_RUNS + runs)
    elif len(feeds) < 2:
        raise OneShapeError(
            f"The {pattern} pattern needs inputs of at least two shapes.",
            "Give a dimension a range, like t=100..400, or use --pattern fixed.",
        )
    elif pattern == "alternating":
        pair = (feeds[middle - 1], feeds[min(middle + 1, len(feeds) - 1)])  # On average, as large as `fixed`.
        order = [pair[run % 2] for run in range(WARMUP_RUNS + runs)]
    elif pattern == "recurring":
        order = _twice(feeds, seed)
    else:
        order = random.Random(seed).sample(list(feeds), min(len(feeds), WARMUP_RUNS + runs))
    size = sum(math.prod(t.shape) * np.dtype(drawn_as(t.dtype)).itemsize for feed in set(order) for t in feed)
    _require_room(size, f"The inputs of the {pattern} pattern")
    warmup = WARMUP_RUNS if len(order) == WARMUP_RUNS + runs else 1
    if pattern == "recurring":
        warmup = len(feeds)
    return Schedule(tuple(order[:warmup]), tuple(order[warmup:]))


def _twice(feeds: Sequence[Feed], seed: int) -> list[Feed]:
    """In two random orders. No shape follows itself, as that run would not change the shape."""
    draw = random.Random(seed)
    first = draw.sample(list(feeds), len(feeds))
    second = draw.sample(list(feeds), len(feeds))
    if second[0] == first[-1]:
        second.reverse()
    return first + second


def distinct_feeds(
    model: Model, spec: str, npz_files: Sequence[Path], count: int, must_vary: bool = False
) -> list[Feed]:
    """Up to `count` feeds of different shapes, spread over what the spec allows, smallest first."""
    inputs, spec_dims, fills = bind(model, shapes.parse(spec))
    deciding = deciding_names(item.dims or () for item in inputs)
    names = sorted({name for names in deciding.values() for name in names})
    dims = {name: Numbers((1,)) for name in names if is_batch(name)} | spec_dims
    dims |= {dim: Numbers((1,)) for dim in deciding if is_batch(dim) and not _has_size(dim, dims)}
    saved = [_saved(path, model) for path in npz_files] or [{}]
    generated = [item for item in inputs if not all(item.name in tensors for tensors in saved)]
    for name, fill in fills.items():
        if isinstance(fill, SizeOf) and not _has_size(fill.dim, dims):
            raise InputError(
                f"{name}={fill.dim} names no dimension that has a size.", suggest(fill.dim, dims)
            )
    if not all(_has_size(dim, dims) for i in generated for dim in open_dims(i)):
        raise UnsizedError("has dimensions with no size", model, spec, npz_files)
    feeds = {}
    for tensors, sizes in _combinations(saved, dims, count):
        feed = tuple(tensors.get(item.name) or _tensor(item, sizes, fills.get(item.name)) for item in inputs)
        feeds[tuple(tensor.shape for tensor in feed)] = feed
    if must_vary and len(feeds) < 2 and not spec_dims and not npz_files and dims:
        raise UnsizedError("needs a dimension that varies", model, spec, npz_files)
    return sorted(feeds.values(), key=lambda feed: sum(math.prod(tensor.shape) for tensor in feed))


def idle_items(model: Model, spec: str, feeds: Sequence[Feed]) -> list[str]:
    """The names in `spec` that saved inputs have left nothing to decide."""
    inputs, dims, fills = bind(model, shapes.parse(spec))
    made = {tensor.name for feed in feeds for tensor in feed if not tensor.npz_file}
    used = {dim for item in inputs if item.name in made for dim in open_dims(item)}
    used |= {fill.dim for name, fill in fills.items() if name in made and isinstance(fill, SizeOf)}
    used |= {
        name for dim in used - dims.keys() if isinstance(dim, str) for name in expressions.variables(dim)
    }
    return sorted([*(dims.keys() - used), *(fills.keys() - made)])


def is_batch(name: str) -> bool:
    """Such a dimension is 1 unless the spec sets it."""
    return "batch" in name.lower() or name in ("N", "B")


def deciding_names(input_dims: Iterable[Sequence[int | str | None]]) -> dict[str, tuple[str, ...]]:
    """For each symbolic dimension, the names that give it a size: its own, or those in its expression."""
    symbols = dict.fromkeys(dim for dims in input_dims for dim in dims if isinstance(dim, str))
    deciding = {}
    for dim in symbols:
        names = expressions.variables(dim)
        # `num-frames` is a name, and `t-1` an expression only beside a `t`.
        is_name = re.fullmatch(r"[\w-]+", dim) and not all(name in symbols for name in names)
        deciding[dim] = (dim,) if is_name or not names else names
    return deciding


def _has_size(dim: int | str | None, sized: Collection[str]) -> bool:
    if not isinstance(dim, str):
        return dim is not None
    return dim in sized or all(name in sized for name in expressions.variables(dim) or [dim])


def _size(dim: str, sizes: dict[str, int]) -> int:
    if dim in sizes:
        return sizes[dim]
    size = expressions.size(dim, sizes)
    if size is None or not 0 <= size <= MAX_DIMENSION:
        given = " ".join(f"{name}={sizes[name]}" for name in expressions.variables(dim))
        raise InputError(
            f"With {given}, the dimension {dim} is not a number from 0 to {MAX_DIMENSION:,}.",
            "Give other sizes, or give its input a shape, like x=[1,3,h,w].",
        )
    return size


def open_dims(item: Input) -> tuple[int | str | None, ...]:
    return (None,) if item.dims is None else item.dims


def _combinations(
    saved: list[SavedInputs], dims: Sizes, count: int
) -> Iterator[tuple[SavedInputs, dict[str, int]]]:
    """Saved inputs and dimensions go through their values in step. Those marked `any:` vary at random."""
    sizes = {}
    alone = {}
    for name, item in dims.items():
        values = _sizes(name, item, count)
        if item.alone:
            alone[name] = list(dict.fromkeys(values))
        else:
            sizes[name] = values
    steps = max(len(saved), 1, *map(len, sizes.values()))
    chosen: dict[
        tuple[int, ...], None
    ] = {}  # An ordered set. Each is a step, and a size for each of `alone`.
    if alone:
        axes = [range(steps), *alone.values()]
        draw = random.Random(0)
        while len(chosen) < min(count, math.prod(map(len, axes))):
            chosen[tuple(map(draw.choice, axes))] = None
    else:
        chosen = dict.fromkeys((step,) for step in range(steps))
    for step, *others in chosen:
        together = {name: values[step * len(values) // steps] for name, values in sizes.items()}
        yield saved[step * len(saved) // steps], together | dict(zip(alone, others, strict=True))


def bind(model: Model, items: list[tuple[str, Item]]) -> tuple[list[Input], Sizes, dict[str, Item]]:
    """Sorts the spec's items into shapes of inputs, sizes of dimensions, and contents of inputs."""
    inputs = {item.name: item for item in model.inputs}
    for name, item in items:
        if isinstance(item, Shape) and name in inputs:
            inputs[name] = replace(inputs[name], dims=item.dims)
    deciding = deciding_names(item.dims or () for item in inputs.values())
    symbols = set(deciding).union(*deciding.values())
    dims: Sizes = {}
    fills: dict[str, Item] = {}
    for name, item in items:
        is_dim = name in symbols and isinstance(item, Range | Numbers) and name not in dims
        if not is_dim and name not in inputs:
            once = "Give it once, as a range or a list."
            cure = once if name in symbols else suggest(name, [*symbols, *inputs])
            raise InputError(f"The shape cannot set {name!r} in that way.\n{_listing(model)}", cure)
        if is_dim and isinstance(item, Range | Numbers):
            dims[name] = item
        elif not isinstance(item, Shape):
            fills[name] = item
    return list(inputs.values()), dims, fills


def _listing(model: Model) -> str:
    return "Its inputs are:\n" + "\n".join(f"  {item}" for item in model.inputs)


def _sizes(name: str, item: Range | Numbers, count: int) -> list[int]:
    written = (item.low, item.high) if isinstance(item, Range) else item.values
    if any(not 0 <= value <= MAX_DIMENSION or value != int(value) for value in written):
        raise InputError(
            f"The dimension {name} is too large, or is not a whole number from 0 up.",
            f"Write it like {name}=100..400, with sizes up to the limit of {MAX_DIMENSION:,}.",
        )
    if isinstance(item, Numbers):
        return list(map(int, item.values))
    allowed = range(int(item.low), int(item.high) + 1, item.step)
    # Evenly spread, so that sizes still differ after a model has subsampled them.
    return list(dict.fromkeys(allowed[i * (len(allowed) - 1) // max(count - 1, 1)] for i in range(count)))


def _tensor(item: Input, sizes: dict[str, int], fill: Item | None) -> Tensor:
    shape = tuple(_size(dim, sizes) if isinstance(dim, str) else dim or 0 for dim in item.dims or ())
    if math.prod(shape) > MAX_INPUT_ELEMENTS:
        raise InputError(
            f"{item.name} would have the shape {shape}, which is too large.",
            f"Lower its dimensions. The limit is {MAX_INPUT_ELEMENTS:,} numbers in one input.",
        )
    if isinstance(fill, Range | Numbers):
        _require_fit(item, (fill.low, fill.high) if isinstance(fill, Range) else fill.values)
    tensor = Tensor(item.name, item.dtype, shape)
    if isinstance(fill, SizeOf):
        size = _size(fill.dim, sizes)
        _require_fit(item, [size])
        return replace(tensor, values=(size,))
    if isinstance(fill, Range):
        return replace(tensor, bounds=(fill.low, fill.high))
    if isinstance(fill, Numbers):
        if len(fill.values) not in (1, math.prod(shape)):
            raise InputError(f"{item} was given {len(fill.values)} values.", f"Give 1 or {math.prod(shape)}.")
        return replace(tensor, values=fill.values)
    return tensor


def _require_fit(item: Input, values: Sequence[float]) -> None:
    dtype = np.dtype(drawn_as(item.dtype))
    integer_type = "int64" if dtype.kind == "b" else item.dtype
    bounds = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(integer_type)
    if min(values) < float(bounds.min) or max(values) > float(bounds.max):
        raise InputError(
            f"{item} cannot hold the values that it was given.",
            f"Keep them from {bounds.min} to {bounds.max}.",
        )


def _require_room(size: int, what: str) -> None:
    if size > MAX_INPUT_BYTES:
        raise InputError(
            f"{what} would take {size / 2**30:,.1f} GB, and the limit is {MAX_INPUT_BYTES >> 30} GB.",
            "Use smaller shapes, or lower --runs.",
        )


def _saved(path: Path, model: Model) -> SavedInputs:
    cure = "Save one run's inputs with numpy.savez(file, **inputs)."
    try:
        with np.load(path) as arrays:
            _require_room(sum(member.file_size for member in arrays.zip.infolist()), f"The arrays of {path}")
            shape_of = {name: arrays[name].shape for name in arrays.files}
    except (OSError, ValueError, TypeError, EOFError, AttributeError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path} is missing, or is not an .npz file of plain arrays.", cure) from None
    types = {item.name: item.dtype for item in model.inputs}
    unknown = sorted(shape_of.keys() - types.keys())
    if unknown:
        raise InputError(f"{path.name} holds {unknown[0]!r}, which is not an input.\n{_listing(model)}", cure)
    return {name: Tensor(name, types[name], shape, str(path.absolute())) for name, shape in shape_of.items()}
