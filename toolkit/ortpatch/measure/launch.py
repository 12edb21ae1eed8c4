"""Starts a worker in a fresh process, and collects its reply."""

import os
import pickle
import re
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ortpatch.fetch.index import Index
from ortpatch.formats.levels import SPEED_VARIABLE
from ortpatch.host import compilers, cuda, emulation, machine
from ortpatch.measure import failures
from ortpatch.measure.devices import Device
from ortpatch.measure.job import Job, Reply
from ortpatch.ort import elf, overwriting
from ortpatch.ort.binary import Binary
from ortpatch.support import platforms, process, resources
from ortpatch.support.errors import FREEZE_AGAIN, InputError, NotObservableError
from ortpatch.support.platforms import THIS_PYTHON, Platform
from ortpatch.workloads.sessions import SessionSpec

TIMEOUT_SECONDS = 3600
WORKER = "ortpatch.measure.worker"
# -I keeps the working directory and PYTHON* variables out; the toolkit's own packages are then put back.
_BOOTSTRAP = "import sys; sys.path[{}:] = sys.argv[1:]; from ortpatch.measure.worker import main; main()"


def native_library(index: Index, platform: Platform, name: str) -> Path:
    source = resources.native_source(f"counters/{name}.c")
    return compilers.library(
        index, platform, f"libortpatch_{name}.so", source, ["-ldl", "-lpthread", "-Wl,-Bsymbolic"]
    )


def prepare(device: Device, binary: Path, major: int) -> Job:
    """For any library that calls CUDA."""
    platform = elf.platform(binary)
    is_foreign = platform != platforms.this()
    if is_foreign and device.computes:
        raise InputError(
            f"This ORT is for {platform.name}, so it cannot use this machine's GPU.",
            "Count it under emulation, with --device null.",
        )
    python = emulation.python(device.index, platform) if is_foreign else ()
    files, env = device.libraries(binary, major)
    gpu = machine.gpu() if device.computes else None
    return Job(
        computes=device.computes,
        counter=str(native_library(device.index, platform, "counter")),
        runtime=str(files[cuda.runtime_soname(major)]),
        query=cuda.QUERY[major],
        cudnn=str(files[cuda.CUDNN]),
        libraries=tuple(map(str, files.values())),
        env={**env, "ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"},
        python=python,
        gpu=gpu.uuid if gpu else None,
    )


def prepare_ort(device: Device, binary: Binary, needs_module: bool = False) -> Job:
    if binary.cuda_major is None or binary.cuda_major not in cuda.QUERY:
        raise NotObservableError(
            "The provider links no shared CUDA 12 or 13 runtime, so its queries are not observable.",
            "Use a build that links libcudart dynamically, as the official ones do.",
        )
    for site in binary.provider.parents[2:3]:
        overwriting.require_whole(site)
    module, job = binary.python_module, prepare(device, binary.provider, binary.cuda_major)
    job = replace(job, env=job.env | {SPEED_VARIABLE: "off"}) if binary.is_turned_off else job
    version = emulation.PYTHON if job.python else THIS_PYTHON
    python = binary.environment and not job.python and binary.environment.python
    conda = binary.environment.prefix if binary.environment and binary.environment.is_conda else None
    if module and (module.parents[1] / "__init__.py").is_file():
        if _is_for_python(module, version) and not (conda and python):
            return replace(job, site=str(module.parents[2]), c_api=str(binary.c_api))
        if python:
            return replace(job, site=str(module.parents[2]), c_api=str(binary.c_api), python=(str(python),))
    elif module and not binary.c_api:
        raise NotObservableError(
            f"{binary.root} has ORT's module without its Python files, as a frozen application does.",
            FREEZE_AGAIN,
        )
    if needs_module:
        raise InputError(
            f"This needs ORT's Python package, either installed or as a wheel for Python {version}.",
            "Give one, or a release number.",
        )
    if not binary.c_api:
        raise NotObservableError(
            f"{binary.root} has neither a module for Python {version} nor libonnxruntime.so, "
            "so it cannot run.",
            "Put the libonnxruntime.so of the same release beside the provider. "
            "For a wheel of another Python, install it, and name that environment with --env.",
        )
    if device.computes and module:
        raise InputError(
            f"{module.name} is not for Python {THIS_PYTHON}.",
            "Install it and give its environment's folder, or use --device null.",
        )
    if conda:  # Its libraries need its own libstdc++, which a copy of them cannot find.
        folders = [job.env.get("LD_LIBRARY_PATH") or os.environ.get("LD_LIBRARY_PATH"), str(conda / "lib")]
        job = replace(job, env=job.env | {"LD_LIBRARY_PATH": ":".join(filter(None, folders))})
    return replace(job, c_api=str(binary.c_api))


def _is_for_python(module: Path, version: str) -> bool:
    """The module of a compiled wheel has no tag in its name, but the wheel has one."""
    about = module.parents[2].glob("onnxruntime*.dist-info/WHEEL")
    tags = re.findall(r"cpython-(\d+)", module.name) or [
        tag for file in about for tag in re.findall(r"Tag: cp(\d+)-cp", file.read_text(errors="replace"))
    ]
    return not tags or version.replace(".", "") in tags


def call(job: Job, task: str, *arguments: object, timeout: float = TIMEOUT_SECONDS) -> tuple[Any, str]:
    """Runs `task(job, *arguments)`, named as module:function. Returns its result, and what was printed."""
    # Another Python keeps its own packages first, since our numpy would not load in it.
    python, flag, kept = (job.python, "-E", "len(sys.path)") if job.python else ([sys.executable], "-I", "")
    command = [*python, flag, "-B", "-c", _BOOTSTRAP.format(kept), *map(str, resources.import_paths())]
    with tempfile.TemporaryDirectory(prefix="ortpatch-") as scratch:
        Path(scratch, "job").write_bytes(pickle.dumps((task, job, *arguments)))
        finished = process.run(command, cwd=Path(scratch), env=job.env, timeout=timeout)
        if (status := finished.returncode) or not Path(scratch, "reply").exists():
            raise failures.ended_early(status, finished.stdout)
        return pickle.loads(Path(scratch, "reply").read_bytes()), finished.stdout


def run_sessions(
    job: Job,
    session_specs: Sequence[SessionSpec],
    on_cpu: bool = False,
    breakdown: bool = False,
    timeout: float = TIMEOUT_SECONDS,
) -> Reply:
    result, printed = call(job, f"{WORKER}.sessions:run", session_specs, on_cpu, breakdown, timeout=timeout)
    reply: Reply = result
    for readings in reply.readings:
        if readings.error and "fell back" in readings.error:
            logged = re.findall(r"\[[EW]:onnxruntime[^\]]*\](.*)", printed)  # The reason is only there.
            readings.error += "".join(f" {failures.gist(line)}" for line in logged[:1])
    return reply


def run_probe(device: Device, probe: Path, major: int, graphs: int) -> Reply:
    reply: Reply = call(prepare(device, probe, major), f"{WORKER}.sessions:probe", str(probe), graphs)[0]
    return reply
