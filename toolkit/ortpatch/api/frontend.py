"""`frontend`: what a frontend, with any patches, would do in ORT."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from ortpatch.checks import frontend_probe
from ortpatch.checks.frontend_probe import GraphCounts, Screening
from ortpatch.config import spelling
from ortpatch.host import machine
from ortpatch.measure.devices import STANDS_FOR, Device, choose
from ortpatch.project import Project, opened
from ortpatch.source import frontend, patchfile, prepare, series
from ortpatch.source.patchfile import Patch
from ortpatch.source.trees import Tree
from ortpatch.support import progress
from ortpatch.support.errors import ConflictError, InputError, OrtpatchError, UnavailableError, overall_status
from ortpatch.support.paths import from_caller
from ortpatch.support.printable import quoted
from ortpatch.support.records import Versioned

_STATUSES: dict[type, str] = {UnavailableError: "unavailable", ConflictError: "conflicts"}
_EXIT_STATUSES = {"ok": 0, "conflicts": 1}  # Any other means that something was missing: 3.
_EXIT_STATUSES_BY_CLEAN = {True: 0, False: 1, None: 3}


class Screenings(Versioned):
    results: list[Screening]
    measured_on: str
    unmet: str | None = None  # Why the expectation does not hold, if there was one.

    @property
    def exit_status(self) -> int:
        statuses = [_EXIT_STATUSES.get(item.status, 3) for item in self.results]
        if self.unmet:
            statuses += [_EXIT_STATUSES_BY_CLEAN[item.clean] for item in self.results]
        return overall_status(statuses)


def screen_version(project: Project, device: Device, version: str) -> GraphCounts:
    """Convolutions alone, for `bisect`."""
    return frontend_probe.count_convolutions(device, frontend.headers(project.index, version), version)


def screen(
    targets: Sequence[str],
    patches: Sequence[str],
    device: str,
    expect: Literal["clean"] | None = None,
    **common: Any,
) -> Screenings:
    """Screens each version or folder. One that fails gets a status, and does not stop the rest."""
    folders = [_folder(target) for target in targets]  # A wrong path is refused before any compile.
    with opened(**common) as project:
        chosen = choose(device, project.index)
        loaded = prepare.only_frontend(patchfile.load(project.patch_names(patches), project.folder))
        results = [
            _screen_one(project, chosen, target, folder, loaded)
            for target, folder in zip(targets, folders, strict=True)
        ]
    unmet = _why_not_clean(results) if expect else None
    return Screenings(results=results, measured_on=_in_words(chosen), unmet=unmet)


def _folder(target: str) -> Tree | None:
    """The frontend in the folder that `target` names, or None if it is a version."""
    path = Path(from_caller(target))
    if spelling.is_version(target):
        if path.is_dir():
            progress.note(f"{target} means that version. For the folder of that name, write ./{target}")
        return None
    if not target or not path.is_dir():
        raise InputError(
            f"{quoted(target)} is neither a version nor a folder.",
            "Write a version like 1.24.0, or name a folder that holds the frontend. Unpack an archive first.",
        )
    return frontend.in_folder(path)


def _screen_one(
    project: Project, device: Device, target: str, tree: Tree | None, patches: Sequence[Patch]
) -> Screening:
    screening = Screening(
        version=(frontend.version_of(tree) or "unknown") if tree else spelling.version(target),
        folder=target if tree else None,
        patches=[patch.name for patch in patches],
        device=device.name,
    )
    try:
        if not tree:
            version = project.index.complete(frontend.PROJECT, screening.version)
            screening = screening.model_copy(update={"version": version})
            tree = frontend.headers(project.index, version)
        patched, outcomes = series.classify(tree, screening.version, patches)
        series.require_usable(outcomes)
        convolutions, attention = frontend_probe.count_both(device, patched, screening.name)
    except InputError:
        raise
    except OrtpatchError as error:
        status = _STATUSES.get(type(error), "error")
        return screening.model_copy(update={"status": status, "message": str(error)})
    return screening.model_copy(update={**dict(convolutions), "attention": attention})


def _why_not_clean(results: Sequence[Screening]) -> str | None:
    reasons = []
    for screening in results:
        if screening.clean is None:
            reasons.append(f"It is unknown whether frontend {screening.name} is clean.")
        elif not screening.clean:
            reasons.append(f"Frontend {screening.name} is not clean.")
    return " ".join(reasons) or None


def _in_words(device: Device) -> str:
    gpu = machine.gpu() if device.computes else None
    return f"the GPU {gpu.name}" if gpu else f"the null device, which stands for {STANDS_FOR}"
