"""What `doctor` measures: an installed ORT beside itself with, or without, a repair."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from ortpatch import catalogue
from ortpatch.checks.inspection import Inspection, inspect_install
from ortpatch.checks.readiness import on_this_gpu, unproved
from ortpatch.config.settings import BuildSettings, WorkloadSettings
from ortpatch.doctor.advice import advise
from ortpatch.formats.results import Check, Results
from ortpatch.host import machine
from ortpatch.hotfixes import installing, repairing
from ortpatch.hotfixes.in_place import InPlace
from ortpatch.matrix import rounds, selection
from ortpatch.matrix.selection import Workloads
from ortpatch.measure import behaviour, stressing
from ortpatch.measure.devices import Device, NullDevice
from ortpatch.measure.failures import RunFailedError
from ortpatch.ort import environments, installed
from ortpatch.ort.binary import Binary, open_folder
from ortpatch.ort.installed import Install
from ortpatch.project import Project, opened
from ortpatch.report import folders
from ortpatch.report.acceptance import REPAIRED, STOCK
from ortpatch.report.statistics import MIN_ROUNDS, median_ms
from ortpatch.report.verdicts import Report, judge
from ortpatch.support import progress
from ortpatch.support.errors import CheckFailedError, OrtpatchError
from ortpatch.support.paths import require_writable
from ortpatch.support.records import Record
from ortpatch.workloads import precision
from ortpatch.workloads.feeds import OneShapeError, UnsizedError
from ortpatch.workloads.sessions import SEARCH

_TIMED_SHAPES = 5  # Unrepaired, each can take two seconds.
_DEFAULT_SEARCH = {SEARCH: ["EXHAUSTIVE"]}


class Gain(Record):
    """The built-in vocoder's median time for a new shape, in one process each, with ORT's default search."""

    installed_ms: float
    fastest_ms: float


def gain(project: Project, install: Install, gpu: Device) -> Gain:
    copy = installing.proven_copy(project, install, "fastest").output
    assert copy
    builds = {"installed": install.binary, "fastest": open_folder(copy, install.environment)}
    workload = WorkloadSettings(patterns=["unique"], runs=_TIMED_SHAPES, options=_DEFAULT_SEARCH)
    results = rounds.run(project, _request(builds, None, {"vocoder": workload}, gpu, 1)).results
    for failed in (result for result in results if result.status != "ok"):
        raise OrtpatchError(failed.message)
    return Gain(installed_ms=median_ms(results[0]), fastest_ms=median_ms(results[1]))


def accept(
    env: Path | None, out: Path | None, command: str, file: Path | None, offline: bool, **own: Any
) -> Report:
    """`own` names the user's model or recording."""
    with opened(file, offline) as project:
        require_writable(out or Path("results"))
        install = installed.in_environment(env or environments.activated(), as_run=True)
        workloads = own_workloads(project, own)
        behaviour.prepare(project.index, install.binary)
        found = inspect_install(project, install)
        if why := obstacle(found):
            raise CheckFailedError(f"Rejected. {why}", command=advise(install, found).next)
        ready, gpu = on_this_gpu(project.index, install)
        if ready.ok is False:
            raise CheckFailedError(f"Rejected. {ready.detail}", command=ready.command)
        runs = ready if machine.gpu() else unproved("No NVIDIA GPU was found.")
        first, device = [of_repair(install, found), runs], gpu or NullDevice(project.index)
        results = _compare(project, install, device, workloads, command, first)
        return folders.write(out or Path("results", results.invocations[0].id), judge(results))


