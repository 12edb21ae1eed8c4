"""`frontend`: what a frontend version, with any patches, would do in ORT."""

from collections.abc import Sequence

from ortpatch.builds.project import Project
from ortpatch.errors import CheckFailedError, InputError, OrtpatchError, UnavailableError
from ortpatch.measure import frontend_probe
from ortpatch.measure.devices import Device
from ortpatch.source import frontend, patchfile, prepare, series


def screen_version(
    project: Project, device: Device, version: str, names: Sequence[str] = ()
) -> frontend_probe.Screening:
    patches = prepare.only_frontend(patchfile.load(names, project.folder))
    version = project.index.complete(frontend.PROJECT, version)
    tree, found = series.classify(frontend.headers(project.index, version), version, patches)
    series.require_usable(found)
    return frontend_probe.screen(device, tree, version, [patch.name for patch in patches])


def screen_versions(
    project: Project, device: Device, versions: Sequence[str], names: Sequence[str]
) -> list[frontend_probe.Screening]:
    """One that fails does not stop the rest."""
    found = []
    for version in versions:
        try:
            found.append(screen_version(project, device, version, names))
        except InputError:
            raise
        except OrtpatchError as error:
            status = {UnavailableError: "unavailable", CheckFailedError: "conflicts"}.get(
                type(error), "error"
            )
            found.append(
                frontend_probe.Screening(
                    version=version,
                    patches=list(names),
                    device=device.name,
                    status=status,
                    message=str(error),
                )
            )
    return found
