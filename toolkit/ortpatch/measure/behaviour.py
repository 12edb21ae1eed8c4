"""Quick questions about a binary, answered by running it on the null device."""

import re

from ortpatch.cache.store import Store
from ortpatch.config.settings import WorkloadSettings
from ortpatch.fetch.index import Index
from ortpatch.measure import launch, sampling
from ortpatch.measure.devices import NullDevice
from ortpatch.measure.job import CACHE_SIZE_VARIABLE
from ortpatch.records import SPEED_VARIABLE, Behaviour, Binary
from ortpatch.workloads import catalogue
from ortpatch.workloads.graphs import GraphBuilder
from ortpatch.workloads.trials import Tensor, Trial

_CHECK_RUNS = 4


def behaviour(index: Index, binary: Binary, speed: bool = True) -> Behaviour:
    """With any speed repair on or off, whatever the caller's environment says."""
    env = {SPEED_VARIABLE: "" if speed else "off", CACHE_SIZE_VARIABLE: ""}
    (cell,) = catalogue.cells(index.store, "vocoder", WorkloadSettings(patterns=["unique"], runs=_CHECK_RUNS))
    sample = sampling.sample(NullDevice(index, env), binary, cell)
    return Behaviour(
        convolutions=cell.convolutions,
        shape_changes=len(cell.trials[0].runs),
        queries=sum(sample.queries),
        plans=sum(sample.plans),
    )


def one_convolution(store: Store) -> Trial:
    graph, shape = GraphBuilder(0), (1, 4, 8, 8)
    outputs = (graph.conv("x", [4, 4, 3, 3]),)
    return Trial(graph.stored(store, shape, outputs), outputs, (), ((Tensor("x", "float32", shape),),))


def frontend_version(index: Index, binary: Binary) -> str | None:
    """No string in a provider names its frontend, but the error for a plan that fails to build does."""
    job = launch.prepare_ort(NullDevice(index, {"ORTPATCH_NULL_CANDIDATES": "0"}), binary)
    (readings,) = launch.run_trials(job, [one_convolution(index.store)]).readings
    match = re.search(r'"cudnn_frontend_version":\s*"?([\d.]+)', readings.error or "")
    if not match:
        return None
    if "." in match[1]:
        return match[1]
    number = int(match[1])
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"
