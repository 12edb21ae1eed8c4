"""Starts a worker in a fresh process, and collects its reply."""

import pickle
import signal
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ortpatch import process, resources
from ortpatch.architecture import THIS_PYTHON
from ortpatch.errors import InputError, NotObservableError, OrtpatchError
from ortpatch.fetch.index import Index
from ortpatch.host import compilers, cuda
from ortpatch.measure.devices import Device
from ortpatch.measure.job import Job, Reply
from ortpatch.records import Binary
from ortpatch.workloads.trials import Trial

TIMEOUT_SECONDS = 3600
# -I keeps the working directory and PYTHON* variables out; the toolkit's own packages are then put back.
_BOOTSTRAP = """import sys
sys.path[:] = sys.argv[3:]
from ortpatch.measure.worker.main import main
main(*sys.argv[1:3])"""


def native_library(index: Index, name: str) -> Path:
    source = resources.native_source(f"counters/{name}.c")
    return compilers.library(index, f"libortpatch_{name}.so", source, ["-ldl", "-lpthread", "-Wl,-Bsymbolic"])


def prepare(device: Device, binary: Path, sha256: str, major: int) -> tuple[Job, dict[str, str]]:
    """An empty job for `binary` on `device`, and the environment to run it in."""
    files, env = device.libraries(binary, sha256, major)
    job = Job(
        device=device.name,
        counter=str(native_library(device.index, "counter")),
        runtime=str(files[cuda.runtime_soname(major)]),
        query=cuda.QUERY[major],
        cudnn=str(files[cuda.CUDNN]),
        libraries=tuple(map(str, files.values())),
    )
    return job, {**env, "ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}


def prepare_ort(device: Device, binary: Binary) -> tuple[Job, dict[str, str]]:
    if binary.cuda_major is None or binary.cuda_major not in cuda.QUERY:
        raise NotObservableError(
            "The provider links no shared CUDA 12 or 13 runtime, so its queries are not observable.",
            "Use a build that links libcudart dynamically, as the official ones do.",
        )
    module, site = binary.python_module, None
    if module and (f"cpython-{THIS_PYTHON.replace('.', '')}-" in module.name or "cpython" not in module.name):
        site = str(module.parents[2])
    elif not binary.c_api:
        raise NotObservableError(
            f"{binary.root} has neither a module for Python {THIS_PYTHON} nor libonnxruntime.so, "
            "so it cannot run.",
            "Give the whole folder or wheel, or run ortpatch with the Python that it is for.",
        )
    elif device.name == "gpu" and module:
        raise InputError(
            f"{module.name} is not for Python {THIS_PYTHON}.",
            "Run ortpatch with the Python that the wheel is for, or use --device null.",
        )
    job, env = prepare(device, binary.provider, binary.provider_sha256, binary.cuda_major)
    return replace(job, site=site, c_api=str(binary.c_api)), env


def run_trials(
    device: Device, binary: Binary, trials: Sequence[Trial], on_cpu: bool = False, breakdown: bool = False
) -> Reply:
    job, env = prepare_ort(device, binary)
    job = replace(job, trials=tuple(trials), device="cpu" if on_cpu else job.device, breakdown=breakdown)
    return run_job(job, env)


def run_job(job: Job, env: dict[str, str]) -> Reply:
    paths = [path for path in sys.path if path and Path(path).resolve() != Path.cwd()]
    with tempfile.TemporaryDirectory(prefix="ortpatch-") as scratch:
        job_file, reply_file = Path(scratch, "job"), Path(scratch, "reply")
        job_file.write_bytes(pickle.dumps(job))
        command = [sys.executable, "-I", "-B", "-c", _BOOTSTRAP, str(job_file), str(reply_file), *paths]
        command.append(str(resources.NATIVE.parents[1]))
        finished = process.run(command, cwd=Path(scratch), env=env, timeout=TIMEOUT_SECONDS)
        if finished.returncode or not reply_file.exists():
            status = finished.returncode
            how = signal.strsignal(-status) if status < 0 else f"status {status}"
            raise OrtpatchError(
                f"The worker process ended early ({how}).\n{process.tail(finished.stdout, 3)}"
            )
        reply: Reply = pickle.loads(reply_file.read_bytes())
    for outcome in reply.outcomes:
        if outcome.error and "fell back" in outcome.error:
            outcome.error += f"\n{process.tail(finished.stdout, 6)}"  # The reason is only logged.
    return reply
