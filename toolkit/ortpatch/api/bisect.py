"""`bisect`: finds the first release, or frontend, whose count changes."""

from collections.abc import Callable, Sequence
from typing import Any

from packaging.version import Version
from pydantic import Field

from ortpatch.api.frontend import screen_version
from ortpatch.measure import behaviour
from ortpatch.measure.devices import NullDevice
from ortpatch.ort import binary
from ortpatch.project import Project, opened
from ortpatch.source import frontend
from ortpatch.support import platforms, progress
from ortpatch.support.errors import CheckFailedError, InputError, OrtpatchError
from ortpatch.support.files import key_of
from ortpatch.support.platforms import THIS_PYTHON
from ortpatch.support.records import Record
from ortpatch.version import __version__


class Bisection(Record):
    """`last_good` counts as GOOD does and `first_bad` as BAD does, whichever of them is the older."""

    last_good: str
    first_bad: str
    change: str
    device: str = "null"
    queries: dict[str, int]
    skipped: dict[str, str]
    undecided: list[str]  # Skipped versions between the two; the change may be in any of them.
    offline: bool = Field(False, exclude=True)  # Then only the versions in the cache were known.


def bisect(kind: str, good: str, bad: str, **common: Any) -> Bisection:
    package = binary.PROJECT if kind == "releases" else frontend.PROJECT
    with opened(**common) as project:
        start, end = (Version(project.index.complete(package, version)) for version in (good, bad))
        if start == end:
            raise InputError(f"GOOD and BAD are both {start}.", "Give two different versions.")
        between = [v for v in project.index.versions(package) if min(start, end) < v < max(start, end)]
        versions = [str(version) for version in sorted([start, *between, end], reverse=start > end)]
        bisection = search(versions, lambda version: _cached_queries(project, kind, version))
        return bisection.model_copy(update={"offline": project.store.offline})


def search(versions: Sequence[str], count: Callable[[str], int]) -> Bisection:
    """`versions` run from GOOD to BAD."""
    queries = {version: count(version) for version in (versions[0], versions[-1])}
    at_start, at_end = queries.values()
    if at_start == at_end:
        raise _no_change(versions, at_start)
    candidates = list(versions)  # The change lies between the first and the last.
    skipped = {}
    while len(candidates) > 2:
        middle = len(candidates) // 2
        version = candidates[middle]
        try:
            queries[version] = count(version)
        except OrtpatchError as error:
            progress.note(f"Skipping {version}: {error.cause}")
            skipped[version] = error.cause
            del candidates[middle]
            continue
        candidates = candidates[middle:] if queries[version] == at_start else candidates[: middle + 1]
    last_good, first_bad = candidates
    older, newer = sorted(candidates, key=Version)
    return Bisection(
        last_good=last_good,
        first_bad=first_bad,
        change="regression" if queries[newer] > queries[older] else "fix",
        queries={version: queries[version] for version in sorted(queries, key=Version)},
        skipped=skipped,
        undecided=list(versions[versions.index(last_good) + 1 : versions.index(first_bad)]),
    )


def _no_change(versions: Sequence[str], queries: int) -> CheckFailedError:
    cause = (
        f"No change was found: {versions[0]} and {versions[-1]} both make {queries} queries in convolutions."
    )
    if len(versions) == 2:
        return CheckFailedError(cause, "Choose ends that differ.")
    return CheckFailedError(
        f"{cause} The versions between them were not tested, so a change may have come and gone.",
        f"Take one of those as an end, such as {versions[len(versions) // 2]}.",
    )


def conclusion(bisection: Bisection, kind: str) -> str:
    """The answer in words, oldest version first, whichever end was given as GOOD."""
    older, newer = sorted([bisection.last_good, bisection.first_bad], key=Version)
    before, after = bisection.queries[older], bisection.queries[newer]
    if after > before:
        change = "Made worse" if before else "Introduced"
    else:
        change = "Partly fixed" if after else "Fixed"
    undecided = sorted(bisection.undecided, key=Version)
    if bisection.offline:
        when = f"after {older}, and by {newer}"
    elif undecided:
        when = f"in {', '.join(undecided)} or {newer}"
    else:
        when = f"in {newer}"
    product = "ORT" if kind == "releases" else "cuDNN frontend"
    lines = [
        f"{change} {when}.",
        f"Convolutions make {before or 'no'} device queries with {product} {older}, "
        f"and {after or 'none'} with {newer}.",
    ]
    for version in undecided:
        lines.append(f"{version} could not be tested. {bisection.skipped[version]}")
    if bisection.offline:
        lines.append("Offline, only the versions in the cache are known, so others may lie between them.")
    elif not undecided:
        lines[-1] += " Your package index has no release between them for this Python."
    if set(bisection.queries.values()) != {before, after}:
        lines.append("The count changes between other versions too.")
    return "\n".join(lines)


def _cached_queries(project: Project, kind: str, version: str) -> int:
    def measure() -> int | None:
        if kind == "frontend":
            return screen_version(project, NullDevice(project.index), version).queries
        release = binary.open_binary(project.store, project.index.wheel(binary.PROJECT, version))
        return sum(behaviour.on_new_shapes(NullDevice(project.index), release, "vocoder")[1].queries)

    key = platforms.this().keyed(key_of(__version__, kind, version, project.index.identity, THIS_PYTHON))
    queries = project.store.count(key, measure)
    assert queries is not None
    progress.note(f"{version}: {queries} queries")
    return queries
