"""`doctor`: what this host can do, and what to run next."""

import shutil
from collections.abc import Callable
from pathlib import Path

from ortpatch.checks.inspection import Inspection, inspect_install
from ortpatch.checks.readiness import on_this_gpu, readiness
from ortpatch.compile import steps, toolchain
from ortpatch.doctor.advice import Advice, Attention, about_attention, advise
from ortpatch.doctor.gain import Gain, measure_gain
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
    """The part of a diagnosis that is about the installed ORT."""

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
    query_cuda: int | None  # The CUDA with which that was measured.


def doctor(env: Path | None, file: Path | None, offline: bool) -> Diagnosis:
    with opened(file, offline) as project:
        of_ort, device = _installed(project, env)
        can_compile = _check("Compile", lambda: _compile(project))
        null_device = _check("Null device", lambda: _null_device(project))
        gpu, query_us, query_cuda = _gpu(project, of_ort.installed, device)
        return Diagnosis(
            compile=can_compile,
            null_device=null_device,
            gpu=gpu,
            query_us=query_us,
            query_cuda=query_cuda,
            **dict(of_ort),
        )


def _installed(project: Project, env: Path | None) -> tuple[_OfOrt, Device | None]:
    """Diagnoses the installed ORT. If that runs on the GPU, this also returns the GPU on its libraries."""
    if env:
        environments.named(env)  # Outside the `try`, as a wrong --env is bad input and no finding.
    gpu = None
    try:
        install = installed.in_environment(env, as_run=True)
        inspection = inspect_install(project, install)
        is_sound = inspection.queries is not None and not inspection.discrepancies
        if is_sound:
            ready, gpu = on_this_gpu(project.index, install)
        else:
            ready, _ = readiness(install)
    except OrtpatchError as error:
        step = error.command or "ortpatch matrix"
        return _OfOrt(installed_detail=error.cause, conclusion=[error.cure], next=step), None
    advice = advise(install, inspection)
    attention = None
    gain = None
    if is_sound and ready.ok is False:
        advice = Advice([ready.detail], ready.command or f"ortpatch inspect {install.where}")
    elif is_sound:
        attention, attention_in_words = about_attention(install.binary, inspection, gpu)
        if advice.would_gain:
            gain, gain_in_words = _gain(project, install, gpu)
            advice.conclusion.append(gain_in_words)
        advice.conclusion.append(attention_in_words)
    of_ort = _OfOrt(
        installed=inspection,
        installed_detail=_in_words(install, inspection),
        loads=ready,
        attention=attention,
        conclusion=advice.conclusion,
        gain=gain,
        next=advice.next,
    )
    return of_ort, gpu


def _in_words(install: Install, inspection: Inspection) -> str:
    state = {
        True: "its convolutions are affected",
        False: "its convolutions make no queries",
        None: "it could not be run, so it is unknown",
    }
    line = f"{inspection.ort_version} in {install.folder}"
    if install.bundler:
        line += f", bundled by {install.bundler}"
    line += f": {state[inspection.affected]}"
    if inspection.hotfix:
        line += f", with the hotfix ({inspection.hotfix})"
    return "\n".join([line, *(f"Also, {other.in_words()}." for other in install.others)])


def _gain(project: Project, install: Install, gpu: Device | None) -> tuple[Gain | None, str]:
    if not gpu:
        return None, "With no GPU here, these are counts only."
    try:
        gain = measure_gain(project, install, gpu)
    except OrtpatchError as error:
        return None, f"The gain could not be measured. {error.cause}"
    return gain, (
        f"On this GPU a new shape of the built-in vocoder takes {gain.installed_ms:,.1f} ms now, and "
        f"{gain.fastest_ms:,.1f} ms with --fastest, in one process each."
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


def _null_device(project: Project) -> str:
    _start(NullDevice(project.index), 13)
    return f"works, and stands for {devices.STANDS_FOR}"


def _gpu(
    project: Project, inspection: Inspection | None, device: Device | None
) -> tuple[Check, float | None, int | None]:
    """The check of the GPU, what one query costs on it in microseconds, and with which CUDA.

    That cost depends on the CUDA, so beside an installed ORT it is measured only with that ORT's libraries.
    """
    gpu = machine.gpu()
    if not gpu:
        return Check(name="GPU", status="fail", detail="no NVIDIA GPU was found"), None, None
    query_us = major = None
    try:
        if device:
            assert inspection and inspection.cuda_major
            major = inspection.cuda_major
            query_us = _start(device, major)
        elif not inspection:
            major = gpu.newest_cuda
            query_us = _start(GpuDevice(project.index), major)
    except OrtpatchError as error:
        return Check(name="GPU", status="fail", detail=str(error)), None, None
    detail = f"{gpu.name} (sm_{gpu.arch}), driver {gpu.driver}"
    return Check(name="GPU", status="pass", detail=detail), query_us, major


def _compile(project: Project) -> str:
    missing = [name for name in ("git", "patch", "strip") if not shutil.which(name)]
    if missing:
        raise OrtpatchError(f"install {', '.join(missing)}")
    free = shutil.disk_usage(project.store.root).free >> 30
    if free < _NEEDED_GB:
        raise OrtpatchError(f"the cache's disk has {free} GB free, and a lean build needs {_NEEDED_GB}")
    home = project.matrix.toolchain.cuda_home or toolchain.host_toolkit()
    memory = machine.available_memory()
    toolkit = f"CUDA from {home} if it suits the build" if home else "a CUDA toolkit that ortpatch installs"
    return (
        f"GCC {compilers.cxx_version()}, {toolkit}, "
        f"{steps.jobs_for(memory, False)} job(s), "
        f"{memory >> 30} GB of memory, {free} GB of disk, {'with' if shutil.which('ccache') else 'no'} ccache"
    )
