"""A model that runs recorded nodes again, on random weights and inputs.

Its inputs are only shapes, and nothing that it computes decides one, so it runs on either device. It has no
loop: a recorded run is split into *turns*, in each of which no node comes twice, and it runs once a turn."""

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

OUTPUT = "y"
MAX_TURNS = 1_000_000
_FILE = "replay.onnx"
_REVISION = 3  # Raise it when the model changes, or the cached one is used.
# Primes, so that neither falls in step with a dimension, and misses or repeats whole channels.
_NOISE_PERIOD = 4099
_SAMPLE_STRIDE = 251
_MAX_WEIGHT_BYTES = 3 << 29
_MAX_TURNS_TIMES_NODES = 1 << 23  # Each distinct turn feeds a shape for every node.
_MAX_RANK = 32
_BYTES_PER_NUMBER = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}


class _ShapeInput(NamedTuple):
    """One input of the replay. Nodes whose tensors always have the same shape share one."""

    shapes: tuple[Dims | None, ...]  # In each distinct turn. None where it is not used.
    # Set if only this node may read it. Nodes with all the same inputs are common subexpressions to ORT.
    owner: int | None = None
    is_length: bool = False  # Then it is fed as attention takes it, since ORT reads that on the CPU.


class _NoiseKind(NamedTuple):
    scale: float
    dtype: str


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
        self.nodes = nodes
        self._opset = max(opset, USUAL_OPSET)
        self._sessions = sessions
        self._seed = seed

        distinct_turns: dict[Trace, int] = {}
        self._turns: dict[int, list[int]] = {}  # For each trace, the numbers of its distinct turns.
        for key, trace in traces.items():
            self._turns[key] = [distinct_turns.setdefault(turn, len(distinct_turns)) for turn in turns(trace)]
        self.used = sorted({call.node for turn in distinct_turns for call in turn})
        self._refuse_too_many(len(distinct_turns))
        self.changes_shape = any(_changes_shape(traces, runs) for runs in sessions)

        calls_by_node = [{call.node: call for call in turn} for turn in distinct_turns]
        # For each node, its call in each distinct turn, or None.
        self._calls = {number: [turn.get(number) for turn in calls_by_node] for number in self.used}
        # Nodes that run in the same turns form a group. One that skips a turn is put under an If.
        self._groups: dict[tuple[bool, ...], list[int]] = defaultdict(list)
        self._input_names: dict[_ShapeInput, str] = {}
        for number, calls in self._calls.items():
            self._groups[tuple(call is not None for call in calls)].append(number)
            for shape_input in self._shape_inputs(number):
                self._input_names.setdefault(shape_input, f"shape{len(self._input_names)}")
        self._conditions = {ran: f"ran{number}" for number, ran in enumerate(self._groups) if not all(ran)}

        shapes = [dims for shape_input in self._input_names for dims in shape_input.shapes if dims]
        self._refuse_impossible(shapes)
        self._largest = max(map(math.prod, shapes), default=0)
        self._refuse_too_large()
        self._feeds = [self._feed(turn) for turn in range(len(distinct_turns))]

    def session_specs(self, store: Store, like: SessionSpec, warmup: int) -> list[SessionSpec]:
        """One for each session, whose first `warmup` runs are its warm-up."""
        layout = [(number, self.nodes[number], self._names_of_inputs(number)) for number in self.used]
        weights = [(self._weight(number), self._ranks(number)) for number in self.used]
        groups = [(all(ran), numbers) for ran, numbers in self._groups.items()]
        kind = (type(self).__name__, _REVISION)
        key = key_of(kind, self._seed, self._opset, layout, weights, groups, self._largest)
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

    def _refuse_too_many(self, distinct_turns: int) -> None:
        if sum(len(self._turns[run]) for runs in self._sessions for run in runs) > MAX_TURNS:
            raise InputError(
                f"These runs loop more than {MAX_TURNS:,} times in all, which is past the limit of a replay.",
                "Replay fewer, with --runs.",
            )
        if distinct_turns > MAX_RUNS or distinct_turns * len(self.used) > _MAX_TURNS_TIMES_NODES:
            raise InputError("There are too many different runs to replay.", "Replay fewer, with --runs.")

    def _refuse_impossible(self, shapes: list[Dims]) -> None:
        """No run has such shapes. ORT would say so only after a download, and the making of the weights."""
        fits = all(len(dims) <= _MAX_RANK and max(dims) < 1 << 63 for dims in shapes)
        for number, calls in self._calls.items():
            node = self.nodes[number]
            if isinstance(node, Convolution):
                fits = fits and all(node.fits(*call.shapes) for call in set(calls) if call)
        if not fits:
            raise InputError(
                "A recorded shape does not fit its node.", "Copy the recording or record it again."
            )

    def _refuse_too_large(self) -> None:
        weight_bytes = sum(
            math.prod(self._weight(number)) * _BYTES_PER_NUMBER[self.nodes[number].dtype]
            for number in self.used
        )
        if self._largest > MAX_INPUT_ELEMENTS or weight_bytes > _MAX_WEIGHT_BYTES:
            raise InputError(
                f"This is too large to replay. The limits are {MAX_INPUT_ELEMENTS:,} numbers in a "
                f"node's input, and {_MAX_WEIGHT_BYTES >> 20:,} MB of weights.",
                "Use smaller inputs.",
            )

    def _first_call(self, number: int) -> Call:
        return next(call for call in self._calls[number] if call)

    def _weight(self, number: int) -> Dims:
        return self._first_call(number).shapes[1] if isinstance(self.nodes[number], Convolution) else ()

    def _ranks(self, number: int) -> list[int]:
        return [len(dims) for dims in self._first_call(number).shapes]

    def _shape_inputs(self, number: int) -> list[_ShapeInput]:
        """One for each input of this node, but for a weight that keeps its shape."""
        node = self.nodes[number]
        histories = []  # For each of its inputs, the shape in each distinct turn.
        for position in range(len(self._first_call(number).shapes)):
            histories.append(tuple(call.shapes[position] if call else None for call in self._calls[number]))
        if isinstance(node, Attention):
            return [
                _ShapeInput(history, number if index == 0 else None, node.is_length(index))
                for index, history in zip(node.input_indices, histories, strict=True)
            ]
        x, weight = histories
        if len(set(weight) - {None}) > 1:
            return [_ShapeInput(x), _ShapeInput(weight, owner=number)]
        return [_ShapeInput(x)]

    def _names_of_inputs(self, number: int) -> list[str]:
        return [self._input_names[shape_input] for shape_input in self._shape_inputs(number)]

    def _feed(self, turn: int) -> Feed:
        feed = [Tensor(name, "bool", (), values=(ran[turn],)) for ran, name in self._conditions.items()]
        for shape_input, name in self._input_names.items():
            dims = shape_input.shapes[turn]
            if dims is None:
                dims = (0,)
            feed.append(
                Tensor(name, "int32" if shape_input.is_length else "int64", (len(dims),), values=dims)
            )
            feed.append(Tensor(f"{name}_size", "int64", (1,), values=(math.prod(dims),)))
        return tuple(feed)

    def _write(self, path: Path) -> None:
        graph = GraphBuilder(self._seed, opset=self._opset)
        repeats = graph.integers(self._largest // _NOISE_PERIOD + 1)
        pools = {}  # Flat tensors of noise, from which each node's inputs are cut.
        for kind in sorted({_noise_kind(self.nodes[number]) for number in self.used}):
            pools[kind] = _noise(graph, [_NOISE_PERIOD], kind.scale, kind.dtype, repeats)
        samples = []
        for ran, numbers in self._groups.items():
            if all(ran):
                samples.append(self._write_group(graph, numbers, pools))
                continue
            taken, skipped = graph.branch(), graph.branch()
            branches = {
                "then_branch": taken.graph("taken", [self._write_group(taken, numbers, pools)]),
                "else_branch": skipped.graph("skipped", [self._skipped(skipped, len(numbers))]),
            }
            samples.append(graph.op("If", self._conditions[ran], **branches))
        whole = graph.op("Concat", *samples, axis=0)
        inputs = [value(tensor.name, tensor.dtype, [None] * len(tensor.shape)) for tensor in self._feeds[0]]
        graph.write(path, inputs, [graph.identity(whole, OUTPUT)])

    def _write_group(self, graph: GraphBuilder, numbers: list[int], pools: dict[_NoiseKind, str]) -> str:
        """Returns a sample of every node's output, since ORT would drop a node whose output is unused."""
        zero = graph.integers(0)
        flat = graph.integers(-1)

        @cache
        def tensor(shape: str, pool: str) -> str:
            return graph.op("Reshape", graph.op("Slice", pool, zero, f"{shape}_size"), shape, allowzero=1)

        samples = []
        for number in reversed(numbers):  # ORT runs the last node first, so this keeps the recorded order.
            node = self.nodes[number]
            shapes = self._names_of_inputs(number)
            pool = pools[_noise_kind(node)]
            if isinstance(node, Convolution):
                inputs = [tensor(shape, pool) for shape in shapes]
                output = self._convolution(graph, node, inputs, self._weight(number))
            else:
                output = _attention(graph, node, shapes, self._ranks(number), partial(tensor, pool=pool))
            samples.append(self._sample(graph, graph.op("Reshape", output, flat), node.dtype))
        return graph.op("Concat", *samples, axis=0)

    def _convolution(self, graph: GraphBuilder, node: Convolution, inputs: list[str], weight: Dims) -> str:
        attributes: dict[str, Any] = {name: given for name, given in node.attributes.items() if given != []}
        if len(inputs) == 1:  # Its weight keeps its shape, so it is a constant.
            inputs.append(_noise(graph, weight, max(math.prod(weight[1:]), 1) ** -0.5, node.dtype))
            if node.bias:
                channels = weight[1] * attributes.get("group", 1) if node.op == "ConvTranspose" else weight[0]
                inputs.append(_noise(graph, [channels], 0.1, node.dtype))
        operands = [self._operand(graph, tensor) for tensor in inputs]
        domain = "com.microsoft" if node.op == "FusedConv" else ""
        return graph.op(node.op, *operands, domain=domain, **attributes)

    def _operand(self, graph: GraphBuilder, tensor: str) -> str:
        """What a convolution is given of this tensor."""
        return tensor

    def _sample(self, graph: GraphBuilder, flat: str, dtype: str) -> str:
        """A few numbers in float32 that depend on a node's flattened output."""
        zero, end, stride = (graph.integers(number) for number in (0, 1 << 40, _SAMPLE_STRIDE))
        sample = graph.op("Slice", flat, zero, end, zero, stride)
        return sample if dtype == "float32" else graph.op("Cast", sample, to=TensorProto.FLOAT)

    def _skipped(self, graph: GraphBuilder, nodes: int) -> str:
        """What takes the place of the samples of so many nodes, in a turn that skips them."""
        return graph.op("Constant", value_floats=[0.0])


def _noise_kind(node: Node) -> _NoiseKind:
    """Attention takes its weights from the same noise as its input, which at full scale overflows fp16."""
    return _NoiseKind(1 if isinstance(node, Convolution) else 0.1, node.dtype)


def _noise(graph: GraphBuilder, dims: Sequence[int], scale: float, dtype: str, repeats: str = "") -> str:
    is_bfloat16 = dtype == "bfloat16"  # numpy has no such type, so it is drawn as float32 and then cast.
    noise = graph.normal(dims, scale, "float32" if is_bfloat16 else dtype)
    if repeats:
        noise = graph.op("Tile", noise, repeats)
    return graph.op("Cast", noise, to=TensorProto.BFLOAT16) if is_bfloat16 else noise


def _attention(
    graph: GraphBuilder, node: Attention, shapes: list[str], ranks: list[int], noise: Callable[[str], str]
) -> str:
    """Masks and positions are ones, and every sequence has the full length."""
    shape_of = dict(zip(node.input_indices, shapes, strict=True))
    rank_of = dict(zip(node.input_indices, ranks, strict=True))

    def make_input(index: int) -> str:
        shape = shape_of[index]
        if node.is_length(index):
            return shape
        type_name = node.integer_type(index)
        if not type_name:
            return noise(shape)
        kind = getattr(TensorProto, type_name)
        if node.is_length(index + 1):  # GroupQueryAttention's seqlens_k, which is the total length less one.
            length = graph.op("Sub", f"{shape_of[index + 1]}_size", graph.integers(1))
        elif rank_of[index] == 1 and type_name != "BOOL":  # Such a mask has each sequence's number of keys.
            keys = 1 if rank_of.get(1, 0) > 2 else 0  # Unless input 1 has them, they come from input 0.
            sequence_axis = 2 if rank_of[keys] == 4 else 1
            length = graph.op("Gather", shape_of[keys], graph.integers(sequence_axis))
        else:
            return graph.op("ConstantOfShape", shape, value=helper.make_tensor("", kind, [1], [1]))
        return graph.op("Expand", graph.op("Cast", length, to=kind), shape)

    inputs = [make_input(index) if is_given else "" for index, is_given in enumerate(node.inputs)]
    domain, _, op_type = node.op.rpartition(".")
    return graph.op(op_type, *inputs, domain=domain, more_outputs=node.outputs[1:], **node.attributes)


def turns(trace: Trace) -> list[Trace]:
    """Its parts in which no node comes twice."""
    parts: list[dict[int, Call]] = [{}]
    for call in trace:
        if call.node in parts[-1]:
            parts.append({})
        parts[-1][call.node] = call
    return [tuple(part.values()) for part in parts]


def _changes_shape(traces: Mapping[int, Trace], runs: Sequence[int]) -> bool:
    """Whether these runs of one session give ORT anything to plan after the first."""
    planned = {call.node: call for call in traces[runs[0]]}
    return any(planned.get(call.node) != call for run in set(runs[1:]) for call in traces[run])
