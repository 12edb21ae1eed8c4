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
_BOOTSTRAP = "import sys; {set_path}; from ortpatch.measure.worker import main; main()"


def native_library(index: Index, platform: Platform, name: str) -> Path:
    source = resources.native_source(f"counters/{name}.c")
    return compilers.library(
        index, platform, f"libortpatch_{name}.so", source, ["-ldl", "-lpthread", "-Wl,-Bsymbolic"]
    )


def prepare(device: Device, binary: Path, major: int) -> Job:
    """A job for any library that calls CUDA. `prepare_ort` adds how to load an ORT."""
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


def prepare_ort(device: Device, binary: Binary) -> Job:
    """A job that loads ORT's Python package if some Python can, and else its C API."""
    if binary.cuda_major is None:
        raise NotObservableError(
            "The provider links no shared CUDA runtime, so its queries are not observable.",
            "Use a build that links libcudart dynamically, as the official ones do.",
        )
    if binary.cuda_major not in cuda.QUERY:
        raise NotObservableError(
            f"This ORT is for CUDA {binary.cuda_major}, and ortpatch runs only those for CUDA 12 and 13.",
            "The slow plans and their repairs begin with ORT 1.20. Its releases up to 1.26 are for CUDA 12.",
        )
    if len(binary.provider.parents) > 2:  # In a package, it is at SITE/onnxruntime/capi.
        overwriting.require_whole(binary.provider.parents[2])
    job = prepare(device, binary.provider, binary.cuda_major)
    if binary.is_turned_off:
        job = replace(job, env=job.env | {SPEED_VARIABLE: "off"})
    module, environment = binary.python_module, binary.environment
    is_emulated = bool(job.python)
    version = emulation.PYTHON if is_emulated else THIS_PYTHON
    its_python = environment.python if environment and not is_emulated else None
    conda = environment.prefix if environment and environment.is_conda else None
    if module and (module.parents[1] / "__init__.py").is_file():
        with_package = replace(job, site=str(module.parents[2]), c_api=str(binary.c_api))
        # A conda package needs its environment's libraries, which only that environment's Python finds.
        if _is_for_python(module, version) and not (conda and its_python):
            return with_package
        if its_python:
            return replace(with_package, python=(str(its_python),))
    elif module and not binary.c_api:
        raise NotObservableError(
            f"{binary.root} has ORT's module without its Python files, as a frozen application does.",
            FREEZE_AGAIN,
        )
    if not binary.c_api:
        raise NotObservableError(
            f"{binary.root} has neither a module for Python {version} nor libonnxruntime.so, "
            "so it cannot run.",
            "Put the libonnxruntime.so of the same release beside the provider. "
            "For a wheel of another Python, install it, and name that environment with --env.",
        )
    if conda:  # Its libraries need conda's libstdc++. A copy of them has lost its relative path to that.
        before = job.env.get("LD_LIBRARY_PATH") or os.environ.get("LD_LIBRARY_PATH")
        folders = f"{before}:{conda / 'lib'}" if before else str(conda / "lib")
        job = replace(job, env=job.env | {"LD_LIBRARY_PATH": folders})
    return replace(job, c_api=str(binary.c_api))


def _is_for_python(module: Path, version: str) -> bool:
    """The module of a compiled wheel has no tag in its name, but the wheel has one."""
    tags = re.findall(r"cpython-(\d+)", module.name)
    if not tags:
        for file in module.parents[2].glob("onnxruntime*.dist-info/WHEEL"):
            tags += re.findall(r"Tag: cp(\d+)-cp", file.read_text(errors="replace"))
    return not tags or version.replace(".", "") in tags


def call(job: Job, task: str, *arguments: object, timeout: float = TIMEOUT_SECONDS) -> tuple[Any, str]:
    """Runs `task(job, *arguments)`, named as module:function. Returns its result, and what was printed."""
    # With -E or -I, PYTHONPATH cannot bring in another ORT. The toolkit's own folders come as arguments.
    if job.python:
        python = [*job.python, "-E"]
        set_path = (
            "sys.path += sys.argv[1:]"  # Its packages come first, since our numpy would not load in it.
        )
    else:
        python = [sys.executable, "-I"]
        set_path = "sys.path[:] = sys.argv[1:]"
    command = [*python, "-B", "-c", _BOOTSTRAP.format(set_path=set_path), *map(str, resources.import_paths())]
    with tempfile.TemporaryDirectory(prefix="ortpatch-") as scratch:
        Path(scratch, "job").write_bytes(pickle.dumps((task, job, *arguments)))
        finished = process.run(command, cwd=Path(scratch), env=job.env, timeout=timeout)
        if finished.returncode or not Path(scratch, "reply").exists():
            raise failures.ended_early(finished.returncode, finished.stdout)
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
            # ORT raises nothing when a provider fails to load, and only logs why.
            logged = re.search(r"\[[EW]:onnxruntime[^\]]*\](.*)", printed)
            if logged:
                readings.error += f" {failures.gist(logged[1])}"
    return reply


def run_probe(device: Device, probe: Path, major: int, graphs: int, function: str = "probe_graph") -> Reply:
    job = prepare(device, probe, major)
    reply: Reply = call(job, f"{WORKER}.sessions:probe", str(probe), graphs, function)[0]
    return reply
