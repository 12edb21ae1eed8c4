"""The work that a build asks of cuDNN, call for call, on the null device."""

import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import onnx
from onnx import TensorProto

from ortpatch import catalogue
from ortpatch.cache.store import Store
from ortpatch.config.settings import WorkloadSettings
from ortpatch.fetch.index import Index
from ortpatch.formats.levels import SPEED_VARIABLE
from ortpatch.measure import launch
from ortpatch.measure.devices import NullDevice
from ortpatch.measure.job import Conditions, Job, Scenario
from ortpatch.ort.binary import Binary
from ortpatch.support import process
from ortpatch.support.errors import InputError, NotObservableError, OrtpatchError
from ortpatch.workloads import conformance
from ortpatch.workloads.graphs import GraphBuilder
from ortpatch.workloads.sessions import SEARCH, SessionSpec, Tensor, bars_tf32

Sessions = dict[str, Scenario]
Transcript = list[tuple[str, ...]]  # The first item of a call is its kind.
_FUSED = {"fuse_conv_bias": "1"}
# Provider options, and how cuDNN behaves.
_FOR_WORKLOADS: dict[str, tuple[dict[str, str], Conditions]] = {
    "plain": ({}, Conditions()),
    "padded 1-D, a cache of 2": ({"cudnn_conv1d_pad_to_nc1d": "1"}, Conditions(cache_size=2)),
    "no cache": ({}, Conditions(cache_size=0)),
    "ORT's default search": ({SEARCH: "EXHAUSTIVE"}, Conditions()),
    "only tensor core plans": ({}, Conditions(tensor_core=3)),
    "fused bias": (_FUSED, Conditions()),
    "fusions fail": (_FUSED, Conditions(refuse_fused=True)),
}
_FOR_CHOICES = _FOR_WORKLOADS | {
    "the quick search": ({SEARCH: "HEURISTIC"}, Conditions(tensor_core=2)),
    "the best is refused": ({}, Conditions(tensor_core=2, refused=1)),
    "nine are refused": ({}, Conditions(candidates=12, tensor_core=10, refused=9)),
    "all are refused": ({}, Conditions(refused=3)),
    "no candidate": ({}, Conditions(candidates=0)),
    "the best has no size": ({}, Conditions(unsized=1)),
    "the best compile": ({}, Conditions(compiled=2)),
    "all compile": ({}, Conditions(compiled=3)),
    "the best are suspect": ({"cudnn_conv_use_max_workspace": "0"}, Conditions(suspect=2)),
    # The real cuDNN 9.29 gives each of these rankings for some convolution on an H100.
    "suspect in the quick search": ({SEARCH: "HEURISTIC"}, Conditions(suspect=2)),
    "quick has only tensor cores": ({}, Conditions(only_tensor_cores_in=("HEURISTIC",))),
    "the same, in the quick search": ({SEARCH: "HEURISTIC"}, Conditions(only_tensor_cores_in=("HEURISTIC",))),
    "both have only tensor cores": ({}, Conditions(only_tensor_cores_in=("HEURISTIC", "EXHAUSTIVE"))),
    "quick has nothing": ({}, Conditions(empty_in=("HEURISTIC",))),
    "nothing in the quick search": ({SEARCH: "HEURISTIC"}, Conditions(empty_in=("HEURISTIC",))),
    "the fallback search": ({SEARCH: "DEFAULT"}, Conditions()),
}


class _Node(NamedTuple):
    op: str
    kind: int = TensorProto.FLOAT
    biased: bool = False
    dilation: int = 1


# They differ only in direction or type.
_LOOKALIKES = [
    _Node(op, kind) for op in ("Conv", "ConvTranspose") for kind in (TensorProto.FLOAT, TensorProto.FLOAT16)
]
# Two that are the same, and others that differ in one thing.
_NEAR_TWINS = [
    *[_Node("Conv", biased=True)] * 2,
    _Node("Conv", biased=True, dilation=2),
    _Node("Conv", TensorProto.FLOAT16, biased=True),
    _Node("ConvTranspose"),  # ORT fails a whole session that would fuse its bias.
]


class Compared(NamedTuple):
    calls: dict[str, int]  # The first build's, by kind.
    differing: list[str]
    held_to_heuristic: bool


def scenarios(store: Store) -> Sessions:
    """Every built-in workload of convolutions under the usual conditions, and `choices`."""
    session_specs = {"lookalikes": _side_by_side(store, _LOOKALIKES)}
    for name in (name for name, kind in catalogue.BUILT_IN.items() if not kind.needs_contrib):
        (case,) = catalogue.cases(store, name, WorkloadSettings(patterns=["alternating"], runs=2))
        session_specs |= zip(
            [answer.name for answer in case.answers] or [name], case.session_specs, strict=True
        )
    return _crossed(session_specs, _FOR_WORKLOADS) | choices(store)


def choices(store: Store) -> Sessions:
    """A small model under every condition that could change which candidate ORT takes."""
    spec = _side_by_side(store, _NEAR_TWINS)
    session_specs = {
        f"twins, TF32 {on}": replace(spec, options={"use_tf32": f"{on == 'on':d}"}) for on in ("on", "off")
    }
    return _crossed(session_specs, _FOR_CHOICES)


