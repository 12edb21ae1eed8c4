"""Reads and checks a matrix file, and reports all of its errors at once."""

import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from ortpatch.config.document import Document, Place
from ortpatch.config.settings import MatrixSettings, Settings
from ortpatch.support import progress
from ortpatch.support.errors import InputError, suggest

S = TypeVar("S", bound=Settings)
_NAMED_SECTIONS = ("builds", "groups", "workloads")


def read(path: Path) -> MatrixSettings:
    document = Document(path)
    data = _without_absent(document, document.data)
    _check_names(document, data)
    try:
        matrix = MatrixSettings.model_validate(data, context={"folder": path.absolute().parent})
    except ValidationError as invalid:
        for error in invalid.errors():
            document.complain(error["loc"], f"{_dotted(error['loc'])}: {_explain(MatrixSettings, error)}")
    document.raise_problems()
    return matrix


def from_options(kind: type[S], **options: object) -> S:
    """Settings from a command or a call. An option that was not given takes its default."""
    given = {name: value for name, value in options.items() if value not in (None, (), [])}
    try:
        return kind.model_validate(given)
    except ValidationError as invalid:
        lines = []
        for error in invalid.errors():
            why = _explain(kind, error)
            lines.append(f"{error['loc'][0]}: {why}" if error["loc"] else why)
        raise InputError("\n".join(lines)) from None


def _without_absent(document: Document, value: Any, place: Place = ()) -> Any:
    """Leaves out each key that has no value, so that it takes its default. A name alone is an empty entry."""
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, item in value.items():
        if item is not None:
            kept[key] = _without_absent(document, item, (*place, key))
        elif len(place) == 1 and place[0] in _NAMED_SECTIONS and ":" not in key:
            kept[key] = [] if place[0] == "groups" else {}
        else:
            _check_absent(document, place, key)
    return kept


def _check_absent(document: Document, place: Place, key: str) -> None:
    """To YAML, many a slip is a key with no value. So only `~`, or an empty section, passes in silence."""
    here = (*place, key)
    absence = document.absences[here]
    known = _keys_at(MatrixSettings, place)
    if absence == "no colon" and ":" in key:
        document.complain(here, f"put a space after `{key.partition(':')[0][:70]}:`")
    elif absence == "no colon":
        document.complain(
            here,
            f"{key[:70]!r} has no value. Write KEY: VALUE. Between braces a comma ends a value, "
            "so put a list in [ ], and text that has commas in quotes",
        )
    elif known and key not in known:
        document.complain(here, f"{_dotted(here)}: unknown key. {suggest(key, known)}")
    elif absence == "blank" and not known:
        document.complain(here, f"{_dotted(here)}: this has no value; give one, or remove it")
    elif absence == "blank" and place:
        progress.idle_key(f"`{key}` at {document.path}:{document.line(here)}", "it has no value")


def _dotted(place: Place) -> str:
    return ".".join(str(part) for part in place[:4] if part != "[key]")[:100]


def _check_names(document: Document, data: dict[str, Any]) -> None:
    """Groups and baselines must name builds.

    pydantic skips a model's own validators once a field has failed, so this works on the raw data. Then the
    user sees these errors together with the others.
    """
    sections: dict[str, dict[str, Any]] = {
        key: value for key, value in data.items() if isinstance(value, dict)
    }
    builds = sections.get("builds", {})
    groups = sections.get("groups", {})
    for group, members in groups.items():
        if members == []:
            document.complain(("groups", group), f"the group {group!r} is empty")
        for number, name in enumerate(members if isinstance(members, list) else [members]):
            if isinstance(name, str) and name not in builds:
                document.complain(
                    ("groups", group, number),
                    f"the group {group!r} names no build {name!r}. {suggest(name, builds)}",
                )
    baselines = {}
    for name, build in builds.items():
        if isinstance(build, dict) and isinstance(build.get("baseline"), str):
            baselines[name] = build["baseline"]
    for name, baseline in baselines.items():
        place = ("builds", name, "baseline")
        if baseline not in builds:
            document.complain(place, f"the baseline {baseline!r} is not a build. {suggest(baseline, builds)}")
            continue
        cycle = _cycle(name, baselines)
        if cycle:
            document.complain(place, f"baselines form a cycle: {' -> '.join(cycle)}")


def _cycle(start: str, baselines: Mapping[str, str]) -> list[str] | None:
    """The cycle through `start`, if that is its alphabetically first member. So each is reported once."""
    chain = {start: None}  # An ordered set.
    name = baselines[start]
    while name in baselines and name not in chain and name > start:
        chain[name] = None
        name = baselines[name]
    return [*chain, start] if name == start else None


def _explain(kind: type[BaseModel], error: ErrorDetails) -> str:
    value = error["input"]
    if error["type"] == "extra_forbidden":
        return f"unknown key. {suggest(str(error['loc'][-1]), _keys_at(kind, error['loc'][:-1]))}"
    if error["type"] == "literal_error" and error["loc"] == ("version",):
        return f"this ortpatch reads version 1, not {value}; upgrade it"
    if error["type"] == "literal_error":
        choices = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return f"{str(value)[:70]!r} is not allowed. {suggest(str(value), choices)}"
    if error["type"] in ("model_type", "dict_type"):
        return "should be a mapping, like {key: value}, with a space after the colon"
    return error["msg"].removeprefix("Value error, ")


def _keys_at(kind: type[BaseModel], place: Place) -> list[str]:
    """The keys that are allowed at this place in the file. There are none where the user gives names."""
    in_container = False
    for part in place:
        if in_container:  # This part is an entry's name or a list's index, and no field.
            in_container = False
            continue
        if part not in kind.model_fields:
            return []
        annotation = kind.model_fields[str(part)].annotation
        in_container = typing.get_origin(annotation) in (dict, list)
        kind = _model_in(annotation) or kind
    return [] if in_container else list(kind.model_fields)


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    for argument in typing.get_args(annotation):
        model = _model_in(argument)
        if model:
            return model
    return None
