"""`bench` and `matrix`: builds against workloads."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Unpack

from pydantic import Field
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12.

from ortpatch.api.arguments import checked
from ortpatch.config import reader
from ortpatch.config.settings import Tags
from ortpatch.matrix import export, limits, rounds, selection
from ortpatch.measure import devices
from ortpatch.project import Place, Project, many, opened
from ortpatch.report import folders
from ortpatch.report.verdicts import Report, judge
from ortpatch.support.paths import require_writable
from ortpatch.support.records import Record


class Options(TypedDict, total=False):
    device: str
    workloads: str | Sequence[str]
    model: Place | Sequence[Place]
    recording: Place
    shape: str | Sequence[str]
    inputs: Place | Sequence[Place]
    patterns: str | Sequence[str]
    options: Mapping[str, object]
    optimization: str
    deterministic: bool
    runs: int
    rounds: Annotated[int, Field(ge=1, le=1000)]
    cpu: bool
    breakdown: bool
    python: str
    platform: str
    cuda: int | str
    out: Place
    file: Place
    offline: bool
    command: str  # What the report shows under "To reproduce".


class Listed(Record):
    """One job of a GitHub Actions matrix."""

    build: str
    compiles: bool
    baseline: str | None
    expect: str | None


class Listing(Record):
    include: list[Listed]


class Export(Record):
    file: Path


@checked
def bench(*targets: Place | Sequence[Place], **given: Unpack[Options]) -> Report:
    """Measures releases, wheels or folders, each against the first."""
    with opened(given.get("file"), given.get("offline", False)) as project:
        if (recording := given.get("recording")) and not many(targets):
            builds = selection.for_recording(Path(recording), _tags(given))
        else:
            builds = selection.targets(many(targets), _tags(given))
        return _run(project, builds, "bench", many(targets), given)


@checked
def run_matrix(*names: str | Sequence[str], **given: Unpack[Options]) -> Report:
    """Measures groups or builds of the matrix file, and judges each build."""
    with opened(given.get("file"), given.get("offline", False)) as project:
        builds = _selected(project, many(names), given)
        return _run(project, builds, "run_matrix", many(names), given)


def list_matrix(names: Sequence[str], file: Place | None, platform: str | None) -> Listing:
    with opened(file, True) as project:
        builds = selection.builds(project.matrix, names, reader.from_options(Tags, platform=platform)).items()
    rows = [Listed(build=n, compiles=b.compiled, baseline=b.baseline, expect=b.expect) for n, b in builds]
    return Listing(include=rows)


def export_matrix(names: Sequence[str], folder: Path, **given: Unpack[Options]) -> Export:
    with opened(given.get("file"), given.get("offline", False)) as project:
        builds = _selected(project, names, given)
        require_writable(folder, "--export")
        workloads = selection.workloads(project, given, True)
        limits.require_within(len(builds), workloads, 1)
        export.warn_of_faults(project, builds, workloads)
        return Export(file=export.export(project, builds, workloads, folder))


def _selected(project: Project, names: Sequence[str], given: Options) -> selection.Builds:
    tags = _tags(given)
    builds = selection.builds(project.matrix, names, tags)
    selection.explain_groups(project, names, tags)
    return builds


def _tags(given: Options) -> Tags:
    return reader.from_options(Tags, **{name: given.get(name) for name in Tags.model_fields})


def _run(
    project: Project, builds: selection.Builds, function: str, names: list[str], given: Options
) -> Report:
    words = [*map(repr, names), *(f"{name}={value!r}" for name, value in given.items())]
    device = devices.choose(given.get("device", "auto").lower(), project.index)
    request = rounds.Request(
        builds=builds,
        workloads=selection.workloads(project, given, device.computes),
        device=device,
        command=given.get("command") or f"ortpatch.{function}({', '.join(words)})",
        rounds=given.get("rounds"),
        cpu=given.get("cpu", False),
        breakdown=given.get("breakdown", False),
        refuse_bad_binaries=function == "bench",
    )
    require_writable(Path(given.get("out") or "results"))
    results = rounds.run(project, request)
    return folders.write(Path(given.get("out") or f"results/{results.invocations[0].id}"), judge(results))