def _compare(
    project: Project, install: Install, device: Device, own: Workloads, command: str, first: list[Check]
) -> Results:
    """`own` are the user's workloads, and `first` is what has been checked already."""
    ort = install.binary
    is_kept = InPlace(install).can_undo()
    with (
        installing.scratch_copy(project, install, as_it_was=True)
        if is_kept
        else nullcontext(ort.turned_off) as stock
    ):
        workloads = {**own, "conformance": WorkloadSettings(options=_DEFAULT_SEARCH)}
        request = _request({STOCK: stock, REPAIRED: ort}, STOCK, workloads, device, MIN_ROUNDS)
        results = rounds.run(
            project, replace(request, command=command, cases=[precision.case(project.store)])
        )
        checks = [*first, _baseline(ort, is_kept), _same_work(project, stock, ort), _threads(device, ort)]
    (run,) = results.invocations
    return results.model_copy(update={"invocations": [run.model_copy(update={"checks": checks})]})


def own_workloads(project: Project, given: Mapping[str, Any]) -> Workloads:
    """The user's recording, or their models on new shapes where they have any."""
    if not given["model"]:
        return selection.workloads(project, given, True) if given["recording"] else {}
    found = selection.workloads(project, {**given, "patterns": "unique", "runs": _TIMED_SHAPES}, True)
    for name, settings in found.items():
        try:
            catalogue.cases(project.store, name, settings)
        except OneShapeError:
            found[name] = settings.model_copy(update={"patterns": ["fixed"]})
        except UnsizedError:  # The run will say so, and suggest a --shape.
            pass
    return found


def _request(
    builds: dict[str, Binary], baseline: str | None, workloads: Workloads, device: Device, timed_rounds: int
) -> rounds.Request:
    settings = {
        name: BuildSettings(wheel=binary.source, baseline=None if name == baseline else baseline)
        for name, binary in builds.items()
    }
    return rounds.Request(
        settings, workloads, device, rounds=timed_rounds if device.computes else 1, opened=builds
    )


def obstacle(found: Inspection) -> str | None:
    """Why a comparison would mean nothing. A repair's version is no reason, as the comparison will tell."""
    if found.discrepancies or found.queries is None:
        return " ".join([*found.discrepancies, *found.notes])
    if not found.hotfix:
        return f"{found.target} has no repair."
    return found.lowered and f"{found.lowered}."


def of_repair(install: Install, found: Inspection) -> Check:
    said = [f"{found.target} has the level {found.hotfix}."]
    said += ["Another version of ortpatch made it."] * found.outdated
    said += [f"Above all, {found.fault}."] * bool(found.fault)
    said += [f"{other.in_words()}, which this does not cover." for other in install.others]
    return Check(name="The repair", status="unproved" if found.fault else "pass", detail=" ".join(said))


def _baseline(ort: Binary, is_kept: bool) -> Check:
    name = "The baseline"
    if is_kept:
        return Check(name=name, status="pass", detail="It is the original provider, which --install kept.")
    if ort.speed:
        return Check(
            name=name,
            status="pass",
            detail="No original was kept, so it is this ORT with the speed repair off.",
        )
    return Check(
        name=name, status="unproved", detail="No original was kept, and this level cannot be turned off."
    )


def _same_work(project: Project, stock: Binary, ort: Binary) -> Check:
    name = "The work asked of cuDNN"
    try:
        with progress.step("Comparing the calls to cuDNN on the null device"):
            differing = repairing.other_work(project, stock, ort)
    except OrtpatchError as error:
        return Check(name=name, status="unproved", detail=error.cause)
    if differing:
        return Check(name=name, status="fail", detail=f"On the null device it asks {differing}.")
    return Check(
        name=name, status="pass", detail="On the null device it is what its level promises, call for call."
    )


def _threads(device: Device, ort: Binary) -> Check:
    name = "Many threads"
    try:
        found = stressing.stress(device, ort, ["threads"])
    except RunFailedError as error:
        return Check(name=name, status="fail", detail=error.cause)
    except OrtpatchError as error:
        return Check(name=name, status="unproved", detail=error.cause)
    runs, wrong = sum(one.runs for one in found), sum(one.wrong or 0 for one in found)
    if not device.computes:
        return Check(
            name=name, status="unproved", detail=f"{runs:,} runs did not crash, but gave no outputs."
        )
    return Check(
        name=name, status="fail" if wrong else "pass", detail=f"{wrong:,} of {runs:,} runs were wrong."
    )
