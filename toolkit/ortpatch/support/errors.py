"""Every error that a user is meant to see, each with its cure and its exit status."""

import difflib
import errno
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from ortpatch.support.redact import redact

FREEZE_AGAIN = (
    "Run `ortpatch hotfix --install` in the environment that it is frozen from, and freeze it again."
)


class OrtpatchError(Exception):
    """Something needed was missing or broke."""

    exit_status = 3

    def __init__(self, cause: str, cure: str = "", command: str = "") -> None:
        """`command` is one that the user can run to mend it. The cure then ends with it."""
        if command:
            cure = f"{cure} Run: {command}".lstrip()
        self.cause, self.cure, self.command = redact(cause), redact(cure), redact(command)
        super().__init__(f"{self.cause}\n{self.cure}" if cure else self.cause)


class UnavailableError(OrtpatchError):
    """A release, ref or file cannot be had from here."""


class NotObservableError(OrtpatchError):
    """The counter cannot see this binary's queries, so a zero would mean nothing."""


class TimedOutError(OrtpatchError):
    """A child process took too long, and was stopped."""


class DiskFullError(OrtpatchError):
    def __init__(self, detail: str) -> None:
        super().__init__(
            f"The disk is full. {detail}", "Free some space (see `ortpatch cache`) and run again."
        )


class InputError(OrtpatchError):
    exit_status = 2


class IdleFlagError(InputError):
    """Only `refuse_flags` raises it."""


class CheckFailedError(OrtpatchError):
    """An expectation or a patch failed."""

    exit_status = 1


class ConflictError(CheckFailedError):
    """A patch does not fit."""


def refuse_flags(why: str, flags: Mapping[str, object]) -> None:
    """The one way to refuse flags that cannot act. Each one's value is false if it is unused."""
    for flag, value in flags.items():
        if value:
            raise IdleFlagError(f"{flag} cannot act here: {why}.", "Leave it out.")


@contextmanager
def as_ours() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise DiskFullError(cause) from error
        if error.errno in (errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG, errno.ELOOP):
            raise InputError(cause, "Check the path.") from error
        raise OrtpatchError(cause, "Check the path and its permissions.") from error
    except MemoryError as error:
        raise OrtpatchError("There is not enough memory.", "Give smaller inputs, or free some.") from error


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
