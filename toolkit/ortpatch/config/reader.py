"""Reads and checks a matrix file, and reports all of its errors at once."""

import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from ortpatch.config.document import Document
from ortpatch.config.settings import MatrixSettings, Settings
from ortpatch.support.errors import InputError, suggest

S = TypeVar("S", bound=Settings)
_NAMED_SECTIONS = ("builds", "groups", "workloads")


def read(path: Path) -> MatrixSettings:
    document = Document(path)
    data = _without_blanks(document.data)
    _check_names(document, data)
    try:
        matrix = MatrixSettings.model_validate(data, context={"folder": path.absolute().parent})
    except ValidationError as invalid:
        for error in invalid.errors():
            where = ".".join(str(part) for part in error["loc"][:4] if part != "[key]")
            document.complain(error["loc"], f"{where[:100]}: {_explain(MatrixSettings, error)}")
    document.raise_problems()
    return matrix


def from_options(kind: type[S], **options: object) -> S:
    """Settings from a command or a call. An option that was not given takes its default."""
    given = {name: value for name, value in options.items() if value not in (None, (), [])}
    try:
        return kind.model_validate(given)
    except ValidationError as invalid:
        lines = [
            ": ".join([*map(str, error["loc"][:1]), _explain(kind, error)]) for error in invalid.errors()
        ]
        raise InputError("\n".join(lines)) from None


def _without_blanks(value: Any, place: tuple[str, ...] = ()) -> Any:
    """A key with no value takes its default. A name with no value is an empty entry."""
    if not isinstance(value, dict):
        return value
    if len(place) == 1 and place[0] in _NAMED_SECTIONS:
        blank: object = [] if place[0] == "groups" else {}
        value = {name: blank if entry is None else entry for name, entry in value.items()}
    return {key: _without_blanks(item, (*place, key)) for key, item in value.items() if item is not None}


def _check_names(document: Document, data: dict[str, Any]) -> None:
    """Works on the raw data, so that these errors come with the others."""
    sections: dict[str, dict[str, Any]] = {
        key: value for key, value in data.items() if isinstance(value, dict)
    }
    builds, groups = sections.get("builds", {}), sections.get("groups", {})
    for group, members in groups.items():
        if members == []:
            document.complain(("groups", group), f"the group {group!r} is empty")
        for number, name in enumerate(members if isinstance(members, list) else [members]):
            if isinstance(name, str) and name not in builds:
                document.complain(
                    ("groups", group, number),
                    f"the group {group!r} names no build {name!r}. {suggest(name, builds)}",
                )
    baselines = {
        n: b["baseline"]
        for n, b in builds.items()
        if isinstance(b, dict) and isinstance(b.get("baseline"), str)
    }
    for name, baseline in baselines.items():
        place = ("builds", name, "baseline")
        if baseline not in builds:
            document.complain(place, f"the baseline {baseline!r} is not a build. {suggest(baseline, builds)}")
        elif cycle := _cycle(name, baselines):
            document.complain(place, f"baselines form a cycle: {' -> '.join(cycle)}")


def _cycle(start: str, baselines: Mapping[str, str]) -> list[str] | None:
    """Reported once, at its alphabetically first member."""
    chain = {start: None}
    name = baselines[start]
    while name in baselines and name not in chain and name > start:
        chain[name] = None
        name = baselines[name]
    return [*chain, start] if name == start else None


def _explain(kind: type[BaseModel], error: ErrorDetails) -> str:
    given = error["input"]
    if error["type"] == "extra_forbidden":
        return f"unknown key. {suggest(str(error['loc'][-1]), _keys_at(kind, error['loc'][:-1]))}"
    if error["type"] == "literal_error" and error["loc"] == ("version",):
        return f"this ortpatch reads version 1, not {given}; upgrade it"
    if error["type"] == "literal_error":
        choices = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return f"{str(given)[:70]!r} is not allowed. {suggest(str(given), choices)}"
    if error["type"] in ("model_type", "dict_type"):
        return "should be a mapping, like {key: value}"
    return error["msg"].removeprefix("Value error, ")


def _keys_at(kind: type[BaseModel], place: tuple[str | int, ...]) -> list[str]:
    in_container = False
    for part in place:
        if in_container:
            in_container = False
            continue
        annotation = kind.model_fields[str(part)].annotation
        in_container = typing.get_origin(annotation) in (dict, list)
        kind = _model_in(annotation) or kind
    return list(kind.model_fields)


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, typing.get_args(annotation))), None)
