"""Screens a frontend's headers without building ORT, with `native/counters/frontend_probe.cc`."""

import os
import re
import shutil
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pydantic import computed_field

from ortpatch.fetch.index import Index
from ortpatch.host import compilers, cuda
from ortpatch.measure import launch
from ortpatch.measure.devices import Device
from ortpatch.measure.job import Readings
from ortpatch.source.trees import File, Tree
from ortpatch.support import platforms, process, progress, resources
from ortpatch.support.errors import NotObservableError, OrtpatchError
from ortpatch.support.files import key_of
from ortpatch.support.printable import quoted
from ortpatch.support.records import Record

GRAPHS = 100
ATTENTION_GRAPHS = 20  # Fewer, since on a GPU each plan takes up to 100 ms.
_HEADERS = ("cuda_runtime.h", "crt/host_config.h", "nvrtc.h", "cudnn.h")


class GraphCounts(Record):
    """The queries of all graphs of one kind, and on a GPU the median time of one."""

    graphs: int = GRAPHS
    queries: int | None = None  # None is unknown, and `message` says why.
    queries_with_sm_version: int | None = None
    graph_ms: float | None = None
    graph_ms_with_sm_version: float | None = None
    message: str = ""


class Screening(GraphCounts):
    """Its own counts, and its status, are those of convolutions."""

    version: str
    folder: str | None = None
    patches: list[str]
    device: str
    status: str = "ok"
    attention: GraphCounts = GraphCounts(graphs=ATTENTION_GRAPHS)

    @property
    def name(self) -> str:
        return self.version if self.folder is None else f"{quoted(self.folder)} ({self.version})"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def clean(self) -> bool | None:
        """Whether neither kind of graph queries without `set_sm_version`. None is unknown."""
        if self.queries or self.attention.queries:
            return False
        if self.queries is None or self.attention.queries is None:
            return None
        return True


class CompileError(OrtpatchError):
    """The compiler refused a probe."""


def count_convolutions(device: Device, frontend: Tree, name: str) -> GraphCounts:
    """It leaves attention out of the probe, which then compiles sooner."""
    probe, major = _compiled(device.index, frontend, name, with_attention=False)
    return _convolutions(device, probe, major)


def count_both(device: Device, frontend: Tree, name: str) -> tuple[GraphCounts, GraphCounts]:
    """Convolutions' counts, and attention's. What stops only attention makes only its counts unknown."""
    try:
        probe, major = _compiled(device.index, frontend, name, with_attention=True)
    except CompileError as error:
        return count_convolutions(device, frontend, name), _unknown_attention(error)
    convolutions = _convolutions(device, probe, major)
    try:
        return convolutions, _attention(device, probe, major)
    except OrtpatchError as error:
        return convolutions, _unknown_attention(error)


def _unknown_attention(error: OrtpatchError) -> GraphCounts:
    return GraphCounts(graphs=ATTENTION_GRAPHS, message=error.cause)


def _convolutions(device: Device, probe: Path, major: int) -> GraphCounts:
    without, with_version = _run(device, probe, major, GRAPHS, "probe_graph")
    if not all(run.plans for run in without.runs + with_version.runs):
        raise NotObservableError("The counter did not see every convolution get a plan from cuDNN.")
    return _counts(device, without, with_version)


def _attention(device: Device, probe: Path, major: int) -> GraphCounts:
    without, with_version = _run(device, probe, major, ATTENTION_GRAPHS, "probe_attention")
    # A frontend queries up to its last step, so a graph that stopped short of a plan may count too few.
    if not all(run.attention_plans for run in without.runs + with_version.runs):
        raise NotObservableError("The counter did not see every attention graph get a plan from cuDNN.")
    return _counts(device, without, with_version)


def _run(device: Device, probe: Path, major: int, graphs: int, function: str) -> list[Readings]:
    reply = launch.run_probe(device, probe, major, graphs, function)
    error = reply.readings[0].error
    if error:
        raise OrtpatchError(f"The frontend could not build a graph: {error}")
    if not reply.live:
        raise NotObservableError("The counter did not see the probe reach CUDA.")
    return reply.readings


def _counts(device: Device, without: Readings, with_version: Readings) -> GraphCounts:
    return GraphCounts(
        graphs=len(without.runs),
        queries=sum(run.queries for run in without.runs),
        queries_with_sm_version=sum(run.queries for run in with_version.runs),
        graph_ms=statistics.median(without.run_ms) if device.computes else None,
        graph_ms_with_sm_version=statistics.median(with_version.run_ms) if device.computes else None,
    )


def _compiled(index: Index, frontend: Tree, name: str, with_attention: bool) -> tuple[Path, int]:
    """The probe, and the major version of CUDA that it is for."""
    includes, major = cuda_headers(index)
    source = resources.NATIVE / "counters/frontend_probe.cc"
    defines = ["WITH_ATTENTION"] if with_attention else []
    # The key and the compiler get the same bytes, even if the user edits a header meanwhile.
    headers = {header: frontend.read(header) for header in frontend.names("include")}

    def fill(folder: Path) -> None:
        with progress.step(f"Compiling against frontend {name}"), tempfile.TemporaryDirectory() as scratch:
            for header, content in headers.items():
                if content is not None:
                    File(content=content).create(Path(scratch, header))
            compile_probe(source, [Path(scratch, "include"), *includes], folder / "probe.so", defines)

    key = key_of("probe", headers, includes, source.read_bytes(), defines, os.environ.get("CXX"))
    return index.store.file("native", platforms.this().keyed(key), fill), major


def compile_probe(source: Path, includes: Sequence[Path], output: Path, defines: Sequence[str] = ()) -> None:
    # Unoptimised and without JSON, it compiles several times faster. That does not skew the times, since
    # a graph spends its time inside cuDNN.
    flags = ["-std=c++17", "-O0", "-w", "-s", "-shared", "-fPIC", "-fvisibility=hidden"]
    flags += [f"-D{name}" for name in ("CUDNN_FRONTEND_SKIP_JSON_LIB", *defines)]
    flags += [f"-I{folder}" for folder in includes]
    for header in ("cstdint", "cuda_runtime.h", "nvrtc.h"):
        flags += ["-include", header]
    finished = process.run([*compilers.cxx(), *flags, source, "-o", output])
    if finished.returncode:
        printed = finished.stdout
        for folder in (*includes, source.parent):  # These folders are ours, and some are gone by now.
            printed = printed.replace(f"{folder}/", "")
        errors = [line for line in printed.splitlines() if "error:" in line][:3]
        output_shown = process.tail("\n".join(errors) or printed)
        raise CompileError(
            f"The probe does not compile with these headers.\n{output_shown}",
            "Check any patches or edits, or choose another frontend version.",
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
