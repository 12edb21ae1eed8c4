"""Screens a frontend's headers without building ORT, with `native/counters/frontend_probe.cc`."""

import os
import re
import shutil
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ortpatch.fetch.index import Index
from ortpatch.host import compilers, cuda
from ortpatch.measure import launch
from ortpatch.measure.devices import Device
from ortpatch.source.mirror import mirror
from ortpatch.source.trees import Tree
from ortpatch.support import platforms, process, progress, resources
from ortpatch.support.errors import NotObservableError, OrtpatchError
from ortpatch.support.files import key_of
from ortpatch.support.records import Record

GRAPHS = 100
_HEADERS = ("cuda_runtime.h", "crt/host_config.h", "nvrtc.h", "cudnn.h")


class Screening(Record):
    version: str
    patches: list[str]
    device: str
    status: str = "ok"
    message: str = ""
    graphs: int = GRAPHS
    queries: int | None = None
    queries_with_sm_version: int | None = None
    graph_ms: float | None = None
    graph_ms_with_sm_version: float | None = None


def screen(device: Device, frontend: Tree, version: str, patches: Sequence[str]) -> Screening:
    index = device.index
    includes, major = cuda_headers(index)
    source = resources.NATIVE / "counters/frontend_probe.cc"
    inputs = (index.store.folder_contents(frontend.root), frontend.changes, includes, source.read_bytes())

    def fill(folder: Path) -> None:
        with progress.step(f"Compiling against frontend {version}"), tempfile.TemporaryDirectory() as scratch:
            mirror(index.store, frontend, Path(scratch))
            compile_probe(source, [Path(scratch, "include"), *includes], folder / "probe.so")

    key = platforms.this().keyed(key_of("probe", inputs, os.environ.get("CXX")))
    probe = index.store.file("native", key, fill)
    reply = launch.run_probe(device, probe, major, GRAPHS)
    error = reply.readings[0].error
    if error:
        raise OrtpatchError(f"Frontend {version} could not build a graph: {error}")
    if not reply.live or not all(run.plans for readings in reply.readings for run in readings.runs):
        raise NotObservableError(f"The counter did not see frontend {version} reach CUDA and cuDNN.")
    without, with_version = reply.readings
    return Screening(
        version=version,
        patches=list(patches),
        device=device.name,
        queries=sum(run.queries for run in without.runs),
        queries_with_sm_version=sum(run.queries for run in with_version.runs),
        graph_ms=statistics.median(without.run_ms) if device.computes else None,
        graph_ms_with_sm_version=statistics.median(with_version.run_ms) if device.computes else None,
    )


def compile_probe(source: Path, includes: Sequence[Path], output: Path) -> None:
    # Unoptimised and without JSON, it compiles several times faster. That does not skew the times, since
    # a graph spends its time inside cuDNN.
    flags = ["-std=c++17", "-O0", "-w", "-s", "-shared", "-fPIC", "-fvisibility=hidden"]
    flags += ["-DCUDNN_FRONTEND_SKIP_JSON_LIB", *(f"-I{folder}" for folder in includes)]
    for header in ("cstdint", "cuda_runtime.h", "nvrtc.h"):
        flags += ["-include", header]
    finished = process.run([*compilers.cxx(), *flags, source, "-o", output])
    if finished.returncode:
        errors = [line for line in finished.stdout.splitlines() if "error" in line][:3]
        output_shown = process.tail("\n".join(errors) or finished.stdout)
        raise OrtpatchError(
            f"The headers do not compile.\n{output_shown}",
            "Check the patches, or choose another frontend version.",
        )


def cuda_headers(index: Index) -> tuple[list[Path], int]:
    """Include folders for CUDA and cuDNN, the host's if it has them all, and their CUDA major version."""
    prefixes = cuda.host_prefixes()
    paths = {header: cuda.find(header, prefixes) for header in _HEADERS}
    runtime = paths["cuda_runtime.h"]
    if runtime:
        api = runtime.with_name("cuda_runtime_api.h").read_text()
        version = re.search(r"define CUDART_VERSION\s+(1[23])\d{3}", api)
        if version and all(paths.values()):
            includes = [Path(str(path).removesuffix(header)) for header, path in paths.items()]
            return list(dict.fromkeys(includes)), int(version[1])
    packages = cuda.locked(index, 13, "headers", _drop_libraries)
    return [packages / "cu13" / "include", packages / "cudnn" / "include"], 13


def _drop_libraries(folder: Path) -> None:
    for libraries in folder.glob("nvidia/*/lib"):
        shutil.rmtree(libraries)
