"""The checks of `doctor --accept`. To add one, write a function of a `Subject`, and list it in `CHECKS`.

Each benchmark case that was measured adds one more line to the verdict. `report/acceptance.py` works those
out from the stored results."""

from collections.abc import Callable
from dataclasses import dataclass

from ortpatch.checks.inspection import Inspection
from ortpatch.checks.readiness import unproved
from ortpatch.formats.results import Check
from ortpatch.host import machine
from ortpatch.hotfixes import repairing
from ortpatch.measure import stressing
from ortpatch.measure.devices import Device
from ortpatch.measure.failures import RunFailedError
from ortpatch.ort.binary import Binary
from ortpatch.ort.installed import Install
from ortpatch.project import Project
from ortpatch.support.errors import OrtpatchError


@dataclass(frozen=True)
class Subject:
    """The repaired install that is being judged, and what is known of it."""

    project: Project
    device: Device  # The GPU on the install's own libraries if it runs there, or else the null device.
    install: Install
    inspection: Inspection
    readiness: Check  # Whether its libraries load, and run on the GPU if there is one.
    stock: Binary  # The same ORT, unrepaired.
    has_original: bool  # If not, `stock` is the repaired binary with its speed repair off.

    @property
    def repaired(self) -> Binary:
        return self.install.binary


def _repair(subject: Subject) -> Check:
    inspection = subject.inspection
    sentences = [f"{inspection.target} has the level {inspection.hotfix}."]
    if inspection.outdated:
        sentences.append("Another version of ortpatch made it.")
    if inspection.fault:
        sentences.append(f"Above all, {inspection.fault}.")
    for other in subject.install.others:
        sentences.append(f"{other.in_words()}, which this does not cover.")
    status = "unproved" if inspection.fault else "pass"
    return Check(name="The repair", status=status, detail=" ".join(sentences))


def _run_on_the_gpu(subject: Subject) -> Check:
    return subject.readiness if machine.gpu() else unproved("No NVIDIA GPU was found.")


def _baseline(subject: Subject) -> Check:
    name = "The baseline"
    if subject.has_original:
        return Check(name=name, status="pass", detail="It is the original provider, which --install kept.")
    if subject.repaired.speed:
        detail = "No original was kept, so it is this ORT with the speed repair off."
        return Check(name=name, status="pass", detail=detail)
    detail = "No original was kept, and this level cannot be turned off."
    return Check(name=name, status="unproved", detail=detail)


def _same_work(subject: Subject) -> Check:
    name = "The work asked of cuDNN"
    try:
        difference = repairing.other_work(subject.project, subject.stock, subject.repaired)
    except OrtpatchError as error:
        return Check(name=name, status="unproved", detail=error.cause)
    if difference:
        return Check(name=name, status="fail", detail=f"On the null device it asks {difference}.")
    detail = "On the null device it is what its level promises, call for call."
    return Check(name=name, status="pass", detail=detail)


def _many_threads(subject: Subject) -> Check:
    name = "Many threads"
    try:
        outcomes = stressing.stress(subject.device, subject.repaired, ["threads"])
    except RunFailedError as error:
        return Check(name=name, status="fail", detail=error.cause)
    except OrtpatchError as error:
        return Check(name=name, status="unproved", detail=error.cause)
    runs = sum(outcome.runs for outcome in outcomes)
    if not subject.device.computes:
        detail = f"{runs:,} runs did not crash, but gave no outputs."
        return Check(name=name, status="unproved", detail=detail)
    wrong = sum(outcome.wrong or 0 for outcome in outcomes)
    detail = f"{wrong:,} of {runs:,} runs were wrong."
    return Check(name=name, status="fail" if wrong else "pass", detail=detail)


# In the report's order. One "fail" rejects the repair, and one "unproved" keeps it from being accepted.
CHECKS: list[Callable[[Subject], Check]] = [
    _repair,
    _run_on_the_gpu,
    _baseline,
    _same_work,
    _many_threads,
]
