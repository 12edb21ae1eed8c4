"""Quick questions about a binary, answered by running it on the null device."""

import re
import tempfile
from pathlib import Path

from ortpatch.config.settings import WorkloadSettings
from ortpatch.fetch.index import Index
from ortpatch.measure import sampling
from ortpatch.measure.devices import NullDevice
from ortpatch.measure.launch import run_trials
from ortpatch.records import Binary, Record
from ortpatch.workloads import catalogue
from ortpatch.workloads.graphs import GraphBuilder
from ortpatch.workloads.trials import Tensor, Trial

_CHECK_RUNS = 4


class Behaviour(Record):
    """Null-device counts for the vocoder on new shapes."""

    convolutions: int
    shape_changes: int
    queries: int
    plans: int


def behaviour(index: Index, binary: Binary) -> Behaviour:
    (cell,) = catalogue.cells(index.store, "vocoder", WorkloadSettings(patterns=["unique"], runs=_CHECK_RUNS))
    sample = sampling.sample(NullDevice(index), binary, cell)
    return Behaviour(
        convolutions=cell.model.convolutions,
        shape_changes=len(cell.trial.runs),
        queries=sum(sample.queries),
        plans=sum(sample.plans),
    )


def save_one_convolution(path: Path) -> str:
    """Its input is `x`, of shape 1 x 4 x 8 x 8. Returns its output's name."""
    graph = GraphBuilder(0)
    output = graph.conv("x", [4, 4, 3, 3])
    graph.save(path, [1, 4, 8, 8], [output])
    return output


def frontend_version(index: Index, binary: Binary) -> str | None:
    """No string in a provider names its frontend, but the error for a plan that fails to build does."""
    with tempfile.TemporaryDirectory(prefix="ortpatch-") as scratch:
        path = Path(scratch, "conv.onnx")
        output = save_one_convolution(path)
        trial = Trial(str(path), (output,), (), ((Tensor("x", "float32", (1, 4, 8, 8)),),))
        reply = run_trials(NullDevice(index, {"ORTPATCH_NULL_CANDIDATES": "0"}), binary, [trial])
    match = re.search(r'"cudnn_frontend_version":\s*"?([\d.]+)', reply.outcomes[0].error or "")
    if not match:
        return None
    if "." in match[1]:
        return match[1]
    number = int(match[1])
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"
