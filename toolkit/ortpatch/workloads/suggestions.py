"""Specs that may suit a model, the likeliest first. None is shown until it has run."""

import math
from collections.abc import Collection, Iterator

from ortpatch.workloads import feeds, shapes
from ortpatch.workloads.model import Input, Model

_LENGTHS = ("100..400", "128..1472:64", "4000..16000:320", "1024..32768:1024", "8..64")
_PAGES = [  # Heights and widths.
    ("any:320..992:32", "any:320..992:32"),
    ("any:256..1024:64", "any:256..1024:64"),
    ("any:256..1024:128", "any:256..1024:128"),
    ("any:32..96:16", "any:32..96:16"),
    # A line of text has a fixed height.
    ("48", "160..1280:32"),
    ("32", "160..1280:32"),
    ("64", "160..1280:32"),
]
_BATCHES = "1..32"


def candidates(model: Model, spec: str) -> Iterator[str]:
    """Each is `spec`, with items added for whatever it leaves open."""
    inputs, sized, fills = feeds.bind(model, shapes.parse(spec))
    # The ranks to try for inputs that do not declare theirs. If all do, the rank goes unused.
    ranks = (3, 4, 2) if any(item.dims is None for item in inputs) else (0,)
    for rank in ranks:
        named = {item.name: _named(item, rank) for item in inputs}
        shaped = [
            f"{item.name}=[{','.join(map(str, named[item.name]))}]"
            for item in inputs
            if None in feeds.open_dims(item)
        ]
        input_dims = _without_expressions(list(named.values()), sized)
        leading, inner = _unsized(input_dims, sized)
        length = [None, *sized, *inner][-1]
        contents: list[str] = []
        for item in inputs:
            if item.name not in fills:
                contents += _contents(item, length)
        choices = _size_choices(input_dims, leading, inner)
        yield from dict.fromkeys(" ".join([*spec.split(), *shaped, *sizes, *contents]) for sizes in choices)


def _without_expressions(input_dims: list[list[int | str]], sized: Collection[str]) -> list[list[int | str]]:
    """Each expression that has no size of its own gives way to the names in it."""
    deciding = feeds.deciding_names(input_dims)
    plain: list[list[int | str]] = []
    for dims in input_dims:
        plain.append([])
        for dim in dims:
            plain[-1] += deciding[dim] if isinstance(dim, str) and dim not in sized else [dim]
    return plain


def _unsized(input_dims: list[list[int | str]], sized: Collection[str]) -> tuple[list[str], list[str]]:
    """The dimensions that have no size yet: those that come first or name a batch, and the others."""
    firsts = {dims[0] for dims in input_dims if dims}
    symbols = dict.fromkeys(dim for dims in input_dims for dim in dims if isinstance(dim, str))
    unsized = [dim for dim in symbols if dim not in sized]
    leading = [dim for dim in unsized if dim in firsts or "batch" in dim.lower()]
    inner = [dim for dim in unsized if dim not in leading]
    return leading, inner


def _size_choices(
    input_dims: list[list[int | str]], leading: list[str], inner: list[str]
) -> Iterator[list[str]]:
    """Each choice is the items that give all of these dimensions a size."""
    if not inner:  # Then a leading dimension must vary, as a batch or as a length.
        for sizes in (_BATCHES, *_LENGTHS):
            yield [f"{dim}={sizes}" for dim in leading]
        return
    ones = [f"{dim}=1" for dim in leading if not feeds.is_batch(dim)]
    is_page = len(inner) == 2 and any(dims[-2:] == inner and len(dims) > 3 for dims in input_dims)
    if is_page:
        for heights, widths in _PAGES:
            yield [*ones, f"{inner[0]}={heights}", f"{inner[1]}={widths}"]
    else:
        for sizes in _LENGTHS:
            yield [*ones, *(f"{dim}={sizes}" for dim in inner)]


def _named(item: Input, rank: int) -> list[int | str]:
    """The input's dimensions, with a name for each that has none."""
    dims = (None,) * rank if item.dims is None else item.dims
    if len(dims) > 3:
        names = ["batch", *(f"d{n}" for n in range(1, len(dims) - 2)), "h", "w"]
    elif len(dims) == 3:
        names = ["batch", "c", "t"]
    else:
        names = ["batch", "t"]
    return [names[place] if dim is None else dim for place, dim in enumerate(dims)]


def _contents(item: Input, length: str | None) -> Iterator[str]:
    """A value for a length, a sample rate or a scale. The default, noise or ones, makes no sense there."""
    name = item.name.lower()
    dims = feeds.open_dims(item)
    if "int" in item.dtype and "len" in name and length:
        yield f"{item.name}={length}"
    elif "int" in item.dtype and (name == "sr" or "rate" in name):
        yield f"{item.name}=16000"
    elif "float" in item.dtype and math.prod(dim if isinstance(dim, int) else 9 for dim in dims) <= 8:
        yield f"{item.name}=1"  # A speed or a scale.
