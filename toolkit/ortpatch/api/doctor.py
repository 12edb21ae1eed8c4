"""`doctor`: what this host can do, and what to run next."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ortpatch.builds.advice import Advice, Attention, Gain, advise
from ortpatch.builds.inspection import Inspection, inspect_binary
from ortpatch.builds.project import Project, opened
from ortpatch.compile import steps, toolchain
from ortpatch.errors import OrtpatchError
from ortpatch.host import compilers, environments, machine
from ortpatch.measure import launch, null
from ortpatch.measure.devices import Device, GpuDevice, NullDevice
from ortpatch.records import Record
from ortpatch.wheels.binary import open_binary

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
    attention: Attention | None
    conclusion: list[str]
    gain: Gain | None
    next: str


def doctor(env: Path | None, **common: Any) -> Diagnosis:
    with opened(**common) as project:
        gpu, costs = machine.gpu(), list[float | None]()
        installed, detail, advice = _installed(project, env, bool(gpu))

        def on_gpu() -> str:
            if not gpu:
                raise OrtpatchError("no NVIDIA GPU was found")
            major = (installed and installed.cuda_major) or gpu.newest_cuda
            costs.append(_start(GpuDevice(project.index), major))
            return f"{gpu.name} (sm_{gpu.arch}), driver {gpu.driver}"

        def on_null() -> str:
            _start(NullDevice(project.index), 13)
            return f"works, and stands for {null.STANDS_FOR}"

        return Diagnosis(
            compile=_finding(lambda: _compile(project)),
            null_device=_finding(on_null),
            gpu=_finding(on_gpu),
            query_us=costs[0] if costs else None,
            installed=installed,
            installed_detail=detail,
            **advice._asdict(),
        )


def _installed(project: Project, env: Path | None, on_gpu: bool) -> tuple[Inspection | None, str, Advice]:
    if env:
        environments.named(env)  # A wrong --env is bad input, and no finding.
    try:
        environment, folder = environments.with_ort(env)
        ort = open_binary(project.store, folder)
        found = inspect_binary(project, ort, str(folder))
    except OrtpatchError as error:
        return None, error.cause, Advice([error.cure], "ortpatch matrix")
    state = {
        True: "its convolutions are affected",
        False: "its convolutions make no queries",
        None: "it could not be run, so it is unknown",
    }
    detail = f"{found.ort_version}: {state[found.affected]}"
    detail += f", with the hotfix ({found.hotfix})" * bool(found.hotfix)
    return found, detail, advise(project, environment, ort, found, on_gpu)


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