def _crossed(
    session_specs: dict[str, SessionSpec], conditions: dict[str, tuple[dict[str, str], Conditions]]
) -> Sessions:
    found = {}
    for (title, (options, condition)), (name, spec) in itertools.product(
        conditions.items(), session_specs.items()
    ):
        # The last shape comes twice, as a run that changes nothing relies on what the one before left.
        runs = (*spec.warmup, *spec.runs, spec.runs[-1])
        changed = replace(
            spec, runs=runs, options=spec.options | options, deterministic=condition.suspect > 0
        )
        found[f"{name}; {title}"] = Scenario(changed, condition)
    return found


def _side_by_side(store: Store, nodes: list[_Node]) -> SessionSpec:
    """A model whose nodes all read its input, and give one output shape."""
    graph, outputs = GraphBuilder(0), []
    for op, kind, biased, dilation in nodes:
        names = ["x", graph.normal([8, 8, 3], 1), *([graph.normal([8], 1)] if biased else [])]
        inputs = (graph.op("Cast", name, to=kind) for name in names)
        dilations = {"dilations": [dilation]} if dilation > 1 else {}
        result = graph.op(op, *inputs, pads=[dilation] * 2, **dilations)
        outputs.append(graph.op("Cast", result, to=TensorProto.FLOAT))
    runs = tuple((Tensor("x", "float32", (1, 8, length)),) for length in (12, 9, 12))
    return SessionSpec(graph.stored(store, [1, 8, "t"], outputs), tuple(outputs), (), runs)


def compare(
    index: Index, first: Binary, second: Binary, sessions: Sessions, claims: Mapping[str, str] = {}
) -> Compared:
    """If only one is `fastest`, the other is asked for what that level promises."""
    uneven = (first.speed == "fastest") != (second.speed == "fastest")
    asked = [
        (build, [_as_fastest(s) if uneven and build.speed != "fastest" else s for s in sessions.values()])
        for build in (first, second)
    ]
    ours, theirs = transcribe(index, asked, claims)
    differing = [name for name, one, other in zip(sessions, ours, theirs, strict=True) if one != other]
    return Compared(Counter(call[0] for calls in ours for call in calls), differing, uneven)


def transcribe(
    index: Index, asked: list[tuple[Binary, list[Scenario]]], claims: Mapping[str, str] = {}
) -> list[list[Transcript]]:
    """For each build, the calls of each of its sessions. `claims` are the null device's variables."""
    jobs = [
        launch.prepare_ort(NullDevice(index, {SPEED_VARIABLE: "", **claims, **conformance.FILLED_HEAP}), b)
        for b, _ in asked
    ]
    if not all(job.site for job in jobs):  # The two interfaces allocate differently, so all must use one.
        if not all(build.c_api for build, _ in asked):
            raise InputError(
                "One build has no module for this Python, and the other has no libonnxruntime.so.",
                "Give two wheels for this Python, or two C API archives.",
            )
        jobs = [replace(job, site=None) for job in jobs]
    attachers = [launch.native_library(index, build.platform, "attach") for build, _ in asked]
    with process.pool(len(jobs)) as pool:
        return list(pool.map(_transcribe, attachers, jobs, [sessions for _, sessions in asked]))


def _as_fastest(scenario: Scenario) -> Scenario:
    """The search that `fastest` ends in, with those candidates refused that it passes over."""
    spec, given = scenario
    asked, is_exact = spec.options.get(SEARCH, "EXHAUSTIVE"), bars_tf32(spec.options)
    all_compile = given.compiled >= given.candidates
    is_quick = asked == "EXHAUSTIVE" and not all_compile and not _is_transposed_in_3d(spec)
    order = ["HEURISTIC" if is_quick else asked, asked, "EXHAUSTIVE", "DEFAULT"]
    useless = {*given.empty_in, *(given.only_tensor_cores_in if is_exact else ())}
    search = next(one for one in order if one not in useless)
    passed_over = [given.refused, 0 if all_compile else given.compiled]
    if search != asked:
        passed_over.append(given.suspect)
    if is_exact and given.refuse_fused:  # Stock drops its filter with the fusion.
        passed_over.append(given.tensor_core)
    options = spec.options | {SEARCH: search}
    return Scenario(replace(spec, options=options), replace(given, refused=max(passed_over)))


def _is_transposed_in_3d(spec: SessionSpec) -> bool:
    if len(spec.runs[0][0].shape) != 5:
        return False
    nodes = onnx.load(spec.model, load_external_data=False).graph.node
    return any(node.op_type == "ConvTranspose" for node in nodes)


def _transcribe(attacher: Path, job: Job, sessions: list[Scenario]) -> list[Transcript]:
    result, printed = launch.call(job, f"{launch.WORKER}.transcriber:transcribe", str(attacher), sessions)
    transcribed: list[Transcript] = result
    if "Traceback" in printed:  # ctypes only prints what a callback raises.
        raise OrtpatchError(f"The calls to cuDNN could not be transcribed.\n{process.tail(printed, 3)}")
    if not all(transcribed) or not any(call[0] == "execute" for calls in transcribed for call in calls):
        raise NotObservableError(
            "Convolutions did not reach cuDNN, so agreement would mean nothing.",
            "Use a build of ORT 1.20 or later that runs on the null device; `ortpatch inspect` tells.",
        )
    return transcribed
