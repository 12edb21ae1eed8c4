"""Specs that may suit a model, the likeliest first. None is shown until it has run."""

import itertools
import math
from collections.abc import Iterator

from ortpatch.workloads import feeds, shapes
from ortpatch.workloads.model import Input, Model

_LENGTHS = ("100..400", "128..1472:64", "4000..16000:320", "1024..32768:1024", "8..64")
_PAGES = [
    *(
        (f"any:{sizes}", f"any:{sizes}")
        for sizes in ("320..992:32", "256..1024:64", "256..1024:128", "32..96:16")
    ),
    *((height, "160..1280:32") for height in ("48", "32", "64")),  # A line of text.
]
_BATCHES = "1..32"


def candidates(model: Model, spec: str) -> Iterator[str]:
    """Each adds to `spec`."""
    inputs, sized, fills = feeds.bind(model, shapes.parse(spec))
    for rank in (3, 4, 2) if any(item.dims is None for item in inputs) else (0,):
        named = {item.name: _named(item, rank) for item in inputs}
        shaped = [
            f"{item.name}=[{','.join(map(str, named[item.name]))}]"
            for item in inputs
            if None in feeds.open_dims(item)
        ]
        firsts = {dims[0] for dims in named.values() if dims}
        unset = [d for dims in named.values() for d in dims if isinstance(d, str) and d not in sized]
        leading = list(dict.fromkeys(dim for dim in unset if dim in firsts or "batch" in dim.lower()))
        inner = list(dict.fromkeys(dim for dim in unset if dim not in leading))
        is_page = len(inner) == 2 and any(dims[-2:] == inner and len(dims) > 3 for dims in named.values())
        lengths = [[sizes] * len(inner) for sizes in _LENGTHS]
        ones = [f"{dim}=1" for dim in leading if not feeds.is_batch(dim)]
        choices = [[*ones, *map("{}={}".format, inner, sizes)] for sizes in (_PAGES if is_page else lengths)]
        if not inner:  # Then a leading dimension is a batch, or a length.
            choices = [[f"{dim}={sizes}" for dim in leading] for sizes in (_BATCHES, *_LENGTHS)]
        length = [None, *sized, *inner][-1]
        contents = [fill for item in inputs if item.name not in fills for fill in _contents(item, length)]
        yield from dict.fromkeys(
            " ".join(itertools.chain(spec.split(), shaped, c, contents)) for c in choices
        )


def _named(item: Input, rank: int) -> list[int | str]:
    dims = (None,) * rank if item.dims is None else item.dims
    names = [
        "batch",
        *(f"d{n}" for n in range(1, len(dims) - 2)),
        *("hw" if len(dims) > 3 else "ct"[3 - len(dims) :]),
    ]
    return [names[place] if dim is None else dim for place, dim in enumerate(dims)]


def _contents(item: Input, length: str | None) -> Iterator[str]:
    """Where noise or ones would make no sense."""
    name, dims = item.name.lower(), feeds.open_dims(item)
    if "int" in item.dtype and "len" in name and length:
        yield f"{item.name}={length}"
    elif "int" in item.dtype and (name == "sr" or "rate" in name):
        yield f"{item.name}=16000"
    elif "float" in item.dtype and math.prod(dim if isinstance(dim, int) else 9 for dim in dims) <= 8:
        yield f"{item.name}=1"  # A speed or a scale.
