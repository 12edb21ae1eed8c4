"""`doctor`: what this host can do, and what to run next."""

import shlex
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ortpatch.api.inspect import installed_ort
from ortpatch.builds.inspection import Inspection, inspect_binary
from ortpatch.builds.kinds import open_target
from ortpatch.builds.project import Project, opened
from ortpatch.compile import steps, toolchain
from ortpatch.errors import OrtpatchError
from ortpatch.host import compilers, machine
from ortpatch.measure import launch
from ortpatch.measure.devices import Device, GpuDevice, NullDevice
from ortpatch.records import Record

_NEEDED_GB = 7


class Finding(Record):
    ok: bool
    detail: str


class Diagnosis(Record):
    compile: Finding
    null_device: Finding
    gpu: Finding
    query_us: float | None
    installed: Inspection | None
    installed_detail: str
    next: str


def doctor(**common: Any) -> Diagnosis:
    with opened(**common) as project:
        installed, detail = _installed(project)
        gpu, costs = machine.gpu(), list[float | None]()

        def on_gpu() -> str:
            if not gpu:
                raise OrtpatchError("no NVIDIA GPU was found")
            major = (installed and installed.cuda_major) or gpu.newest_cuda
            costs.append(_start(GpuDevice(project.index), major))
            return f"{gpu.name} (sm_{gpu.arch}), driver {gpu.driver}"

        def on_null() -> str:
            _start(NullDevice(project.index), 13)
            return "works"

        return Diagnosis(
            compile=_finding(lambda: _compile(project)),
            null_device=_finding(on_null),
            gpu=_finding(on_gpu),
            query_us=costs[0] if costs else None,
            installed=installed,
            installed_detail=detail,
            next=_next(installed),
        )


def _installed(project: Project) -> tuple[Inspection | None, str]:
    try:
        folder = str(installed_ort())
        found = inspect_binary(project, open_target(project, folder), folder)
    except OrtpatchError as error:
        return None, error.cause
    state = {True: "affected", False: "not affected", None: "it could not be run, so it is unknown"}
    return (
        found,
        f"{found.ort_version}: {state[found.affected]}"
        + f", with the hotfix ({found.hotfix})" * bool(found.hotfix),
    )


def _finding(attempt: Callable[[], str]) -> Finding:
    try:
        return Finding(ok=True, detail=attempt())
    except OrtpatchError as error:
        return Finding(ok=False, detail=str(error))


def _start(device: Device, major: int) -> float | None:
    """Starts a worker with no ORT. Returns what a query costs, on a GPU."""
    counter = launch.native_library(device.index, "counter")
    return launch.run_trials(launch.prepare(device, counter, major), []).query_us


def _compile(project: Project) -> str:
    if missing := [name for name in ("git", "patch", "strip") if not shutil.which(name)]:
        raise OrtpatchError(f"install {', '.join(missing)}")
    free = shutil.disk_usage(project.store.root).free >> 30
    if free < _NEEDED_GB:
        raise OrtpatchError(f"the cache's disk has {free} GB free, and a lean build needs {_NEEDED_GB}")
    home, memory = project.matrix.toolchain.cuda_home or toolchain.host_toolkit(), machine.available_memory()
    return (
        f"GCC {compilers.cxx_version()}, CUDA from {f'{home} if it suits the build' if home else 'wheels'}, "
        f"{steps.jobs_for(memory, False)} job(s), "
        f"{memory >> 30} GB of memory, {free} GB of disk, {'with' if shutil.which('ccache') else 'no'} ccache"
    )


def _next(installed: Inspection | None) -> str:
    if not installed:
        return "ortpatch matrix"
    if installed.affected is None:
        return "ortpatch inspect"
    if not installed.affected:
        return f"ortpatch bench {shlex.quote(installed.target)}"
    # PyPI's release replaces only a build of the same source for the same CUDA.
    from_pypi = (
        installed.cuda_major == 13
        and not installed.provenance
        and "site-packages" in Path(installed.target).parts
    )
    target = installed.ort_version if from_pypi else shlex.quote(installed.target)
    return f"ortpatch hotfix {target} --out wheelhouse"
