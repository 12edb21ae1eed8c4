"""`doctor --accept`: whether a repair is fit to go live."""

from pathlib import Path
from typing import Any

from ortpatch.builds import installed
from ortpatch.builds.advice import advise
from ortpatch.builds.inspection import inspect_install
from ortpatch.builds.project import opened
from ortpatch.builds.readiness import on_this_gpu, readiness
from ortpatch.errors import CheckFailedError
from ortpatch.formats.results import Check
from ortpatch.host import environments, machine
from ortpatch.matrix import acceptance
from ortpatch.measure import behaviour
from ortpatch.measure.devices import NullDevice
from ortpatch.paths import require_writable
from ortpatch.report import folders
from ortpatch.report.verdicts import Report, judge


def accept(
    env: Path | None, out: Path | None, command: str, file: Path | None, offline: bool, **own: Any
) -> Report:
    """`own` names the user's model or recording."""
    with opened(file, offline) as project:
        require_writable(out or Path("results"))
        install = installed.in_environment(env or environments.activated(), as_run=True)
        workloads = acceptance.own_workloads(project, own)
        behaviour.prepare(project.index, install.binary)
        found = inspect_install(project, install)
        if why := acceptance.obstacle(found):
            raise CheckFailedError(f"Rejected. {why}", f"Run: {advise(install, found).next}")
        ready, gpu = on_this_gpu(project.index, install, readiness(install))
        if ready.ok is False:
            raise CheckFailedError(f"Rejected. {ready.detail}", f"Run: {ready.cure}" * bool(ready.cure))
        detail = ready.detail if machine.gpu() else "No NVIDIA GPU was found."
        runs = Check(name="A run on the GPU", status="pass" if gpu else "unproved", detail=detail)
        first, device = [acceptance.of_repair(install, found), runs], gpu or NullDevice(project.index)
        results = acceptance.accept(project, install, device, workloads, command, first)
        return folders.write(out or Path("results", results.invocations[0].id), judge(results))
