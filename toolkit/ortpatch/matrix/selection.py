"""Which builds and workloads a command means."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from ortpatch import catalogue
from ortpatch.config import reader, spelling
from ortpatch.config.settings import BuildSettings, MatrixSettings, Tags, WorkloadSettings
from ortpatch.formats.levels import Speed
from ortpatch.project import Project, binary_build, many
from ortpatch.recording import schema
from ortpatch.support import progress
from ortpatch.support.errors import InputError, refuse_flags, suggest
from ortpatch.workloads.sessions import SEARCH

Builds = dict[str, BuildSettings]
Workloads = dict[str, WorkloadSettings]
# The flags that have the name of a workload's key, and override it.
_WORKLOAD_FLAGS = ("shape", "inputs", "optimization", "deterministic", "runs")
_FIXED = f"conformance fixes all of its settings but {SEARCH}"


def builds(matrix: MatrixSettings, names: Sequence[str], tags: Tags) -> Builds:
    """The named builds and groups, each after its baseline: builds are compared only within one run."""
    if not names:
        names = ["default"] if "default" in matrix.groups else list(matrix.builds)
    chosen: Builds = {}
    for name in names:
        for member in _members(matrix, _platform_group(matrix, name, tags) or name):
            chain = [member]
            while baseline := matrix.builds[chain[-1]].baseline:
                chain.append(baseline)
            chosen |= {build: matrix.builds[build] for build in reversed(chain)}
    return _tagged(chosen, tags)


def _tagged(chosen: Builds, tags: Tags) -> Builds:
    """Applies --python, --platform and --cuda to each build.

    --python cannot change a local file. It is refused if it acts on no build, or if a wheel's name says that
    it is for another Python. A file that names no Python, such as a C API archive, is exempt from it.
    """
    for name, build in chosen.items():
        if build.cuda not in (None, tags.cuda):
            refuse_flags(f"the matrix file says that {name} is for CUDA {build.cuda}", {"--cuda": tags.cuda})
    flags = tags.model_dump(exclude_unset=True)
    tagged = {name: build.model_copy(update=flags) for name, build in chosen.items()}
    if "python" not in flags:
        return tagged
    files = {name: build for name, build in tagged.items() if not build.is_for_its_python}
    for name, build in files.items():
        if len(files) == len(tagged) or (build.wheel and spelling.pythons_of(build.wheel.name)):
            refuse_flags(f"{name} is a file, and no wheel for Python {tags.python}", {"--python": True})
        tagged[name] = build.model_copy(update={"python": None})
    return tagged


def _platform_group(matrix: MatrixSettings, name: str, tags: Tags) -> str | None:
    """On aarch64, a group NAME-aarch64 takes the place of the group NAME."""
    group = f"{name}-{tags.platform}"
    return group if name in matrix.groups and group in matrix.groups else None


def explain_groups(matrix: MatrixSettings, names: Sequence[str], tags: Tags) -> None:
    """Tells the user where a platform's group runs in place of the one that they named."""
    for name in names or ["default"]:
        group = _platform_group(matrix, name, tags)
        if not group:
            continue
        note = f"On {tags.platform}, the group {group} takes the place of {name}."
        left_out = [build for build in matrix.groups[name] if build not in matrix.groups[group]]
        if left_out:
            note += f" It leaves out {', '.join(left_out)}."
        progress.note(note)


def _members(matrix: MatrixSettings, name: str) -> list[str]:
    for spelt in (name, name.lstrip("vV")):
        if spelt in matrix.builds and matrix.groups.get(spelt, [spelt]) != [spelt]:
            raise InputError(f"{spelt!r} is both a build and a group in the matrix.", "Rename one of them.")
        if spelt in matrix.builds:
            return [spelt]
        if spelt in matrix.groups:
            return matrix.groups[spelt]
    raise InputError(
        f"The matrix has no group or build {name!r}.", suggest(name, [*matrix.groups, *matrix.builds])
    )


def targets(releases_or_files: Sequence[str], tags: Tags) -> Builds:
    """The first is the baseline of the others."""
    if not releases_or_files:
        raise InputError("There is no build to measure.", "Give a release number or a wheel.")
    chosen: Builds = {}
    for target in releases_or_files:
        settings = binary_build(target, baseline=next(iter(chosen), None))
        if settings.wheel and not settings.wheel.exists():
            raise InputError(
                f"{target} is neither a release number nor a file.",
                "Write it like 1.28.0, or correct the path.",
            )
        name = settings.release or _short_name(Path(target))
        if name in chosen:
            name = f"{name} #{len(chosen) + 1}"
        chosen[name] = settings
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
    """A wheel's version, or another file's name."""
    if path.suffix == ".whl" and "-" in path.name:
        return path.name.split("-")[1]
    return path.resolve().name


