"""The work that a build asks of cuDNN, call for call, on the null device."""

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
from ortpatch.measure.job import CHOICE_CACHE_VARIABLE, Conditions, Job, Scenario
from ortpatch.ort.binary import Binary
from ortpatch.support import process
from ortpatch.support.errors import InputError, NotObservableError, OrtpatchError
from ortpatch.workloads import conformance
from ortpatch.workloads.graphs import GraphBuilder
from ortpatch.workloads.sessions import SEARCH, SessionSpec, Tensor, bars_tf32

Sessions = dict[str, Scenario]  # By title.
Transcript = list[tuple[str, ...]]  # The first item of a call is its kind.
_FUSED = {"fuse_conv_bias": "1"}
_Settings = dict[str, tuple[dict[str, str], Conditions]]  # By title: provider options, and how cuDNN behaves.
_FOR_WORKLOADS: _Settings = {
    "plain": ({}, Conditions()),
    "padded 1-D, a cache of 2": ({"cudnn_conv1d_pad_to_nc1d": "1"}, Conditions(cache_size=2)),
    "no cache": ({}, Conditions(cache_size=0)),
    "ORT's default search": ({SEARCH: "EXHAUSTIVE"}, Conditions()),
    "only tensor core plans": ({}, Conditions(tensor_core=3)),
    "fused bias": (_FUSED, Conditions()),
    "fusions fail": (_FUSED, Conditions(refuse_fused=True)),
}
_FOR_CHOICES = _FOR_WORKLOADS | {
    "mode A": ({SEARCH: "HEURISTIC"}, Conditions(tensor_core=2)),
    "the best is refused": ({}, Conditions(tensor_core=2, refused=1)),
    "nine are refused": ({}, Conditions(engine_configs=12, tensor_core=10, refused=9)),
    "all are refused": ({}, Conditions(refused=3)),
    "no engine config": ({}, Conditions(engine_configs=0)),
    "the best has no size": ({}, Conditions(unsized=1)),
    "the best compile": ({}, Conditions(compiled=2)),
    "all compile": ({}, Conditions(compiled=3)),
    "the best are suspect": ({"cudnn_conv_use_max_workspace": "0"}, Conditions(suspect=2)),
    # The real cuDNN 9.29 gives each of these rankings for some convolution on an H100.
    "suspect in mode A": ({SEARCH: "HEURISTIC"}, Conditions(suspect=2)),
    "mode A has only tensor cores": ({}, Conditions(only_tensor_cores_in=("HEURISTIC",))),
    "the same, in mode A": ({SEARCH: "HEURISTIC"}, Conditions(only_tensor_cores_in=("HEURISTIC",))),
    "both have only tensor cores": ({}, Conditions(only_tensor_cores_in=("HEURISTIC", "EXHAUSTIVE"))),
    "mode A has nothing": ({}, Conditions(empty_in=("HEURISTIC",))),
    "nothing in mode A": ({SEARCH: "HEURISTIC"}, Conditions(empty_in=("HEURISTIC",))),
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
# Two that may share a plan, and others that differ from them in one thing, and must not.
_NEARLY_EQUAL = [
    *[_Node("Conv", biased=True)] * 2,
    _Node("Conv", biased=True, dilation=2),
    _Node("Conv", TensorProto.FLOAT16, biased=True),
    _Node("ConvTranspose"),  # ORT fails a whole session that would fuse its bias.
]


class Compared(NamedTuple):
    calls: dict[str, int]  # The first build's, by kind.
    differing: list[str]
    held_to_heuristic: bool  # One build is `fastest`, so the other ran ORT's HEURISTIC search.


def scenarios(store: Store) -> Sessions:
    """Every built-in workload of convolutions under the usual conditions, and `choices`."""
    session_specs = {"lookalikes": _side_by_side(store, _LOOKALIKES)}
    for name, kind in catalogue.BUILT_IN.items():
        if kind.needs_contrib:
            continue
        (case,) = catalogue.cases(store, name, WorkloadSettings(patterns=["alternating"], runs=2))
        titles = [answer.name for answer in case.answers] or [name]
        session_specs.update(zip(titles, case.session_specs, strict=True))
    return _crossed(session_specs, _FOR_WORKLOADS) | choices(store)


def choices(store: Store) -> Sessions:
    """A small model under every condition that could change which engine config ORT takes."""
    spec = _side_by_side(store, _NEARLY_EQUAL)
    session_specs = {
        "nearly equal, TF32 on": replace(spec, options={"use_tf32": "1"}),
        "nearly equal, TF32 off": replace(spec, options={"use_tf32": "0"}),
    }
    return _crossed(session_specs, _FOR_CHOICES)


def _crossed(session_specs: dict[str, SessionSpec], settings: _Settings) -> Sessions:
    sessions = {}
    for title, (options, conditions) in settings.items():
        for name, spec in session_specs.items():
            # The last shape comes twice. On a repeated shape ORT reuses a node's state, which must be right.
            runs = (*spec.warmup, *spec.runs, spec.runs[-1])
            changed = replace(
                spec, runs=runs, options=spec.options | options, deterministic=conditions.suspect > 0
            )
            sessions[f"{name}; {title}"] = Scenario(changed, conditions)
    return sessions


def _side_by_side(store: Store, nodes: list[_Node]) -> SessionSpec:
    """A model whose nodes all read its input, and give one output shape."""
    graph = GraphBuilder(0)
    outputs = []
    for op, kind, biased, dilation in nodes:
        names = ["x", graph.normal([8, 8, 3], 1)]
        if biased:
            names.append(graph.normal([8], 1))
        inputs = [graph.op("Cast", name, to=kind) for name in names]
        dilations = {"dilations": [dilation]} if dilation > 1 else {}
        result = graph.op(op, *inputs, pads=[dilation] * 2, **dilations)
        outputs.append(graph.op("Cast", result, to=TensorProto.FLOAT))
    runs = tuple((Tensor("x", "float32", (1, 8, length)),) for length in (12, 9, 12))
    return SessionSpec(graph.stored(store, [1, 8, "t"], outputs), tuple(outputs), (), runs)


def compare(
    index: Index, first: Binary, second: Binary, sessions: Sessions, claims: Mapping[str, str] = {}
) -> Compared:
    """`fastest` is meant to choose other plans than stock. So if only one build has that level, the other
    is given the options and conditions under which it should choose the same."""
    only_one_is_fastest = (first.speed == "fastest") != (second.speed == "fastest")
    asked = []
    for build in (first, second):
        if only_one_is_fastest and build.speed != "fastest":
            asked.append((build, [_as_fastest(scenario) for scenario in sessions.values()]))
        else:
            asked.append((build, list(sessions.values())))
    of_first, of_second = transcribe(index, asked, claims)
    differing = [title for title, a, b in zip(sessions, of_first, of_second, strict=True) if a != b]
    calls = Counter(call[0] for transcript in of_first for call in transcript)
    return Compared(calls, differing, held_to_heuristic=only_one_is_fastest)


def transcribe(
    index: Index, asked: list[tuple[Binary, list[Scenario]]], claims: Mapping[str, str] = {}
) -> list[list[Transcript]]:
    """For each build, the calls of each of its sessions. `claims` are the null device's variables."""
    builds = [build for build, _ in asked]
    defaults = {SPEED_VARIABLE: "", CHOICE_CACHE_VARIABLE: ""}
    device = NullDevice(index, {**defaults, **claims, **conformance.FILLED_HEAP})
    jobs = [launch.prepare_ort(device, build) for build in builds]
    # The Python package and the C API allocate differently, so their transcripts would never agree.
    if not all(job.site for job in jobs):
        if not all(build.c_api for build in builds):
            raise InputError(
                "One build has no module for this Python, and the other has no libonnxruntime.so.",
                "Give two wheels for this Python, or two C API archives.",
            )
        jobs = [replace(job, site=None) for job in jobs]
    attachers = [launch.native_library(index, build.platform, "attach") for build in builds]
    with process.pool(len(jobs)) as pool:
        return list(pool.map(_transcribe, attachers, jobs, [sessions for _, sessions in asked]))


def _as_fastest(scenario: Scenario) -> Scenario:
    """The search that `fastest` ends in, with those engine configs refused that it passes over."""
    spec, conditions = scenario
    asked = spec.options.get(SEARCH, "EXHAUSTIVE")
    bars_tensor_cores = bars_tf32(spec.options)
    all_compile = conditions.compiled >= conditions.engine_configs

    # ORT's EXHAUSTIVE is cuDNN's heuristic mode B, and its HEURISTIC is mode A.
    order = [asked, "EXHAUSTIVE", "DEFAULT"]
    if asked == "EXHAUSTIVE" and not all_compile and not _is_transposed_in_3d(spec):
        order.insert(0, "HEURISTIC")
    fruitless = set(conditions.empty_in)
    if bars_tensor_cores:
        fruitless.update(conditions.only_tensor_cores_in)
    search = next(search for search in order if search not in fruitless)

    passed_over = [conditions.refused]
    if not all_compile:
        passed_over.append(conditions.compiled)
    if search != asked:
        passed_over.append(conditions.suspect)
    # Where ORT gives up a fusion, it also drops its filter against tensor cores. `fastest` does not.
    if bars_tensor_cores and conditions.refuse_fused:
        passed_over.append(conditions.tensor_core)
    options = spec.options | {SEARCH: search}
    return Scenario(replace(spec, options=options), replace(conditions, refused=max(passed_over)))


def _is_transposed_in_3d(spec: SessionSpec) -> bool:
    if len(spec.runs[0][0].shape) != 5:
        return False
    nodes = onnx.load(spec.model, load_external_data=False).graph.node
    return any(node.op_type == "ConvTranspose" for node in nodes)


def _transcribe(attacher: Path, job: Job, sessions: list[Scenario]) -> list[Transcript]:
    result, printed = launch.call(job, f"{launch.WORKER}.transcriber:transcribe", str(attacher), sessions)
    transcribed: list[Transcript] = result
    if "Traceback" in printed:  # ctypes prints an error in a callback, and carries on.
        raise OrtpatchError(f"The calls to cuDNN could not be transcribed.\n{process.tail(printed, 3)}")
    if not all(transcribed) or not any(call[0] == "execute" for calls in transcribed for call in calls):
        raise NotObservableError(
            "Convolutions did not reach cuDNN, so agreement would mean nothing.",
            "Use a build of ORT 1.20 or later that runs on the null device; `ortpatch inspect` tells.",
        )
    return transcribed
