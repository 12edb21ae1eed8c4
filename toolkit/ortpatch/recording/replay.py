"""A model that runs recorded nodes again, on random weights and inputs.

Its inputs are only shapes, and nothing that it computes decides one, so it runs on either device."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from onnx import TensorProto, helper

from ortpatch.cache.store import Store
from ortpatch.recording.schema import MAX_RUNS, USUAL_OPSET, Attention, Call, Convolution, Dims, Node, Trace
from ortpatch.support.errors import InputError
from ortpatch.support.files import key_of
from ortpatch.workloads.feeds import MAX_INPUT_ELEMENTS
from ortpatch.workloads.graphs import GraphBuilder, value
from ortpatch.workloads.sessions import Feed, SessionSpec, Tensor

OUTPUT, MAX_TURNS = "y", 1_000_000
_FILE = "replay.onnx"
_REVISION = 3  # Raise it when the model changes, or the cached one is used.
_NOISE, _SAMPLED = 4099, 251  # Primes, so that they fall in step with no dimension.
_MAX_WEIGHT_BYTES, _MAX_PLACES = 3 << 29, 1 << 23
_WIDTHS = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}


class _Series(NamedTuple):
    """One input of the replay."""

    shapes: tuple[Dims | None, ...]  # In each distinct turn. None where it is not used.
    owner: int | None = None  # Each node has something of its own, or ORT would merge them.
    is_length: bool = False  # Then it is fed as attention takes it, since ORT reads that on the CPU.


class Replay:
    def __init__(
        self,
        nodes: Sequence[Node],
        opset: int,
        traces: Mapping[int, Trace],
        sessions: Sequence[Sequence[int]],
        seed: int,
    ) -> None:
        """Each session lists its runs, as keys of `traces`."""
        self.nodes, self._opset, self._sessions, self._seed = nodes, max(opset, USUAL_OPSET), sessions, seed
        distinct: dict[Trace, int] = {}
        self._turns = {
            k: [distinct.setdefault(t, len(distinct)) for t in turns(trace)] for k, trace in traces.items()
        }
        self.used = sorted({call.node for turn in distinct for call in turn})
        if sum(len(self._turns[run]) for runs in sessions for run in runs) > MAX_TURNS:
            raise InputError(
                f"These runs loop more than {MAX_TURNS:,} times in all, which is past the limit of a replay.",
                "Replay fewer, with --runs.",
            )
        if len(distinct) > MAX_RUNS or len(distinct) * len(self.used) > _MAX_PLACES:
            raise InputError("There are too many different runs to replay.", "Replay fewer, with --runs.")
        self.changes_shape = any(_changes_shape(traces, runs) for runs in sessions)
        by_node = [{call.node: call for call in turn} for turn in distinct]
        self._calls = {number: [turn.get(number) for turn in by_node] for number in self.used}
        self._inputs: dict[_Series, str] = {}
        # Nodes that run in the same turns share a branch.
        self._groups: dict[tuple[bool, ...], list[int]] = defaultdict(list)
        for number, calls in self._calls.items():
            self._groups[tuple(map(bool, calls))].append(number)
            for series in self._series(number):
                self._inputs.setdefault(series, f"shape{len(self._inputs)}")
        self._switches = {ran: f"ran{number}" for number, ran in enumerate(self._groups) if not all(ran)}
        self._largest = max(
            (math.prod(dims) for series in self._inputs for dims in series.shapes if dims), default=0
        )
        weights = sum(math.prod(self._weight(n)) * _WIDTHS[nodes[n].dtype] for n in self.used)
        if self._largest > MAX_INPUT_ELEMENTS or weights > _MAX_WEIGHT_BYTES:
            raise InputError(
                f"This is too large to replay. The limits are {MAX_INPUT_ELEMENTS:,} numbers in a "
                f"node's input, and {_MAX_WEIGHT_BYTES >> 20:,} MB of weights.",
                "Use smaller inputs.",
            )
        self._feeds = [self._feed(place) for place in range(len(distinct))]

    def session_specs(self, store: Store, like: SessionSpec, warmup: int) -> list[SessionSpec]:
        """One for each session, whose first runs are its warm-up."""
        layout = [(n, self.nodes[n], [self._inputs[s] for s in self._series(n)]) for n in self.used]
        weights = [(self._weight(number), self._ranks(number)) for number in self.used]
        groups = [(all(ran), numbers) for ran, numbers in self._groups.items()]
        key = key_of("replay", _REVISION, self._seed, self._opset, layout, weights, groups, self._largest)
        model = str(store.entry("models", key, lambda folder: self._write(folder / _FILE)) / _FILE)

        def feeds(runs: Sequence[int]) -> tuple[Feed, ...]:
            return tuple(self._feeds[turn] for run in runs for turn in self._turns[run])

        return [
            replace(
                like,
                model=model,
                outputs=(OUTPUT,),
                warmup=feeds(runs[:warmup]),
                runs=feeds(runs[warmup:]),
                turns=tuple(len(self._turns[run]) for run in runs[warmup:]),
            )
            for runs in self._sessions
        ]

    def _weight(self, number: int) -> Dims:
        is_convolution = isinstance(self.nodes[number], Convolution)
        return next(filter(None, self._calls[number])).shapes[1] if is_convolution else ()

    def _ranks(self, number: int) -> list[int]:
        return list(map(len, next(filter(None, self._calls[number])).shapes))

    def _series(self, number: int) -> list[_Series]:
        """One for each of its inputs, but for a weight that keeps its shape."""
        calls = self._calls[number]
        places = range(len(self._ranks(number)))
        columns = [tuple(call.shapes[place] if call else None for call in calls) for place in places]
        if isinstance(node := self.nodes[number], Attention):
            given = zip(node.given, columns, strict=True)
            return [_Series(column, None if at else number, node.is_length(at)) for at, column in given]
        return [_Series(columns[0])] + [_Series(columns[1], number)] * (len({*columns[1]} - {None}) > 1)

    def _feed(self, place: int) -> Feed:
        feed = [Tensor(name, "bool", (), values=(ran[place],)) for ran, name in self._switches.items()]
        for series, name in self._inputs.items():
            dims = (0,) if (given := series.shapes[place]) is None else given
            feed.append(Tensor(name, "int32" if series.is_length else "int64", (len(dims),), values=dims))
            feed.append(Tensor(f"{name}_size", "int64", (1,), values=(math.prod(dims),)))
        return tuple(feed)

    def _write(self, path: Path) -> None:
        graph, samples = GraphBuilder(self._seed, opset=self._opset), []
        repeats = graph.integers(self._largest // _NOISE + 1)
        kinds = sorted({_pool_of(self.nodes[number]) for number in self.used})
        pools = {
            kind: _noise(graph, [_NOISE], *kind, lambda x: graph.op("Tile", x, repeats)) for kind in kinds
        }
        for ran, numbers in self._groups.items():
            if all(ran):
                samples.append(self._group(graph, numbers, pools))
                continue
            taken, skipped = graph.branch(), graph.branch()
            branches = {
                "then_branch": taken.graph("taken", [self._group(taken, numbers, pools)]),
                "else_branch": skipped.graph("skipped", [skipped.op("Constant", value_floats=[0.0])]),
            }
            samples.append(graph.op("If", self._switches[ran], **branches))
        whole = graph.op("Concat", *samples, axis=0)
        inputs = [value(tensor.name, tensor.dtype, [None] * len(tensor.shape)) for tensor in self._feeds[0]]
        graph.write(path, inputs, [graph.named(whole, OUTPUT)])

    def _group(self, graph: GraphBuilder, numbers: list[int], pools: dict[tuple[float, str], str]) -> str:
        """Returns a sample of every output."""
        zero, end, stride, flat = map(graph.integers, (0, 1 << 40, _SAMPLED, -1))

        @cache
        def tensor(shape: str, pool: str) -> str:
            return graph.op("Reshape", graph.op("Slice", pool, zero, f"{shape}_size"), shape, allowzero=1)

        samples = []
        for number in reversed(numbers):  # ORT takes the last node first.
            node, shapes = self.nodes[number], [self._inputs[series] for series in self._series(number)]
            pool = pools[_pool_of(node)]
            if isinstance(node, Convolution):
                output = _convolution(graph, node, [tensor(s, pool) for s in shapes], self._weight(number))
            else:
                output = _attention(graph, node, shapes, self._ranks(number), partial(tensor, pool=pool))
            sample = graph.op("Slice", graph.op("Reshape", output, flat), zero, end, zero, stride)
            samples.append(
                sample if node.dtype == "float32" else graph.op("Cast", sample, to=TensorProto.FLOAT)
            )
        return graph.op("Concat", *samples, axis=0)


def _pool_of(node: Node) -> tuple[float, str]:
    """The scale and the type of its noise. Attention's weights come from it too, and must not overflow."""
    return 1 if isinstance(node, Convolution) else 0.1, node.dtype


