"""Whether a build may be measured: checked cheaply for all of them first, then once it is made."""

import os

from ortpatch.config.settings import BuildSettings
from ortpatch.formats.levels import SPEED_VARIABLE
from ortpatch.formats.results import BuildRecord
from ortpatch.host import machine
from ortpatch.hotfixes import condition
from ortpatch.matrix.selection import Builds
from ortpatch.measure import behaviour, launch
from ortpatch.measure.devices import Device
from ortpatch.ort import binary as binaries
from ortpatch.ort import provenance
from ortpatch.ort.binary import Binary
from ortpatch.project import Project
from ortpatch.source import origin, patchfile
from ortpatch.support import progress
from ortpatch.support.errors import InputError, OrtpatchError, suggest


def check_names(project: Project, chosen: Builds, known_workloads: set[str]) -> None:
    """So that a typo in the last build does not wait for the first to compile."""
    for name, settings in chosen.items():
        patchfile.load(settings.patches, project.folder)
        known = known_workloads.union(project.matrix.workloads if settings.max_plans else ())
        for unknown in settings.max_plans.keys() - known:
            raise InputError(f"max_plans of {name} names no workload {unknown!r}.", suggest(unknown, known))


def missing_first(project: Project, chosen: Builds) -> list[str]:
    """A build whose file is not there fails alone, but should say so before the others compile."""

    def is_there(settings: BuildSettings) -> bool:
        if settings.source:
            return origin.may_exist(project.locations, settings.source)
        return not settings.wheel or settings.wheel.exists()

    return sorted(chosen, key=lambda name: is_there(chosen[name]))


def admit(project: Project, device: Device, binary: Binary, record: BuildRecord) -> BuildRecord:
    path = binary.source
    claims, gpu = provenance.read(binary), machine.gpu() if device.computes else None
    if claims and claims.provider_sha256 != binary.provider_sha256:
        raise OrtpatchError(
            f"The provider in {path.name} was changed after it was made.", "Make or install it again."
        )
    if gpu and binaries.lacks_code_for(binary.provider, gpu.arch):
        raise OrtpatchError(f"{path.name} has no code for this GPU.", f"Build it with --arch {gpu.arch}.")
    if binary.speed and (setting := os.environ.get(SPEED_VARIABLE)):
        progress.note(f"{record.name} runs with {SPEED_VARIABLE}={setting}, which may lower its level.")
    if fault := condition.known_fault(binary.repair, binary.library_id):
        progress.note(f"warning: {record.name}: {fault}. Repair it again.")
    launch.prepare_ort(device, binary)  # Whatever the workers share is made once, before they start.
    sha256 = binary.provider_sha256 if path.is_dir() else project.store.digest(path)
    facts = {"file": path.name, "sha256": sha256, "provenance": claims, "speed": binary.speed}
    versions = {"ort_version": binaries.ort_version(binary), "cudnn_frontend": _pin(project, binary)}
    return record.model_copy(update=facts | versions | {"cuda_major": binary.cuda_major})


def _pin(project: Project, binary: Binary) -> str | None:
    try:
        return behaviour.frontend_version(project.index, binary)
    except OrtpatchError:  # If the build cannot run at all, measuring it will say why.
        return None
