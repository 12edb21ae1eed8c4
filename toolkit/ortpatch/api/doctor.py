"""`doctor`: what this host can do, and what to run next."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ortpatch import platforms
from ortpatch.builds import installed
from ortpatch.builds.advice import Advice, Attention, about_attention, advise
from ortpatch.builds.inspection import Inspection, inspect_install
from ortpatch.builds.installed import Install
from ortpatch.builds.project import Project, opened
from ortpatch.builds.readiness import on_this_gpu, readiness
from ortpatch.compile import steps, toolchain
from ortpatch.errors import OrtpatchError
from ortpatch.host import compilers, environments, machine
from ortpatch.matrix import acceptance
from ortpatch.matrix.acceptance import Gain
from ortpatch.measure import launch, null
from ortpatch.measure.devices import Device, GpuDevice, NullDevice
from ortpatch.records import Record

_NEEDED_GB = 7


class Finding(Record):
    ok: bool | None
    detail: str


class _OfOrt(Record):
    installed: Inspection | None = None
    installed_detail: str
    loads: Finding | None = None  # With the environment's own libraries, and on this GPU if there is one.
    attention: Attention | None = None
    conclusion: list[str]
    gain: Gain | None = None
    next: str


class Diagnosis(_OfOrt):
    compile: Finding
    null_device: Finding
    gpu: Finding
    query_us: float | None


def doctor(env: Path | None, **common: Any) -> Diagnosis:
    with opened(**common) as project:
        gpu, costs = machine.gpu(), list[float | None]()
        of_ort, device = _installed(project, env)

        def on_gpu() -> str:
            if not gpu:
                raise OrtpatchError("no NVIDIA GPU was found")
            if device:
                assert of_ort.installed and of_ort.installed.cuda_major
                costs.append(_start(device, of_ort.installed.cuda_major))
            elif not of_ort.installed:
                costs.append(_start(GpuDevice(project.index), gpu.newest_cuda))
            return f"{gpu.name} (sm_{gpu.arch}), driver {gpu.driver}"

        def on_null() -> str:
            _start(NullDevice(project.index), 13)
            return f"works, and stands for {null.STANDS_FOR}"

        return Diagnosis(
            compile=_finding(lambda: _compile(project)),
            null_device=_finding(on_null),
            gpu=_finding(on_gpu),
            query_us=costs[0] if costs else None,
            **dict(of_ort),
        )


def _installed(project: Project, env: Path | None) -> tuple[_OfOrt, Device | None]:
    """With the GPU, on the environment's own libraries, if the ORT runs there."""
    if env:
        environments.named(env)  # A wrong --env is bad input, and no finding.
    try:
        install = installed.in_environment(env, as_run=True)
        found, ready = inspect_install(project, install), readiness(install)
    except OrtpatchError as error:
        step = error.cure.partition("Run: ")[2] or "ortpatch matrix"
        return _OfOrt(installed_detail=error.cause, conclusion=[error.cure], next=step), None
    state = {
        True: "its convolutions are affected",
        False: "its convolutions make no queries",
        None: "it could not be run, so it is unknown",
    }
    detail = f"{found.ort_version} in {install.folder}"
    detail += f", bundled by {install.bundler}" * bool(install.bundler)
    detail += f": {state[found.affected]}" + f", with the hotfix ({found.hotfix})" * bool(found.hotfix)
    runs = found.queries is not None and not found.discrepancies
    ready, gpu = on_this_gpu(project.index, install, ready) if runs else (ready, None)
    advice, attention, gain = advise(install, found), None, None
    if runs and ready.ok is False:
        advice = Advice([ready.detail], ready.cure or f"ortpatch inspect {install.where}")
    elif runs:
        attention, of_attention = about_attention(install.binary, found, gpu)
        gain, of_gain = _gain(project, install, gpu) if advice.would_gain else (None, "")
        advice.conclusion.extend(filter(None, [of_gain, of_attention]))
    of_ort = _OfOrt(
        installed=found,
        installed_detail="\n".join([detail, *(f"Also, {other.in_words()}." for other in install.others)]),
        loads=Finding(ok=ready.ok, detail=ready.detail),
        attention=attention,
        conclusion=advice.conclusion,
        gain=gain,
        next=advice.next,
    )
    return of_ort, gpu


def _gain(project: Project, install: Install, gpu: Device | None) -> tuple[Gain | None, str]:
    if not gpu:
        return None, "With no GPU here, these are counts only."
    try:
        gain = acceptance.gain(project, install, gpu)
    except OrtpatchError as error:
        return None, f"The gain could not be measured. {error.cause}"
    return gain, (
        f"On this GPU a new shape of the built-in vocoder takes {gain.installed_ms:,.1f} ms now, and "
        f"{gain.fastest_ms:,.1f} ms with --fastest: {gain.installed_ms / gain.fastest_ms:.3g} times as fast."
    )


def _finding(attempt: Callable[[], str]) -> Finding:
    try:
        return Finding(ok=True, detail=attempt())
    except OrtpatchError as error:
        return Finding(ok=False, detail=str(error))


def _start(device: Device, major: int) -> float | None:
    """Starts a worker with no ORT. Returns what a query costs, on a GPU."""
    counter = launch.native_library(device.index, platforms.this(), "counter")
    return launch.run_trials(launch.prepare(device, counter, major), []).query_us


def _compile(project: Project) -> str:
    if missing := [name for name in ("git", "patch", "strip") if not shutil.which(name)]:
        raise OrtpatchError(f"install {', '.join(missing)}")
    free = shutil.disk_usage(project.store.root).free >> 30
    if free < _NEEDED_GB:
        raise OrtpatchError(f"the cache's disk has {free} GB free, and a lean build needs {_NEEDED_GB}")
    home, memory = project.matrix.toolchain.cuda_home or toolchain.host_toolkit(), machine.available_memory()
    toolkit = f"CUDA from {home} if it suits the build" if home else "a CUDA toolkit that ortpatch installs"
    return (
        f"GCC {compilers.cxx_version()}, {toolkit}, "
        f"{steps.jobs_for(memory, False)} job(s), "
        f"{memory >> 30} GB of memory, {free} GB of disk, {'with' if shutil.which('ccache') else 'no'} ccache"
    )