def _noise(
    graph: GraphBuilder, dims: Sequence[int], scale: float, dtype: str, grown: Callable[[str], str] = str
) -> str:
    if dtype == "bfloat16":  # numpy has no such type.
        return graph.op("Cast", grown(graph.normal(dims, scale)), to=TensorProto.BFLOAT16)
    return grown(graph.normal(dims, scale, dtype))


def _convolution(graph: GraphBuilder, node: Convolution, inputs: list[str], weight: Dims) -> str:
    attributes: dict[str, Any] = {name: given for name, given in node.attributes.items() if given != []}
    if len(inputs) == 1:
        inputs.append(_noise(graph, weight, max(math.prod(weight[1:]), 1) ** -0.5, node.dtype))
        channels = weight[1] * attributes.get("group", 1) if node.op == "ConvTranspose" else weight[0]
        inputs += [_noise(graph, [channels], 0.1, node.dtype)] if node.bias else []
    return graph.op(node.op, *inputs, domain="com.microsoft" * (node.op == "FusedConv"), **attributes)


def _attention(
    graph: GraphBuilder, node: Attention, shapes: list[str], ranks: list[int], noise: Callable[[str], str]
) -> str:
    """Masks and positions are ones, and every sequence has the full length."""
    by_place, rank = dict(zip(node.given, shapes, strict=True)), dict(zip(node.given, ranks, strict=True))

    def made(place: int, shape: str) -> str:
        if node.is_length(place):
            return shape
        if not (name := node.whole_type(place)):
            return noise(shape)
        kind = getattr(TensorProto, name)
        if node.is_length(place + 1):
            length = graph.op("Sub", f"{by_place[place + 1]}_size", graph.integers(1))
        elif rank[place] == 1 and name != "BOOL":  # It has each sequence's number of keys.
            keys = 1 if rank.get(1, 0) > 2 else 0
            length = graph.op("Gather", by_place[keys], graph.integers(2 if rank[keys] == 4 else 1))
        else:
            return graph.op("ConstantOfShape", shape, value=helper.make_tensor("", kind, [1], [1]))
        return graph.op("Expand", graph.op("Cast", length, to=kind), shape)

    inputs = [made(place, by_place[place]) if place in by_place else "" for place in range(len(node.inputs))]
    domain, _, kind = node.op.rpartition(".")
    return graph.op(kind, *inputs, domain=domain, more_outputs=node.outputs[1:], **node.attributes)


def turns(trace: Trace) -> list[Trace]:
    """Its parts in which no node comes twice. A replay has no loop, and runs once for each."""
    found: list[dict[int, Call]] = [{}]
    for call in trace:
        if call.node in found[-1]:
            found.append({})
        found[-1][call.node] = call
    return [tuple(turn.values()) for turn in found]


def _changes_shape(traces: Mapping[int, Trace], runs: Sequence[int]) -> bool:
    """Whether these runs of one session give ORT anything to plan after the first."""
    planned = {call.node: call for call in traces[runs[0]]}
    return any(planned.get(call.node) != call for run in set(runs[1:]) for call in traces[run])
