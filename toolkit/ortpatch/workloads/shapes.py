"""The `--shape` language: `NAME=VALUE` items, where NAME is a symbolic dimension or an input."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ortpatch.errors import InputError

_NUMBER = r"[-+]?\d{1,15}(?:\.\d+)?(?:[eE][-+]?\d{1,2})?"
_RANGE = rf"({_NUMBER})\s*(?:\.\.\.?|\u2026)\s*({_NUMBER})(?:\s*:\s*([1-9]\d{{0,9}}))?"
EXAMPLES = "Write items like t=100..400, t=120,340,515, batch=1, x=[1,3,h,w], h=any:64..992:32 or lengths=t."


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    step: int = 1
    alone: bool = False  # It varies independently of the other dimensions.


@dataclass(frozen=True)
class Numbers:
    values: tuple[float, ...]
    alone: bool = False


@dataclass(frozen=True)
class Shape:
    dims: tuple[int | str, ...]


@dataclass(frozen=True)
class SizeOf:
    dim: str


Item = Range | Numbers | Shape | SizeOf


def parse(spec: str) -> list[tuple[str, Item]]:
    leading, *rest = re.split(r"(?<![^\s,;])([^\s,;=\[\]]+)\s*=", spec)
    if leading.strip(" \t\r\n,;"):
        raise InputError(f"{leading.strip()!r} in the shape is not NAME=VALUE.", EXAMPLES)
    items: list[tuple[str, Item]] = []
    for name, text in zip(rest[::2], rest[1::2], strict=True):
        item = _item(name, text.strip(" \t\r\n,;"))
        if isinstance(item, Shape):  # A range in it is a dimension of its own.
            dims = list(item.dims)
            for place, dim in enumerate(dims):
                if isinstance(dim, str) and re.fullmatch(rf"(any:)?{_RANGE}", dim):
                    dims[place] = f"{name}[{place}]"
                    items.append((f"{name}[{place}]", _item(name, f"any:{dim.removeprefix('any:')}")))
            item = Shape(tuple(dims))
        items.append((name, item))
    return items


def _item(name: str, text: str) -> Item:
    if text.startswith("any:") and isinstance(item := _item(name, text[4:].strip()), Range | Numbers):
        return replace(item, alone=True)
    if match := re.fullmatch(_RANGE, text):
        if float(match[1]) > float(match[2]):
            raise InputError(
                f"The range {name}={text} runs backwards.", f"Write {name}={match[2]}..{match[1]}."
            )
        return Range(float(match[1]), float(match[2]), int(match[3] or 1))
    if re.fullmatch(rf"{_NUMBER}(\s*,\s*{_NUMBER})*", text):
        return Numbers(tuple(map(float, text.split(","))))
    if match := re.fullmatch(r"\[([^\[\]]*)\]", text):
        dims = re.sub(r"\s*(\.\.+|:)\s*", r"\1", match[1]).replace(",", " ").split()
        return Shape(tuple(int(dim) if re.fullmatch(r"[0-9]{1,15}", dim) else dim for dim in dims))
    if re.fullmatch(r"[^\W\d][^\s,;=]*", text):
        return SizeOf(text)
    raise InputError(f"{name}={text} in the shape cannot be read.", EXAMPLES)


def in_words(shapes: Iterable[Sequence[int]]) -> str:
    """The range of each dimension, as in [1,3,640..992,896]."""
    spans = (sorted({min(sizes), max(sizes)}) for sizes in zip(*shapes, strict=False))
    return f"[{','.join('..'.join(map(str, span)) for span in spans)}]"
