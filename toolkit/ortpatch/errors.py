"""Every error that a user is meant to see, each with its cure and its exit status."""

import difflib
from collections.abc import Iterable


class OrtpatchError(Exception):
    """Something needed was missing or broke."""

    exit_status = 3

    def __init__(self, cause: str, cure: str = "") -> None:
        super().__init__(f"{cause}\n{cure}" if cure else cause)
        self.cause = cause
        self.cure = cure


class UnavailableError(OrtpatchError):
    """A release, ref or file cannot be had from here."""


class NotObservableError(OrtpatchError):
    """The counter cannot see this binary's queries, so a zero would mean nothing."""


class DiskFullError(OrtpatchError):
    def __init__(self, detail: str) -> None:
        super().__init__(
            f"The disk is full. {detail}", "Free some space (see `ortpatch cache`) and run again."
        )


class InputError(OrtpatchError):
    exit_status = 2


class CheckFailedError(OrtpatchError):
    """An expectation or a patch failed."""

    exit_status = 1


def overall_status(statuses: Iterable[int]) -> int:
    """A failed expectation outranks something missing, since it is the finding."""
    return min(filter(None, statuses), default=0)


def suggest(name: str, valid: Iterable[str]) -> str:
    """The cure for a name that is not among `valid`."""
    names = sorted(valid)
    nearest = difflib.get_close_matches(name, names, n=1)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "None is defined."
