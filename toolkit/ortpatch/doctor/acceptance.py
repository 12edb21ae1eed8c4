"""`doctor --accept`: compares a repaired install with stock, which is the same ORT unrepaired."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from ortpatch.checks.inspection import Inspection, inspect_install
from ortpatch.checks.readiness import on_this_gpu
from ortpatch.config.settings import WorkloadSettings
from ortpatch.doctor.acceptance_checks import CHECKS, Subject
from ortpatch.doctor.advice import advise
from ortpatch.doctor.gain import DEFAULT_SEARCH, TIMED_SHAPES
from ortpatch.formats.results import Results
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
            checks = [check(subject) for check in CHECKS]

        invocation = results.invocations[0].model_copy(update={"checks": checks})
        report = judge(results.model_copy(update={"invocations": [invocation]}))
        return folders.write(out or Path("results", invocation.id), report)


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
    """Runs stock and the repair on the user's workloads, the conformance cases and the precision cases."""
    project = subject.project
    method = rounds.Method(subject.device, rounds.count_for(subject.device, MIN_ROUNDS), command=command)
    binaries = {STOCK: subject.stock, REPAIRED: subject.repaired}
    workloads = {**users, "conformance": WorkloadSettings(options=DEFAULT_SEARCH)}
    limits.require_within(len(binaries), workloads, method.rounds)
    cases = preflight.benchmark_cases(project, workloads, shape_flag=True, suggest_with=binaries.values())
    cases.append(precision.case(project.store))
    builds = admission.admit_opened(project, subject.device, binaries, baseline=STOCK)
    return rounds.measure(project, method, builds, cases)
