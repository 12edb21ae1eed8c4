"""`bench` and `matrix`: builds against workloads."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, Unpack

from pydantic import Field
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12.

from ortpatch.api.arguments import checked
from ortpatch.config import reader
from ortpatch.config.settings import Tags
from ortpatch.matrix import admission, build_kinds, export, limits, preflight, rounds, selection
from ortpatch.measure import devices
from ortpatch.project import Place, many, opened
from ortpatch.report import folders
from ortpatch.report.verdicts import Report, judge
from ortpatch.support.errors import InputError, OrtpatchError, refuse_flags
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
    """Measures releases, wheels or folders, each against the first, and writes a report.

    :param targets: Release numbers, wheels, C API archives or folders. With `recording` and no target, they
        are the recorded release and its two speed repairs.
    :param device: `gpu`, `null`, or `auto`, the default, which takes the GPU if there is one.
    :param workloads: Names of workloads, built in or of the matrix file. The default is the file's.
    :param model: Your own ONNX models, in place of `workloads`.
    :param recording: A folder that `ortpatch record` wrote, in place of `workloads`.
    :param shape: Dimensions and inputs, such as `t=100..400`: one for all models, or one for each.
    :param inputs: Saved inputs of a model, one .npz file for each run.
    :param patterns: `fixed`, `alternating`, `unique` or `recurring`. The default is the first three.
    :param options: CUDA provider options, each with one value or a list. Every combination is run.
    :param optimization: `none`, `basic`, `extended` or `all`. The default is `basic`, or `all` for a `model`.
    :param deterministic: Ask ORT for repeatable kernels, so that outputs compare more sharply.
    :param runs: Measured runs in each process. The default is 20, and 50 for `recurring`.
    :param rounds: Processes for each benchmark case. The default is 5, or 1 on the null device.
    :param cpu: Also time the first build on the CPU. This needs a GPU.
    :param breakdown: Time each phase of cuDNN's work, at some cost to the totals. This needs a GPU.
    :param python: The Python of a release's wheel, such as `3.12`. The default is this one.
    :param platform: Its platform, `x86_64` or `aarch64`. The default is this machine's.
    :param cuda: Its CUDA, 12 or 13.
    :param out: The folder for the report. The default is a new one under `results`.
    :param file: The matrix file. The default is `./matrix.yaml`, or else the one that ortpatch ships.
    :param offline: Use only the cache and local files.
    :param command: What the report shows under "To reproduce". The default is this call.
    :returns: The report, with its `results`, and the `folder` that holds its files. A failed verdict is not
        raised, so check its `exit_status`.
    :raises InputError: If an argument, or a file that one names, cannot be used.
    """
    return _run("bench", many(targets), given)


@checked
def run_matrix(*names: str | Sequence[str], **given: Unpack[Options]) -> Report:
    """Measures groups or builds of the matrix file, judges each build, and writes a report.

    :param names: Groups or builds, which run with their baselines. The default is the group `default`, or
        else every build.
    :param given: The keywords that `bench` documents. Each overrides the same key of the matrix file, but
        `options` adds to a workload's own.
    :returns: The report, with its `results`, and the `folder` that holds its files. A build that fails, or
        cannot be had, is not raised and does not stop the others, so check its `exit_status`.
    :raises InputError: If an argument or the matrix file cannot be used.
    """
    return _run("run_matrix", many(names), given)


def _run(function: Literal["bench", "run_matrix"], names: list[str], given: Options) -> Report:
    """The whole of `bench` and of `matrix`."""
    with opened(given.get("file"), given.get("offline", False)) as project:
        # Select the builds, the device and the workloads.
        tags = _tags(given)
        if function == "run_matrix":
            chosen = selection.builds(project.matrix, names, tags)
            selection.explain_groups(project.matrix, names, tags)
        elif given.get("recording") and not names:
            chosen = selection.for_recording(Path(given["recording"]), tags)
        else:
            chosen = selection.targets(names, tags)
        device = devices.choose(given.get("device", "auto").lower(), project.index)
        workloads = selection.workloads(project, given, on_gpu=device.computes)
        method = rounds.Method(
            device=device,
            rounds=given.get("rounds") or rounds.count_for(device),
            cpu=given.get("cpu", False),
            breakdown=given.get("breakdown", False),
            command=given.get("command") or _as_call(function, names, given),
        )

        # Check the input, before anything long starts.
        require_writable(Path(given.get("out") or "results"))
        if not device.computes:
            refuse_flags("only a GPU gives times", {"--cpu": method.cpu, "--breakdown": method.breakdown})
        limits.require_within(len(chosen), workloads, method.rounds)
        preflight.check_names(project, chosen, workloads)
        preflight.warn_of_untested_limits(chosen, workloads)
        cases = preflight.benchmark_cases(
            project,
            workloads,
            shape_flag=bool(given.get("shape")),
            suggest_with=build_kinds.without_compiling(project, chosen.values()),
        )

        # Get and admit each build.
        builds: dict[str, admission.Build] = {}
        for name in build_kinds.missing_first(project, chosen):
            record = admission.record_of(name, chosen[name])
            try:
                binary = build_kinds.open_build(project, chosen[name])
                builds[name] = admission.admit(project, device, record, binary)
            except OrtpatchError as error:
                # A bad file that the caller named is bad input. In a matrix it is only one failed build.
                if function == "bench" and isinstance(error, InputError):
                    raise
                builds[name] = admission.fail(record, error)

        # Measure, judge and write.
        results = rounds.measure(project, method, [builds[name] for name in chosen], cases)
        report = judge(results)
        return folders.write(Path(given.get("out") or f"results/{results.invocations[0].id}"), report)


def list_matrix(names: Sequence[str], file: Place | None, platform: str | None) -> Listing:
    with opened(file, offline=True) as project:
        chosen = selection.builds(project.matrix, names, reader.from_options(Tags, platform=platform))
    rows = [
        Listed(build=name, compiles=settings.compiled, baseline=settings.baseline, expect=settings.expect)
        for name, settings in chosen.items()
    ]
    return Listing(include=rows)


def export_matrix(names: Sequence[str], folder: Path, **given: Unpack[Options]) -> Export:
    with opened(given.get("file"), given.get("offline", False)) as project:
        tags = _tags(given)
        chosen = selection.builds(project.matrix, names, tags)
        selection.explain_groups(project.matrix, names, tags)
        require_writable(folder, "--export")
        workloads = selection.workloads(project, given, on_gpu=True)
        limits.require_within(len(chosen), workloads, rounds=1)
        export.warn_of_faults(project, chosen, workloads, shape_flag=bool(given.get("shape")))
        return Export(file=export.export(project, chosen, workloads, folder))


def _tags(given: Options) -> Tags:
    return reader.from_options(Tags, **{name: given.get(name) for name in Tags.model_fields})


def _as_call(function: str, names: list[str], given: Options) -> str:
    arguments = [repr(name) for name in names]
    arguments += [f"{keyword}={value!r}" for keyword, value in given.items()]
    return f"ortpatch.{function}({', '.join(arguments)})"
