"""`doctor`: what is slow in an ORT, what to run next, and what this host can do."""

import shutil
from collections.abc import Callable
from pathlib import Path

from ortpatch.checks.inspection import Inspection, inspect_install
from ortpatch.checks.readiness import on_this_gpu, readiness
from ortpatch.checks.source_inspection import inspect_source
from ortpatch.compile import steps, toolchain
from ortpatch.doctor.advice import (
    Advice,
    Attention,
    about_attention,
    advise,
    attention_of,
    obstacle,
    try_again,
)
from ortpatch.doctor.gain import Gain, measure_gain
from ortpatch.formats.results import Check
from ortpatch.host import compilers, machine
from ortpatch.matrix.targets import Target
from ortpatch.measure import devices, launch
from ortpatch.measure.devices import Device, GpuDevice, NullDevice
from ortpatch.ort import binary, environments, installed, overwriting
from ortpatch.ort.installed import Install, NoOrtError
from ortpatch.project import Project, opened
from ortpatch.source.origin import Origin
from ortpatch.support import platforms
from ortpatch.support.errors import OrtpatchError
from ortpatch.support.printable import plural, quoted, typed
from ortpatch.support.records import Record

_NEEDED_GB = 7
_WITHOUT_ORT = "ortpatch matrix"


class _OfOrt(Record):
    """The part of a diagnosis that is about the installed ORT."""

    installed: Inspection | None = None
    installed_detail: str
    loads: Check | None = None  # With the environment's own libraries, and on this GPU if there is one.
    attention: Attention | None = None
    conclusion: list[str]  # The first paragraph is the answer.
    gain: Gain | None = None
    next: str


class Diagnosis(_OfOrt):
    compile: Check
    null_device: Check
    gpu: Check
    query_us: float | None
    query_cuda: int | None  # The CUDA with which that was measured.

    @property
    def concerns_compiling(self) -> bool:
        """Whether its reader is told to compile, or has no ORT and so may have come to build one."""
        return self.next == _WITHOUT_ORT or self.next.startswith("ortpatch build ")


def doctor(target: Target, file: Path | None, offline: bool) -> Diagnosis:
    target.refuse_idle_flags()
    with opened(file, offline) as project:
        of_ort, device = _of_target(project, target)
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


def _of_target(project: Project, target: Target) -> tuple[_OfOrt, Device | None]:
    """If the ORT runs on the GPU, this also returns the GPU on its libraries."""
    # Outside the `try`, as a wrong TARGET or --env is bad input and no finding.
    subject = target.open(project) if target.place else None
    if target.env:
        environments.named(Path(target.env))
    if isinstance(subject, Origin):
        return _of_source(project, subject, str(target.place)), None
    install = subject
    try:
        install = subject or installed.in_environment(Path(target.env) if target.env else None, as_run=True)
        return _of_install(project, install)
    except OrtpatchError as error:
        conclusion, step = _of_error(error, target, install)
        return _OfOrt(installed_detail=error.cause, conclusion=conclusion, next=step), None


def _of_error(error: OrtpatchError, target: Target, install: Install | None) -> Advice:
    """Where there is no ORT for CUDA that can be read."""
    cure = error.cure.removesuffix(f"Run: {error.command}")  # It is shown as the next command.
    answer = f"{error.cause}\n{cure}".rstrip()
    if error.command:
        return Advice([answer], error.command)
    if isinstance(error, NoOrtError):
        answer += "\nIf you have none, you can compare ORT's releases and their repairs."
        return Advice([answer], _WITHOUT_ORT)
    if not install:
        return try_again(answer, f"--env {quoted(target.env)}" if target.env else "")
    environment = install.environment
    # conda has no package of that name.
    if environment and install.is_imported and not install.has_cuda and not environment.is_conda:
        remove = environments.pip(environment, "uninstall", "-y", "onnxruntime", binary.PROJECT)
        return Advice([answer], f"{remove} && {environments.pip(environment, 'install', binary.PROJECT)}")
    return try_again(answer, install.where)


def _of_source(project: Project, source: Origin, label: str) -> _OfOrt:
    inspection = inspect_source(project, source, label)
    answer = {
        True: "An ORT built from this source would make a device query for each plan of a convolution.",
        False: "An ORT built from this source would make no device queries in its convolutions.",
        None: "It is unknown whether an ORT built from this source would make device queries.",
    }[inspection.affected]
    return _OfOrt(
        installed=inspection,
        installed_detail=f"none, as {label} is the source code of {inspection.ort_version or 'an ORT'}",
        conclusion=[answer, *inspection.discrepancies, *inspection.notes],
        next=typed(["ortpatch", "build", "--source", label, "--check"]),
    )


def _of_install(project: Project, install: Install) -> tuple[_OfOrt, Device | None]:
    inspection = inspect_install(project, install)
    is_sound = inspection.queries is not None and not inspection.discrepancies
    ready, gpu = on_this_gpu(project.index, install) if is_sound else (readiness(install)[0], None)
    attention = gain = None
    if not is_sound:
        advice = advise(install, inspection)
    elif ready.ok is False:
        answer = f"This ORT cannot use the GPU here.\n{ready.detail}"
        advice = Advice([answer], ready.command) if ready.command else try_again(answer, install.where)
    else:
        caveats = overwriting.threats(install.binary)
        if gpu and inspection.hotfix != "fastest" and not obstacle(install, inspection):
            try:
                gain = measure_gain(project, install, gpu)
            except OrtpatchError as error:
                caveats.append(f"The gain could not be measured. {error.cause}")
        (answer, *details), step = advise(install, inspection, gain)
        attention = attention_of(install.binary, inspection, gpu)
        attention_in_words = about_attention(attention, inspection.ort_version)
        if attention_in_words:
            details.append(attention_in_words)
        advice = Advice([answer, *caveats, *details], step)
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
    line = f"{inspection.ort_version} in {install.place}"
    if install.bundler:
        line += f", bundled by {install.bundler}"
    line += f": {state[inspection.affected]}"
    if inspection.hotfix:
        line += f", with the hotfix ({inspection.hotfix})"
    return "\n".join([line, *(f"Also, {other.in_words()}." for other in install.others)])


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
    if gpu.fault:
        return Check(name="GPU", status="fail", detail=f"{gpu.name}. {gpu.fault}"), None, None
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
        f"{plural(steps.jobs_for(memory, False), 'job')}, "
        f"{memory >> 30} GB of memory, {free} GB of disk, {'with' if shutil.which('ccache') else 'no'} ccache"
    )
