"""The `--shape` language: `NAME=VALUE` items, where NAME is a symbolic dimension or an input."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ortpatch.support.errors import InputError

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
        if isinstance(item, Shape):  # Each range inside it becomes a dimension, with a made-up name.
            dims = list(item.dims)
            for place, dim in enumerate(dims):
                span = _dimension(name, dim) if isinstance(dim, str) else None
                if span:
                    dims[place] = f"{name}[{place}]"
                    items.append((f"{name}[{place}]", span))
            item = Shape(tuple(dims))
        items.append((name, item))
    return items


def _dimension(name: str, text: str) -> Range | None:
    """None if it is a dimension's name."""
    if match := re.fullmatch(rf"(?:any:)?{_RANGE}", text):
        return _range(name, match, alone=True)
    if text.startswith("any:") or (text[0].isdigit() and re.fullmatch(_NUMBER, text)):
        raise InputError(
            f"{text} in the shape of {name} is not a whole number, a range or a name.",
            f"Write sizes in digits. For a list, name the dimension, as in {name}=[1,4,t] t=20,30.",
        )
    return None


def _range(name: str, match: re.Match[str], alone: bool) -> Range:
    low, high, step = match.groups()
    if float(low) > float(high):
        raise InputError(f"The range {low}..{high} of {name} runs backwards.", f"Write {high}..{low}.")
    return Range(float(low), float(high), int(step or 1), alone)


def _item(name: str, text: str) -> Item:
    bare = text.removeprefix("any:").strip()
    alone = text.startswith("any:")
    if match := re.fullmatch(_RANGE, bare):
        return _range(name, match, alone)
    if re.fullmatch(rf"{_NUMBER}(\s*,\s*{_NUMBER})*", bare):
        return Numbers(tuple(map(float, bare.split(","))), alone)
    if match := re.fullmatch(r"\[([^\[\]]*)\]", text):
        dims = re.sub(r"\s*(\.\.+|:)\s*", r"\1", match[1]).replace(",", " ").split()
        return Shape(tuple(int(dim) if re.fullmatch(r"[0-9]{1,15}", dim) else dim for dim in dims))
    if not alone and re.fullmatch(r"[^\W\d][^\s,;=]*", text):
        return SizeOf(text)
    raise InputError(f"{name}={text} in the shape cannot be read.", EXAMPLES)


def in_words(shapes: Iterable[Sequence[int]]) -> str:
    """The range of each dimension, as in [1,3,640..992,896]."""
    spans = []
    for sizes in zip(*shapes, strict=False):
        spans.append(str(min(sizes)) if min(sizes) == max(sizes) else f"{min(sizes)}..{max(sizes)}")
    return f"[{','.join(spans)}]"
