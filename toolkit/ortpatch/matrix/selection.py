"""Which builds and workloads a command means."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from ortpatch import catalogue
from ortpatch.config import reader, spelling
from ortpatch.config.settings import (
    BuildSettings,
    MatrixSettings,
    Tags,
    WorkloadSettings,
    WorkloadWithShapeFlag,
)
from ortpatch.formats.levels import Speed
from ortpatch.ort.binary import PROJECT
from ortpatch.project import Project, binary_build, many
from ortpatch.recording import schema
from ortpatch.support import progress
from ortpatch.support.errors import InputError, OrtpatchError, refuse_flags, suggest
from ortpatch.workloads.sessions import SEARCH

Builds = dict[str, BuildSettings]
Workloads = dict[str, WorkloadSettings]
_OF_WORKLOADS = ("shape", "inputs", "optimization", "deterministic", "runs")
_FIXED = f"conformance fixes all of its settings but {SEARCH}"


def builds(matrix: MatrixSettings, names: Sequence[str], tags: Tags) -> Builds:
    """With their baselines, each before the builds that it serves: only the same run can vouch for one."""
    chosen: Builds = {}
    for name in names or (["default"] if "default" in matrix.groups else list(matrix.builds)):
        for member in _members(matrix, _own_group(matrix, name, tags) or name):
            chain = [member]
            while baseline := matrix.builds[chain[-1]].baseline:
                chain.append(baseline)
            chosen |= {build: matrix.builds[build] for build in reversed(chain)}
    return _tagged(chosen, tags)


def _tagged(chosen: Builds, tags: Tags) -> Builds:
    """Beside a release, --python passes over a file that is for no one Python."""
    given = tags.model_dump(exclude_unset=True)
    found = {name: build.model_copy(update=given) for name, build in chosen.items()}
    files = {name: b for name, b in found.items() if "python" in given and not b.is_for_its_python}
    for name, build in files.items():
        if len(files) == len(found) or (build.wheel and spelling.pythons_of(build.wheel.name)):
            refuse_flags(f"{name} is a file, and no wheel for Python {tags.python}", {"--python": True})
        found[name] = build.model_copy(update={"python": None})
    return found


def _own_group(matrix: MatrixSettings, name: str, tags: Tags) -> str | None:
    """On aarch64, a group NAME-aarch64 takes the place of the group NAME."""
    own = f"{name}-{tags.platform}"
    return own if {name, own} <= matrix.groups.keys() else None


def explain_groups(project: Project, names: Sequence[str], tags: Tags) -> None:
    """Says what a platform's own group leaves out, and which of those releases have no wheel for it."""
    matrix = project.matrix
    for name in names or ["default"]:
        if not (own := _own_group(matrix, name, tags)):
            continue
        left_out = [build for build in matrix.groups[name] if build not in matrix.groups[own]]
        said = f"On {tags.platform}, the group {own} takes the place of {name}."
        said += f" It leaves out {', '.join(left_out)}." * bool(left_out)
        releases = dict.fromkeys(filter(None, (matrix.builds[build].release for build in left_out)))
        if releases and not project.store.offline:
            with suppress(OrtpatchError):  # The builds that need the index will say why it fails.
                offered = [f"{version}." for version in project.index.versions(PROJECT, tags)]
                lacking = [one for one in releases if not any(v.startswith(f"{one}.") for v in offered)]
                said += f" There is no wheel of ORT {' or '.join(lacking)} for {tags}." * bool(lacking)
        progress.note(said)


def _members(matrix: MatrixSettings, name: str) -> list[str]:
    for spelt in (name, name.lstrip("vV")):
        if spelt in matrix.builds:
            return [spelt]
        if spelt in matrix.groups:
            return matrix.groups[spelt]
    raise InputError(
        f"The matrix has no group or build {name!r}.", suggest(name, [*matrix.groups, *matrix.builds])
    )


def targets(given: Sequence[str], tags: Tags) -> Builds:
    """Release numbers and files, each against the first."""
    if not given:
        raise InputError("There is no build to measure.", "Give a release number or a wheel.")
    chosen: Builds = {}
    for target in given:
        settings = binary_build(target, baseline=next(iter(chosen), None))
        if settings.wheel and not settings.wheel.exists():
            raise InputError(
                f"{target} is neither a release number nor a file.",
                "Write it like 1.28.0, or correct the path.",
            )
        name = settings.release or _short_name(Path(target))
        chosen[name if name not in chosen else f"{name} #{len(chosen) + 1}"] = settings
    return _tagged(chosen, tags)


def for_recording(recording: Path, tags: Tags) -> Builds:
    """The release that it was recorded with, as it is and with each speed repair."""
    release = schema.read(recording).models[0].ort_version
    if not re.fullmatch(r"\d+\.\d+\.\d+", release):
        raise InputError(
            f"{recording} was made with ORT {release}, which is no release.", "Name one, or a wheel."
        )
    chosen = {release: binary_build(release)}
    for level in get_args(Speed):
        chosen[f"{release}-{level}"] = binary_build(release, baseline=release, hotfix=level)
    return _tagged(chosen, tags)


