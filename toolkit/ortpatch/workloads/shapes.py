"""The `--shape` language: `NAME=VALUE` items, where NAME is a symbolic dimension or an input."""

import re
from dataclasses import dataclass

from ortpatch.errors import InputError

_NUMBER = r"[-+]?\d{1,15}(?:\.\d+)?(?:[eE][-+]?\d{1,2})?"
_EXAMPLES = "Write items like t=100..400, t=120,340,515, batch=1, x=[1,3,h,w] or lengths=t."


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    step: int = 1


@dataclass(frozen=True)
class Numbers:
    values: tuple[float, ...]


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
        raise InputError(f"{leading.strip()!r} in the shape is not NAME=VALUE.", _EXAMPLES)
    return [
        (name, _item(name, text.strip(" \t\r\n,;"))) for name, text in zip(rest[::2], rest[1::2], strict=True)
    ]


def _item(name: str, text: str) -> Item:
    if match := re.fullmatch(
        rf"({_NUMBER})\s*(?:\.\.\.?|\u2026)\s*({_NUMBER})(?:\s*:\s*([1-9]\d{{0,9}}))?", text
    ):
        if float(match[1]) > float(match[2]):
            raise InputError(
                f"The range {name}={text} runs backwards.", f"Write {name}={match[2]}..{match[1]}."
            )
        return Range(float(match[1]), float(match[2]), int(match[3] or 1))
    if re.fullmatch(rf"{_NUMBER}(\s*,\s*{_NUMBER})*", text):
        return Numbers(tuple(map(float, text.split(","))))
    if match := re.fullmatch(r"\[([^\[\]]*)\]", text):
        dims = match[1].replace(",", " ").split()
        return Shape(tuple(int(dim) if re.fullmatch(r"[0-9]{1,15}", dim) else dim for dim in dims))
    if re.fullmatch(r"[^\W\d][^\s,;=]*", text):
        return SizeOf(text)
    raise InputError(f"{name}={text} in the shape cannot be read.", _EXAMPLES)
