"""Quick questions about a binary, answered by running it on the null device."""

import re
from dataclasses import replace

from ortpatch import catalogue, elf
from ortpatch.cache.store import Store
from ortpatch.config.settings import WorkloadSettings
from ortpatch.errors import OrtpatchError
from ortpatch.fetch.index import Index
from ortpatch.formats.results import Counts, Sample
from ortpatch.host import cuda
from ortpatch.levels import SPEED_VARIABLE
from ortpatch.measure import launch, sampling
from ortpatch.measure.devices import Device, NullDevice
from ortpatch.measure.job import CACHE_SIZE_VARIABLE
from ortpatch.values.binaries import Behaviour, Binary
from ortpatch.workloads.cells import Cell
from ortpatch.workloads.graphs import GraphBuilder
from ortpatch.workloads.trials import ATTENTION_VARIABLE, Tensor, Trial

_CHECK_RUNS = 4
_AS_SHIPPED = {CACHE_SIZE_VARIABLE: "", ATTENTION_VARIABLE: ""}  # ORT takes an empty one for unset.


def prepare(index: Index, binary: Binary) -> None:
    """Makes what the null device needs, so that a lack of ours is never taken for a fault of the binary."""
    if binary.cuda_major in cuda.QUERY and binary.cuda_major:
        launch.prepare(NullDevice(index), binary.provider, binary.cuda_major)


def behaviour(index: Index, binary: Binary) -> Behaviour:
    """At the level of its repair, whatever the caller's environment says."""
    device = NullDevice(index, {SPEED_VARIABLE: ""})
    cell, sample = on_new_shapes(device, binary, "vocoder")
    return Behaviour(
        convolutions=cell.convolutions,
        shape_changes=len(cell.trials[0].runs),
        queries=sum(sample.queries),
        plans=sum(sample.plans),
        attention=attention(device, binary),
    )


def attention(device: Device, binary: Binary) -> Counts | None:
    """As ORT chooses its kernels by itself. None if this binary cannot run attention there."""
    if not elf.strings(binary.provider, b"MultiHeadAttention"):
        return None
    try:
        return on_new_shapes(device, binary, "attention")[1].attention
    except OrtpatchError:
        return None


def on_new_shapes(device: Device, binary: Binary, workload: str) -> tuple[Cell, Sample]:
    settings = WorkloadSettings(patterns=["unique"], runs=_CHECK_RUNS)
    (cell,) = catalogue.cells(device.index.store, workload, settings)
    return cell, sampling.sample(replace(device, env=device.env | _AS_SHIPPED), binary, cell)


def one_convolution(store: Store) -> Trial:
    """With a Tanh, for which ORT needs GPU code of its own."""
    graph, shape = GraphBuilder(0), (1, 4, 8, 8)
    outputs = (graph.op("Tanh", graph.conv("x", [4, 4, 3, 3])),)
    return Trial(graph.stored(store, shape, outputs), outputs, (), ((Tensor("x", "float32", shape),),))


def libraries_of_a_run(device: Device, binary: Binary) -> str:
    """The versions of CUDA and cuDNN, once a convolution and a kernel of ORT's own have run on them."""
    trial = one_convolution(device.index.store)
    sample = sampling.sample(device, binary, Cell("a convolution", "fixed", "", [trial], convolutions=1))
    return " and ".join(sample.libraries[:2])


def frontend_version(index: Index, binary: Binary) -> str | None:
    """No string in a provider names its frontend, but the error for a plan that fails to build does."""
    if not elf.strings(binary.provider, b"cudnn_frontend"):
        return None
    job = launch.prepare_ort(NullDevice(index, {"ORTPATCH_NULL_CANDIDATES": "0"}), binary)
    (readings,) = launch.run_trials(job, [one_convolution(index.store)]).readings
    match = re.search(r'"cudnn_frontend_version":\s*"?([\d.]+)', readings.error or "")
    if not match:
        return None
    if "." in match[1]:
        return match[1]
    number = int(match[1])
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"