def workloads(project: Project, arguments: Mapping[str, Any], on_gpu: bool) -> Workloads:
    """The caller's `arguments` override the keys of a workload, and add to its provider options."""
    overrides = {}
    for key in ("model", "recording", *_WORKLOAD_FLAGS):
        if arguments.get(key) not in (None, (), [], ""):
            overrides[key] = arguments[key]
    if arguments.get("patterns"):
        overrides["patterns"] = _split(arguments["patterns"])
    options = {name: _split(values) for name, values in (arguments.get("options") or {}).items()}
    names = many(arguments.get("workloads") or ())
    if "model" in overrides:
        others = {"--recording": overrides.get("recording"), "--workload": names}
        refuse_flags("--model says what to run", others)
        return _of_models(overrides | {"options": options})
    if "recording" in overrides:
        refuse_flags("--recording says what to run", {"--workload": names})
        return _of_recording(overrides | {"options": options})

    chosen = {}
    for name, in_file in _by_name(project, names, on_gpu).items():
        keys = in_file.model_dump(exclude_unset=True) | overrides | {"options": in_file.options | options}
        chosen[name] = reader.from_options(WorkloadSettings, **keys)
        _warn_of_idle_keys(name, in_file)
    if all(catalogue.kind(name, settings).is_fixed for name, settings in chosen.items()):
        singular = {"patterns": "pattern", "options": "option"}
        idle = _ignored_when_fixed({**arguments, "options": options})
        refuse_flags(_FIXED, {f"--{singular.get(key, key)}": True for key in idle})
    return chosen


def _by_name(project: Project, names: Sequence[str], on_gpu: bool) -> Workloads:
    """Workloads that are built in or in the matrix file. With no names, those that run by default."""
    in_file = project.matrix_for("workloads").workloads
    known = {name: WorkloadSettings() for name in catalogue.BUILT_IN} | in_file
    for name in names:
        if name not in known:
            raise InputError(f"There is no workload {name!r}.", suggest(name, known))
    if names:
        return {name: known[name] for name in names}
    by_default = {}
    for name, settings in (in_file or known).items():
        if not settings.optional and (on_gpu or not catalogue.kind(name, settings).needs_outputs):
            by_default[name] = settings
    if not by_default:
        raise InputError(
            "No workload of the matrix file runs by default on this device.", "Name one with --workload."
        )
    return by_default


def _warn_of_idle_keys(name: str, settings: WorkloadSettings) -> None:
    if settings.model and settings.builtin:
        progress.idle_key(f"`builtin` of {name}", "it has a `model`")
    if catalogue.kind(name, settings).is_fixed:
        for key in _ignored_when_fixed(settings.model_dump(exclude_defaults=True)):
            progress.idle_key(f"`{key}` of {name}", _FIXED)


def _ignored_when_fixed(settings: Mapping[str, Any]) -> list[str]:
    """The settings that a fixed workload would ignore. Of the provider options, it takes only the search."""
    as_it_runs = {"rounds": "1", "optimization": "basic"}
    ignored = []
    for key in (*_WORKLOAD_FLAGS, "patterns", "seed", "rounds", "cpu", "breakdown"):
        if settings.get(key) and str(settings[key]).lower() != as_it_runs.get(key):
            ignored.append(key)
    if settings.get("options", {}).keys() - {SEARCH}:
        ignored.append("options")
    return ignored


def _of_recording(keys: dict[str, Any]) -> Workloads:
    folder = Path(os.path.realpath(schema.file_of(Path(keys["recording"])))).parent
    label = _label(folder.name, 55, "recording").rstrip(".+-")
    return {label: reader.from_options(WorkloadSettings, **keys)}


def _of_models(keys: dict[str, Any]) -> Workloads:
    models = many(keys["model"])
    shapes = many(keys.get("shape", ()))
    if len(models) > 1 and (len(shapes) not in (0, 1, len(models)) or "inputs" in keys):
        raise InputError(
            f"It is not clear which of the {len(models)} models each --shape or --inputs is for.",
            "Give one --shape for all, or one for each in their order. --inputs takes a single --model.",
        )
    chosen: Workloads = {}
    for place, model in enumerate(models):
        stem = _label(Path(model).stem, 58, "model")
        label = stem
        number = place
        while f"{label}.onnx" in chosen:
            number += 1
            label = f"{stem[:54]}-{number}"
        shape = shapes[place] if len(shapes) == len(models) else shapes
        its_keys = keys | {"model": model, "shape": shape}
        chosen[f"{label}.onnx"] = reader.from_options(WorkloadSettings, **its_keys)
    return chosen


def _label(text: str, length: int, otherwise: str) -> str:
    """A workload's name. An export writes it to a matrix file, which allows 64 plain characters."""
    return re.sub(r"[^\w.+-]", "_", text[:length]).lstrip(".+-") or otherwise


def _split(values: object) -> list[str]:
    return [part for text in many(values) for part in text.split(",")]
