"""Packs builds and workloads into a folder that a host with no network can measure."""

from pathlib import Path

import yaml

from ortpatch.config.settings import WorkloadSettings
from ortpatch.matrix import build_kinds, preflight
from ortpatch.matrix.selection import Builds, Workloads
from ortpatch.project import Project
from ortpatch.recording import schema
from ortpatch.support import outputs, progress
from ortpatch.support.errors import IdleFlagError, InputError
from ortpatch.support.files import digest, key_of
from ortpatch.workloads import model

_HEADER = "# Written by `ortpatch matrix --export`.\n"


def warn_of_faults(project: Project, chosen: Builds, workloads: Workloads, shape_flag: bool) -> None:
    """Warns of input that a run would refuse. Flags on the other host may still mend it, so this goes on."""
    try:
        preflight.check_names(project, chosen, workloads)
        preflight.benchmark_cases(project, workloads, shape_flag=shape_flag)
    except IdleFlagError:  # A flag of this very command, which nothing on the other host can mend.
        raise
    except InputError as error:
        progress.note(f"warning: {error}")


def export(project: Project, chosen: Builds, workloads: Workloads, folder: Path) -> Path:
    """Returns the matrix file that it writes there."""
    file = folder / "matrix.yaml"
    if file.exists() and not (file.is_file() and _HEADER.strip().encode() in file.read_bytes()):
        raise InputError(f"{file} exists, and is not an earlier export.", "Export to another folder.")
    entries = {}
    for name, settings in chosen.items():
        path = build_kinds.obtain(project, settings)
        if path.is_dir():
            raise InputError(f"The build {name} is a folder.", "Pack it as a .tgz, and name that.")
        place = Path("builds", project.store.digest(path)[:8])  # Two indexes may use one file name.
        outputs.copy(path, folder / place / path.name)
        kept = settings.model_dump(include={"baseline", "expect"}, exclude_defaults=True)
        limits = {workload: most for workload, most in settings.max_plans.items() if workload in workloads}
        for workload in sorted(settings.max_plans.keys() - limits.keys()):
            progress.idle_key(f"`max_plans` of {name} for {workload}", "that workload is not exported")
        if limits:
            kept["max_plans"] = limits
        entries[name] = {"wheel": str(place / path.name), **kept}
    packed = {name: _packed(settings, folder, Path("models", name)) for name, settings in workloads.items()}
    text = yaml.safe_dump({"version": 1, "builds": entries, "workloads": packed}, sort_keys=False)
    outputs.write_text(file, _sealed(text), _is_unchanged)
    return file


def _sealed(text: str) -> str:
    """With a hash in its header. A later export may replace the file only if the user has not edited it."""
    return (
        f"{_HEADER}# {key_of(text)} is the hash of the rest, by which a later export knows an edit.\n{text}"
    )


def _is_unchanged(content: bytes) -> bool:
    below_header = content.decode(errors="replace").split("\n", 2)[-1]
    return content == _sealed(below_header).encode()


def _packed(settings: WorkloadSettings, folder: Path, place: Path) -> dict[str, object]:
    """Copies a workload's files to `place` in `folder`, and returns its entry for the new matrix file."""
    fields = settings.model_dump(exclude_defaults=True, exclude={"optional"})
    if settings.model:
        described = model.read(settings.model)
        for file in (described.path, *described.weight_files):
            outputs.copy(file, folder / place / file.relative_to(described.path.parent))
        fields["model"] = str(place / described.path.name)
    if settings.recording:
        schema.read(settings.recording)  # Refuses a damaged one.
        outputs.copy(schema.file_of(settings.recording), folder / place / schema.FILE)
        fields["recording"] = str(place)
    if "runs" in settings.model_fields_set:  # Even at its default value, it shortens a replay or `recurring`.
        fields["runs"] = settings.runs
    if settings.inputs:
        fields["inputs"] = [str(place / f"inputs-{digest(file)[:8]}.npz") for file in settings.inputs]
        for file, name in zip(settings.inputs, fields["inputs"], strict=True):
            outputs.copy(file, folder / name)
    return fields