def _short_name(path: Path) -> str:
    return path.name.split("-")[1] if path.suffix == ".whl" and "-" in path.name else path.resolve().name


def workloads(project: Project, arguments: Mapping[str, Any], on_gpu: bool) -> Workloads:
    """The caller's `arguments` override the fields of a workload, and add to its provider options."""
    fields = ("model", "recording", *_OF_WORKLOADS)
    given = {field: arguments[field] for field in fields if arguments.get(field) not in (None, (), [], "")}
    if patterns := arguments.get("patterns"):
        given["patterns"] = _split(patterns)
    options = {name: _split(values) for name, values in (arguments.get("options") or {}).items()}
    names = many(arguments.get("workloads") or ())
    if "model" in given:
        refuse_flags("--model says what to run", {"--recording": given.get("recording"), "--workload": names})
    if "recording" in given:
        refuse_flags("--recording says what to run", {"--workload": names})
    if "recording" in given:
        folder = Path(os.path.realpath(schema.file_of(Path(given["recording"])))).parent
        label = _label(folder.name, 55, "recording").rstrip(".+-")
        return {label: reader.from_options(WorkloadSettings, **given, options=options)}
    if "model" in given:
        return _models(given | {"options": options})
    listed = project.matrix_for("workloads").workloads
    known = {name: WorkloadSettings() for name in catalogue.BUILT_IN} | listed
    for name in names:
        if name not in known:
            raise InputError(f"There is no workload {name!r}.", suggest(name, known))
    usual = [name for name, workload in (listed or known).items() if not workload.optional and not names]
    usual = [name for name in usual if on_gpu or not catalogue.kind(name, known[name]).needs_outputs]
    if not names and not usual:
        raise InputError(
            "No workload of the matrix file runs by default on this device.", "Name one with --workload."
        )
    # All of a --shape acts on a workload that has no saved inputs.
    all_have_inputs = "inputs" in given or all(known[name].inputs for name in names or usual)
    kind = WorkloadWithShapeFlag if "shape" in given and all_have_inputs else WorkloadSettings
    chosen = {}
    for name in names or usual:
        own = known[name].model_dump(exclude_unset=True)
        axes = {**known[name].options, **options}
        chosen[name] = reader.from_options(kind, **(own | given | {"options": axes}))
        if known[name].model and known[name].builtin:
            progress.idle_key(f"`builtin` of {name}", "it has a `model`")
        if catalogue.kind(name, known[name]).is_fixed:
            for key in _beside_search(known[name].model_dump(exclude_defaults=True)):
                progress.idle_key(f"`{key}` of {name}", _FIXED)
    if all(catalogue.kind(*named).is_fixed for named in chosen.items()):
        for key in _beside_search({**arguments, "options": options}):
            refuse_flags(
                _FIXED, {{"patterns": "--pattern", "options": "--option"}.get(key, f"--{key}"): True}
            )
    return chosen


def _beside_search(given: Mapping[str, Any]) -> list[str]:
    """The settings that a fixed workload would not keep to. It runs once, with basic optimisation."""
    names = (*_OF_WORKLOADS, "patterns", "seed", "rounds", "cpu", "breakdown")
    kept = (("rounds", "1"), ("optimization", "basic"))
    idle = [name for name in names if given.get(name) and (name, str(given[name]).lower()) not in kept]
    return idle + ["options"] * bool(given.get("options", {}).keys() - {SEARCH})


def _models(given: dict[str, Any]) -> Workloads:
    kind = WorkloadWithShapeFlag if "shape" in given else WorkloadSettings
    models, specs = many(given["model"]), many(given.get("shape", ()))
    if len(models) > 1 and (len(specs) not in (0, 1, len(models)) or "inputs" in given):
        raise InputError(
            f"It is not clear which of the {len(models)} models each --shape or --inputs is for.",
            "Give one --shape for all, or one for each in their order. --inputs takes a single --model.",
        )
    chosen: Workloads = {}
    for place, model in enumerate(models):
        label, number = (stem := _label(Path(model).stem, 58, "model")), place
        while f"{label}.onnx" in chosen:
            label = f"{stem[:54]}-{(number := number + 1)}"
        own = {"model": model, "shape": specs[place] if len(specs) == len(models) else specs}
        chosen[f"{label}.onnx"] = reader.from_options(kind, **given | own)
    return chosen


def _label(text: str, length: int, otherwise: str) -> str:
    return re.sub(r"[^\w.+-]", "_", text[:length]).lstrip(".+-") or otherwise


def _split(values: object) -> list[str]:
    return [part for text in many(values) for part in text.split(",")]
