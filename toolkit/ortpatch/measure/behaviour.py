"""Quick questions about a binary, answered by running it on the null device."""

import re
from dataclasses import replace

from ortpatch import catalogue
from ortpatch.cache.store import Store
from ortpatch.config.settings import WorkloadSettings
from ortpatch.fetch.index import Index
from ortpatch.formats.levels import SPEED_VARIABLE
from ortpatch.formats.results import Counts, Sample
from ortpatch.host import cuda
from ortpatch.measure import launch, sampling
from ortpatch.measure.devices import Device, NullDevice
from ortpatch.measure.job import CACHE_SIZE_VARIABLE
from ortpatch.ort import elf
from ortpatch.ort.binary import Binary
from ortpatch.support.errors import OrtpatchError
from ortpatch.support.records import Record
from ortpatch.workloads.benchmark_cases import BenchmarkCase
from ortpatch.workloads.graphs import GraphBuilder
from ortpatch.workloads.sessions import ATTENTION_VARIABLE, SessionSpec, Tensor

_CHECK_RUNS = 4
_AS_SHIPPED = {CACHE_SIZE_VARIABLE: "", ATTENTION_VARIABLE: ""}  # ORT takes an empty one for unset.


class Behaviour(Record):
    """Null-device counts on new shapes: for the vocoder, and apart from those, for attention."""

    convolutions: int
    shape_changes: int
    queries: int
    plans: int
    attention: Counts | None = None  # None if it cannot run attention, as a lean build cannot.

    @property
    def attention_queries(self) -> int:
        return self.attention.queries if self.attention else 0

    @property
    def all_queries(self) -> int:
        return self.queries + self.attention_queries

    def matches(self, other: "Behaviour | None") -> bool:
        """Attention's plans are not compared. ORT's key for them holds uninitialised bytes, so their count
        may differ between two runs of one binary."""
        return other is not None and all(
            getattr(self, name) == getattr(other, name) for name in ("queries", "plans", "attention_queries")
        )

    @property
    def shares_plans(self) -> bool:
        return self.plans < self.convolutions * self.shape_changes


def prepare(index: Index, binary: Binary) -> None:
    """Builds the null libraries beforehand, so that a missing compiler is not blamed on the binary."""
    if binary.cuda_major and binary.cuda_major in cuda.QUERY:
        launch.prepare(NullDevice(index), binary.provider, binary.cuda_major)


def behaviour(index: Index, binary: Binary) -> Behaviour:
    """At the speed level that the binary was made with, even if the caller has set ORTPATCH_SPEED."""
    device = NullDevice(index, {SPEED_VARIABLE: ""})
    case, sample = on_new_shapes(device, binary, "vocoder")
    return Behaviour(
        convolutions=case.convolutions,
        shape_changes=len(case.session_specs[0].runs),
        queries=sum(sample.queries),
        plans=sum(sample.plans),
        attention=attention(device, binary),
    )


def attention(device: Device, binary: Binary) -> Counts | None:
    """As ORT chooses its kernels by itself. None if this binary cannot run attention there."""
    if not elf.strings(binary.provider, b"MultiHeadAttention"):
        return None
    try:
        _, sample = on_new_shapes(device, binary, "attention")
    except OrtpatchError:
        return None
    return sample.attention


def on_new_shapes(device: Device, binary: Binary, workload: str) -> tuple[BenchmarkCase, Sample]:
    settings = WorkloadSettings(patterns=["unique"], runs=_CHECK_RUNS)
    (case,) = catalogue.cases(device.index.store, workload, settings)
    return case, sampling.sample(replace(device, env=device.env | _AS_SHIPPED), binary, case)


def one_convolution(store: Store) -> SessionSpec:
    """With a Tanh, for which ORT needs GPU code of its own."""
    graph = GraphBuilder(0)
    shape = (1, 4, 8, 8)
    outputs = (graph.op("Tanh", graph.conv("x", [4, 4, 3, 3])),)
    feed = (Tensor("x", "float32", shape),)
    return SessionSpec(graph.stored(store, shape, outputs), outputs, warmup=(), runs=(feed,))


def libraries_of_a_run(device: Device, binary: Binary) -> str:
    """The versions of CUDA and cuDNN, once a convolution and a kernel of ORT's own have run on them."""
    spec = one_convolution(device.index.store)
    case = BenchmarkCase("a convolution", "fixed", "", [spec], convolutions=1)
    return " and ".join(sampling.sample(device, binary, case).libraries[:2])


def frontend_version(index: Index, binary: Binary) -> str | None:
    """No string in a provider names its frontend, but the error for a plan that fails to build does.
    So the null device is told to offer no engine config."""
    if not elf.strings(binary.provider, b"cudnn_frontend"):
        return None
    job = launch.prepare_ort(NullDevice(index, {"ORTPATCH_NULL_ENGINE_CONFIGS": "0"}), binary)
    (readings,) = launch.run_sessions(job, [one_convolution(index.store)]).readings
    match = re.search(r'"cudnn_frontend_version":\s*"?([\d.]+)', readings.error or "")
    if not match:
        return None
    if "." in match[1]:
        return match[1]
    number = int(match[1])
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"
