"""`frontend`: what a frontend version, with any patches, would do in ORT."""

from collections.abc import Sequence
from typing import Any

from ortpatch.checks import frontend_probe
from ortpatch.checks.frontend_probe import Screening
from ortpatch.measure.devices import Device, choose
from ortpatch.project import Project, opened
from ortpatch.source import frontend, patchfile, prepare, series
from ortpatch.support.errors import ConflictError, InputError, OrtpatchError, UnavailableError, overall_status
from ortpatch.support.records import Versioned

_STATUSES: dict[type, str] = {UnavailableError: "unavailable", ConflictError: "conflicts"}


class Screenings(Versioned):
    results: list[Screening]

    @property
    def exit_status(self) -> int:
        return overall_status({"ok": 0, "conflicts": 1}.get(item.status, 3) for item in self.results)


def screen_version(project: Project, device: Device, version: str, names: Sequence[str] = ()) -> Screening:
    patches = prepare.only_frontend(patchfile.load(names, project.folder))
    version = project.index.complete(frontend.PROJECT, version)
    tree, found = series.classify(frontend.headers(project.index, version), version, patches)
    series.require_usable(found)
    return frontend_probe.screen(device, tree, version, [patch.name for patch in patches])


def screen(versions: Sequence[str], patches: Sequence[str], device: str, **common: Any) -> Screenings:
    """One that fails does not stop the rest."""
    with opened(**common) as project:
        chosen, names, found = choose(device, project.index), project.patch_names(patches), []
        for version in versions:
            try:
                found.append(screen_version(project, chosen, version, names))
            except InputError:
                raise
            except OrtpatchError as error:
                why = {"status": _STATUSES.get(type(error), "error"), "message": str(error)}
                found.append(Screening(version=version, patches=names, device=chosen.name, **why))
        return Screenings(results=found)
