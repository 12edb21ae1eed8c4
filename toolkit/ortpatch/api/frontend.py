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
_EXIT_STATUSES = {"ok": 0, "conflicts": 1}  # Any other means that something was missing: 3.


class Screenings(Versioned):
    results: list[Screening]

    @property
    def exit_status(self) -> int:
        return overall_status(_EXIT_STATUSES.get(item.status, 3) for item in self.results)


def screen_version(project: Project, device: Device, version: str, names: Sequence[str] = ()) -> Screening:
    patches = prepare.only_frontend(patchfile.load(names, project.folder))
    version = project.index.complete(frontend.PROJECT, version)
    tree, outcomes = series.classify(frontend.headers(project.index, version), version, patches)
    series.require_usable(outcomes)
    return frontend_probe.screen(device, tree, version, [patch.name for patch in patches])


def screen(versions: Sequence[str], patches: Sequence[str], device: str, **common: Any) -> Screenings:
    """Screens each version. One that fails gets a status, and does not stop the rest."""
    with opened(**common) as project:
        chosen = choose(device, project.index)
        names = project.patch_names(patches)
        results = []
        for version in versions:
            try:
                results.append(screen_version(project, chosen, version, names))
            except InputError:
                raise
            except OrtpatchError as error:
                status = _STATUSES.get(type(error), "error")
                results.append(
                    Screening(
                        version=version, patches=names, device=chosen.name, status=status, message=str(error)
                    )
                )
        return Screenings(results=results)
