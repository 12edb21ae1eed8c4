"""Whether a binary may be measured, and what the results say of it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from ortpatch.config.settings import BuildSettings
from ortpatch.formats.levels import SPEED_VARIABLE
from ortpatch.formats.results import BuildRecord
from ortpatch.host import machine
from ortpatch.hotfixes import condition
from ortpatch.measure import behaviour, launch
from ortpatch.measure.devices import Device
from ortpatch.ort import binary as binaries
from ortpatch.ort import official_code, provenance
from ortpatch.ort.binary import Binary
from ortpatch.project import Project
from ortpatch.support import progress
from ortpatch.support.errors import OrtpatchError


@dataclass(frozen=True)
class Admitted:
    record: BuildRecord
    binary: Binary


@dataclass(frozen=True)
class Failed:
    """A build that could not be had, or may not be measured. Each of its results carries the error."""

    record: BuildRecord
    error: OrtpatchError


Build = Admitted | Failed


def record_of(name: str, settings: BuildSettings) -> BuildRecord:
    """What is expected of a build. `admit` adds what its binary turns out to be."""
    return BuildRecord(
        name=name, expect=settings.expect, max_plans=settings.max_plans, baseline=settings.baseline
    )


def admit(project: Project, device: Device, record: BuildRecord, binary: Binary) -> Admitted:
    """Raises an error if this binary cannot be measured on this device."""
    path = binary.source
    claims = provenance.read(binary)
    if claims and claims.provider_sha256 != binary.provider_sha256:
        raise OrtpatchError(
            f"The provider in {path.name} was changed after it was made.", "Make or install it again."
        )
    gpu = machine.gpu() if device.computes else None
    if gpu and binaries.lacks_code_for(binary.provider, gpu.arch):
        fitting = official_code.requirements_for(gpu)
        cure = f"Take {' with '.join(fitting)}, or build it" if fitting else "Build it"
        raise OrtpatchError(f"{path.name} has no code for this GPU.", f"{cure} with --arch {gpu.arch}.")
    speed_setting = os.environ.get(SPEED_VARIABLE)
    if binary.speed and speed_setting:
        progress.note(f"{record.name} runs with {SPEED_VARIABLE}={speed_setting}, which may lower its level.")
    fault = condition.known_fault(binary.repair, binary.library_id)
    if fault:
        progress.note(f"warning: {record.name}: {fault}. Repair it again.")
    launch.prepare_ort(device, binary)  # Whatever the workers share is made once, before they start.
    facts = {
        "file": path.name,
        "sha256": binary.provider_sha256 if path.is_dir() else project.store.digest(path),
        "provenance": claims,
        "speed": binary.speed,
        "ort_version": binaries.ort_version(binary),
        "cudnn_frontend": _frontend_version(project, binary),
        "cuda_major": binary.cuda_major,
    }
    return Admitted(record.model_copy(update=facts), binary)


def fail(record: BuildRecord, error: OrtpatchError) -> Failed:
    """Says why at once, as the report may be hours away."""
    progress.note(f"{record.name}: {error.cause}")
    return Failed(record, error)


def admit_opened(
    project: Project, device: Device, opened: Mapping[str, Binary], baseline: str | None = None
) -> list[Build]:
    """For binaries that are at hand already, by name. The others are compared with `baseline`."""
    builds: list[Build] = []
    for name, binary in opened.items():
        record = BuildRecord(name=name, baseline=None if name == baseline else baseline)
        try:
            builds.append(admit(project, device, record, binary))
        except OrtpatchError as error:
            builds.append(fail(record, error))
    return builds


def _frontend_version(project: Project, binary: Binary) -> str | None:
    try:
        return behaviour.frontend_version(project.index, binary)
    except OrtpatchError:  # If the build cannot run at all, measuring it will say why.
        return None
