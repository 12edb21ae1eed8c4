"""`doctor`: what this host can do, and what to run next."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ortpatch.checks.inspection import Inspection, inspect_install
from ortpatch.checks.readiness import on_this_gpu, readiness
from ortpatch.compile import steps, toolchain
from ortpatch.doctor import acceptance
from ortpatch.doctor.acceptance import Gain
from ortpatch.doctor.advice import Advice, Attention, about_attention, advise
from ortpatch.formats.results import Check
from ortpatch.host import compilers, machine
from ortpatch.measure import devices, launch
from ortpatch.measure.devices import Device, GpuDevice, NullDevice
from ortpatch.ort import environments, installed
from ortpatch.ort.installed import Install
from ortpatch.project import Project, opened
from ortpatch.support import platforms
from ortpatch.support.errors import OrtpatchError
from ortpatch.support.records import Record

_NEEDED_GB = 7


class _OfOrt(Record):
    installed: Inspection | None = None
    installed_detail: str
    loads: Check | None = None  # With the environment's own libraries, and on this GPU if there is one.
    attention: Attention | None = None
    conclusion: list[str]
    gain: Gain | None = None
    next: str


class Diagnosis(_OfOrt):
    compile: Check
    null_device: Check
    gpu: Check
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
            return f"works, and stands for {devices.STANDS_FOR}"

        return Diagnosis(
            compile=_check("Compile", lambda: _compile(project)),
            null_device=_check("Null device", on_null),
            gpu=_check("GPU", on_gpu),
            query_us=costs[0] if costs else None,
            **dict(of_ort),
        )


def _installed(project: Project, env: Path | None) -> tuple[_OfOrt, Device | None]:
    """With the GPU, on the environment's own libraries, if the ORT runs there."""
    if env:
        environments.named(env)  # A wrong --env is bad input, and no finding.
    try:
        install = installed.in_environment(env, as_run=True)
        found = inspect_install(project, install)
        runs = found.queries is not None and not found.discrepancies
        ready, gpu = on_this_gpu(project.index, install) if runs else (readiness(install)[0], None)
    except OrtpatchError as error:
        step = error.command or "ortpatch matrix"
        return _OfOrt(installed_detail=error.cause, conclusion=[error.cure], next=step), None
    state = {
        True: "its convolutions are affected",
        False: "its convolutions make no queries",
        None: "it could not be run, so it is unknown",
    }
    detail = f"{found.ort_version} in {install.folder}"
    detail += f", bundled by {install.bundler}" * bool(install.bundler)
    detail += f": {state[found.affected]}" + f", with the hotfix ({found.hotfix})" * bool(found.hotfix)
    advice, attention, gain = advise(install, found), None, None
    if runs and ready.ok is False:
        advice = Advice([ready.detail], ready.command or f"ortpatch inspect {install.where}")
    elif runs:
        attention, of_attention = about_attention(install.binary, found, gpu)
        gain, of_gain = _gain(project, install, gpu) if advice.would_gain else (None, "")
        advice.conclusion.extend(filter(None, [of_gain, of_attention]))
    of_ort = _OfOrt(
        installed=found,
        installed_detail="\n".join([detail, *(f"Also, {other.in_words()}." for other in install.others)]),
        loads=ready,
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


def _check(name: str, attempt: Callable[[], str]) -> Check:
    try:
        return Check(name=name, status="pass", detail=attempt())
    except OrtpatchError as error:
        return Check(name=name, status="fail", detail=str(error))


def _start(device: Device, major: int) -> float | None:
    """Starts a worker with no ORT. Returns what a query costs, on a GPU."""
    counter = launch.native_library(device.index, platforms.this(), "counter")
    return launch.run_sessions(launch.prepare(device, counter, major), []).query_us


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
