"""The work that a build asks of cuDNN, call for call, on the null device."""

import itertools
from dataclasses import replace

from onnx import TensorProto

from ortpatch import process
from ortpatch.cache.store import Store
from ortpatch.config.settings import WorkloadSettings
from ortpatch.errors import NotObservableError, OrtpatchError
from ortpatch.fetch.index import Index
from ortpatch.measure import launch
from ortpatch.measure.devices import NullDevice
from ortpatch.measure.job import Scenario
from ortpatch.records import Binary
from ortpatch.workloads import catalogue, conformance
from ortpatch.workloads.graphs import GraphBuilder
from ortpatch.workloads.trials import SEARCH, Tensor, Trial

_CANDIDATES = 3
# Provider options, then the other fields of a `Scenario`.
_CONDITIONS: dict[str, tuple[dict[str, str], int, bool, int]] = {
    "plain": ({}, 1, False, 512),
    "padded 1-D, a cache of 2": ({"cudnn_conv1d_pad_to_nc1d": "1"}, 1, False, 2),
    "no cache": ({}, 1, False, 0),
    "ORT's default search": ({SEARCH: "EXHAUSTIVE"}, 1, False, 512),
    "only tensor core plans": ({}, _CANDIDATES, False, 512),
    "fused bias": ({"fuse_conv_bias": "1"}, 1, False, 512),
    "fusions fail": ({"fuse_conv_bias": "1"}, 1, True, 512),
}


def scenarios(store: Store) -> dict[str, Scenario]:
    """Every built-in workload under every condition."""
    trials = {"lookalikes": _lookalikes(store)}
    for name in catalogue.BUILT_IN:
        (cell,) = catalogue.cells(store, name, WorkloadSettings(patterns=["alternating"], runs=2))
        trials |= zip([answer.name for answer in cell.answers] or [name], cell.trials, strict=True)
    found = {}
    for (condition, (options, *rest)), (name, trial) in itertools.product(
        _CONDITIONS.items(), trials.items()
    ):
        # The last shape comes twice, as a run that changes nothing relies on what the one before left.
        runs = (*trial.warmup, *trial.runs, trial.runs[-1])
        changed = replace(trial, runs=runs, options=trial.options | options)
        found[f"{name}; {condition}"] = Scenario._make([changed, *rest])
    return found


def _lookalikes(store: Store) -> Trial:
    """Nodes with equal dimensions, that differ only in direction or type."""
    graph, outputs = GraphBuilder(0), []
    for op, kind in itertools.product(("Conv", "ConvTranspose"), (TensorProto.FLOAT, TensorProto.FLOAT16)):
        inputs = (graph.op("Cast", name, to=kind) for name in ("x", graph.normal([8, 8, 3], 1)))
        outputs.append(graph.op("Cast", graph.op(op, *inputs, pads=[1, 1]), to=TensorProto.FLOAT))
    runs = tuple((Tensor("x", "float32", (1, 8, length)),) for length in (12, 9, 12))
    return Trial(graph.stored(store, [1, 8, "t"], outputs), tuple(outputs), (), runs)


def record(index: Index, binary: Binary, sessions: dict[str, Scenario]) -> dict[str, list[tuple[str, ...]]]:
    """Each session's calls. The first item of a call is its kind."""
    device = NullDevice(index, {"ORTPATCH_NULL_CANDIDATES": str(_CANDIDATES), **conformance.FILLED_HEAP})
    job = launch.prepare_ort(device, binary, needs_module=True)
    attacher, task = str(launch.native_library(index, "attach")), f"{launch.WORKER}.recorder:record"
    recorded, printed = launch.call(job, task, attacher, list(sessions.values()))
    if "Traceback" in printed:  # ctypes only prints what a callback raises.
        raise OrtpatchError(f"The calls to cuDNN could not be recorded.\n{process.tail(printed, 3)}")
    if not all(recorded) or not any(call[0] == "execute" for calls in recorded for call in calls):
        raise NotObservableError(
            "Convolutions did not reach cuDNN, so agreement would mean nothing.",
            "Use a build of ORT 1.20 or later that runs on the null device; `ortpatch inspect` tells.",
        )
    return dict(zip(sessions, recorded, strict=True))
