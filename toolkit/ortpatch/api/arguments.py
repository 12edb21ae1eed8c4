"""Holds a public function to its annotations, as click holds a command to its options."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar, get_args

from pydantic import ConfigDict, ValidationError, validate_call

from ortpatch.support.errors import InputError, suggest

P = ParamSpec("P")
R = TypeVar("R")


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """A keyword that is None takes its default."""
    validated: Callable[..., R] = validate_call(config=ConfigDict(extra="forbid"))(function)

    @functools.wraps(function)
    def call(*arguments: P.args, **given: P.kwargs) -> R:
        try:
            return validated(
                *arguments, **{name: value for name, value in given.items() if value is not None}
            )
        except ValidationError as invalid:
            if invalid.title != function.__name__:
                raise
            error = invalid.errors()[0]
        name = error["loc"][0]
        if error["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            (owner,) = get_args(function.__annotations__.get("given")) or (function,)  # Unpack[Options]
            keywords = owner.__annotations__.keys() - {"return"}
            raise InputError(f"{function.__name__} takes no {name!r}.", suggest(str(name), keywords))
        what = name if isinstance(name, str) else "an argument"
        raise InputError(f"{error['input']!r} cannot be {what}.", f"{error['msg']}.")

    return call
