"""Which builds and workloads a command means."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ortpatch.builds.project import binary_build
from ortpatch.config import reader
from ortpatch.config.settings import BuildSettings, MatrixSettings, WorkloadSettings
from ortpatch.errors import InputError, suggest
from ortpatch.records import Record
from ortpatch.results import CONFORMANCE

Builds = dict[str, BuildSettings]
Workloads = dict[str, WorkloadSettings]


class Listed(Record):
    """One job of a GitHub Actions matrix."""

    build: str
    compiles: bool
    baseline: str | None
    expect: str | None


def builds(matrix: MatrixSettings, names: Sequence[str], python: str | None = None) -> Builds:
    """With their baselines, each before the builds that it serves: only the same run can vouch for one."""
    chosen: Builds = {}
    for name in names or (["default"] if "default" in matrix.groups else list(matrix.builds)):
        for member in _members(matrix, name):
            chain = [member]
            while baseline := matrix.builds[chain[-1]].baseline:
                chain.append(baseline)
            chosen |= {build: matrix.builds[build] for build in reversed(chain)}
    return {
        name: build.model_copy(update={"python": python or build.python}) for name, build in chosen.items()
    }


def _members(matrix: MatrixSettings, name: str) -> list[str]:
    for spelt in (name, name.lstrip("vV")):
        if spelt in matrix.builds:
            return [spelt]
        if spelt in matrix.groups:
            return matrix.groups[spelt]
    raise InputError(
        f"The matrix has no group or build {name!r}.", suggest(name, [*matrix.groups, *matrix.builds])
    )


def listing(chosen: Builds) -> list[Listed]:
    return [
        Listed(build=name, compiles=b.compiled, baseline=b.baseline, expect=b.expect)
        for name, b in chosen.items()
    ]


def targets(given: Sequence[str], python: str | None) -> Builds:
    """Release numbers and files, each against the first."""
    chosen: Builds = {}
    for target in given:
        settings = binary_build(target, python=python, baseline=next(iter(chosen), None))
        if settings.wheel and not settings.wheel.exists():
            raise InputError(
                f"{target} is neither a release number nor a file.",
                "Write it like 1.28.0, or correct the path.",
            )
        name = settings.release or _short_name(Path(target))
        chosen[name if name not in chosen else f"{name} #{len(chosen) + 1}"] = settings
    return chosen


def _short_name(path: Path) -> str:
    return path.name.split("-")[1] if path.suffix == ".whl" and "-" in path.name else path.resolve().name


def workloads(
    matrix: MatrixSettings,
    names: Sequence[str],
    overrides: Mapping[str, object],
    options: Mapping[str, list[str]],
    on_gpu: bool,
) -> Workloads:
    """`overrides` are fields of a workload, and `options` provider options, from the command line."""
    from ortpatch.workloads.catalogue import NAMES  # Late, as it brings numpy and onnx.

    given = {field: value for field, value in overrides.items() if value not in (None, (), {}, "")}
    known = {name: WorkloadSettings() for name in NAMES} | matrix.workloads
    if model := given.get("model"):
        if names:
            raise InputError("--model and --workload were both given.", "Give one of them.")
        label = re.sub(r"[^\w.+-]", "_", Path(str(model)).stem[:58]).lstrip(".+-") or "model"
        return {f"{label}.onnx": reader.from_options(WorkloadSettings, **given, options=options)}
    for name in names:
        if name not in known:
            raise InputError(f"There is no workload {name!r}.", suggest(name, known))
    usual = [
        name
        for name, w in (matrix.workloads or known).items()
        if not w.optional and (on_gpu or name != CONFORMANCE)
    ]
    if not names and not usual:
        raise InputError(
            "No workload of the matrix file runs by default on this device.", "Name one with --workload."
        )
    chosen = {}
    for name in names or usual:
        fields = known[name].model_dump(exclude_unset=True)
        axes = {**known[name].options, **options}
        chosen[name] = reader.from_options(WorkloadSettings, **(fields | given | {"options": axes}))
    return chosen
