"""`doctor --accept`: compares a repaired install with stock, which is the same ORT unrepaired."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ortpatch import catalogue
from ortpatch.checks.inspection import Inspection, inspect_install
from ortpatch.checks.readiness import on_this_gpu
from ortpatch.config.settings import WorkloadSettings
from ortpatch.doctor import convolutions
from ortpatch.doctor.acceptance_checks import CHECKS, Subject
from ortpatch.doctor.advice import advise
from ortpatch.doctor.gain import DEFAULT_SEARCH, TIMED_SHAPES
from ortpatch.formats.results import Check, Results
from ortpatch.hotfixes import installing
from ortpatch.hotfixes.in_place import InPlace
from ortpatch.matrix import admission, limits, preflight, rounds, selection
from ortpatch.matrix.selection import Workloads
from ortpatch.matrix.targets import Target
from ortpatch.measure import behaviour
from ortpatch.measure.devices import NullDevice
from ortpatch.ort import environments, installed
from ortpatch.ort.binary import Binary
from ortpatch.ort.installed import Install
from ortpatch.project import Project, opened
from ortpatch.report import folders
from ortpatch.report.acceptance import REPAIRED, STOCK
from ortpatch.report.statistics import MIN_ROUNDS
from ortpatch.report.verdicts import Report, judge
from ortpatch.support import process, progress
from ortpatch.support.errors import CheckFailedError, InputError
from ortpatch.support.paths import require_writable
from ortpatch.workloads import precision
from ortpatch.workloads.feeds import OneShapeError, UnsizedError


def accept(
    target: Target, out: Path | None, command: str, file: Path | None, offline: bool, **flags: Any
) -> Report:
    """`flags` are `model`, `inputs`, `shape` and `recording`, which give the user's workloads."""
    target.refuse_idle_flags()
    with opened(file, offline) as project:
        require_writable(out or Path("results"))
        install = _install(project, target)
        workloads = user_workloads(project, flags)

        behaviour.prepare(project.index, install.binary)
        inspection = inspect_install(project, install)
        obstacle = _obstacle(inspection)
        if obstacle:
            raise CheckFailedError(f"Rejected. {obstacle}", command=advise(install, inspection).next)
        readiness, gpu = on_this_gpu(project.index, install)
        if readiness.ok is False:
            raise CheckFailedError(f"Rejected. {readiness.detail}", command=readiness.command)

        device = gpu or NullDevice(project.index)
        has_original = InPlace(install).can_undo()
        with _stock(project, install, has_original) as stock:
            subject = Subject(project, device, install, inspection, readiness, stock, has_original)
            results = _measure(subject, workloads, command)
        return folders.write(out or Path("results", results.invocations[0].id), judge(results))


def _install(project: Project, target: Target) -> Install:
    if not target.place:
        place = Path(target.env) if target.env else environments.activated()
        return installed.in_environment(place, as_run=True)
    subject = target.open(project)
    if not isinstance(subject, Install):
        raise InputError(
            f"{target.place} is source code, which cannot be run.", "Give the wheel that was built from it."
        )
    return subject


def user_workloads(project: Project, flags: Mapping[str, Any]) -> Workloads:
    """The user's recording, or their models: on new shapes, or on a repeated one if there is only one."""
    if not flags["model"]:
        return selection.workloads(project, flags, on_gpu=True) if flags["recording"] else {}
    on_new_shapes = {**flags, "patterns": "unique", "runs": TIMED_SHAPES}
    workloads = selection.workloads(project, on_new_shapes, on_gpu=True)
    for name, settings in workloads.items():
        try:
            preflight.benchmark_cases(project, {name: settings}, shape_flag=True)
        except OneShapeError:
            workloads[name] = settings.model_copy(update={"patterns": ["fixed"]})
        except UnsizedError:  # `_measure` raises it again, and has a binary with which to suggest a --shape.
            pass
    return workloads


def _obstacle(inspection: Inspection) -> str | None:
    """Why a comparison would mean nothing. An outdated repair is no obstacle: the comparison will test it."""
    if inspection.discrepancies or inspection.queries is None:
        return " ".join([*inspection.discrepancies, *inspection.notes])
    if not inspection.hotfix:
        return f"{inspection.target} has no repair."
    if inspection.lowered:
        return f"{inspection.lowered}."
    return None


def _stock(project: Project, install: Install, has_original: bool) -> AbstractContextManager[Binary]:
    """A copy with the original provider, if --install kept that. Else this ORT with its speed repair off."""
    if has_original:
        return installing.scratch_copy(project, install, as_it_was=True)
    return nullcontext(install.binary.turned_off)


def _measure(subject: Subject, users: Workloads, command: str) -> Results:
    """Runs every check, and then times stock and the repair on the user's workloads."""
    project = subject.project
    method = rounds.Method(subject.device, rounds.count_for(subject.device, MIN_ROUNDS), command=command)
    binaries = {STOCK: subject.stock, REPAIRED: subject.repaired}
    limits.require_within(len(binaries), users, method.rounds)
    users_cases = {
        name: preflight.benchmark_cases(
            project, {name: settings}, shape_flag=True, suggest_with=binaries.values()
        )
        for name, settings in users.items()
    }
    known_cases = catalogue.cases(project.store, "conformance", WorkloadSettings(options=DEFAULT_SEARCH))
    known_cases.append(precision.case(project.store))
    builds = admission.admit_opened(project, subject.device, binaries, baseline=STOCK)
    checks: list[Callable[[Subject], Check]] = list(CHECKS)
    for name, settings in users.items():
        cases = [case for case in users_cases[name] if case.convolutions]
        checks += [partial(convolutions.check, name, settings, case) for case in cases]

    # None of these is timed, so they may share the GPU.
    with process.pool(1) as pool:
        checked = pool.map(partial(_in_background, subject), checks)
        known = rounds.measure(project, method, builds, known_cases)
        with progress.step("Finishing the other checks"):
            invocation = known.invocations[0].model_copy(update={"checks": list(checked)})
    results = known.results
    if users:
        # Stock is so slow that a control would add a minute.
        cases = [case for of_workload in users_cases.values() for case in of_workload]
        timed = rounds.measure(project, replace(method, control=False), builds, cases)
        results = [*(result.model_copy(update={"run": invocation.id}) for result in timed.results), *results]
    return Results(results=results, invocations=[invocation])


def _in_background(subject: Subject, check: Callable[[Subject], Check]) -> Check:
    with progress.listening(progress.WithoutSteps(progress.listener.get())):
        return check(subject)
