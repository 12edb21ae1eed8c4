"""Gives a copy of a model one more output, which lists the nodes that cuDNN plans for, as they ran.

For each call, that output holds the node's number as -1 - number, then the shapes as a recording has them.
The copy runs on the CPU. It gains only operators that are the same in every opset."""

import graphlib
import itertools
from contextlib import suppress
from typing import Any, NamedTuple

import onnx
from onnx import TensorProto, helper
from pydantic import ValidationError

from ortpatch.recording import schema, twins
from ortpatch.recording.schema import Attention, Convolution, Node
from ortpatch.workloads import model as models

OUTPUT = "ortpatch_trace"
FLOATS: dict[int, str] = {
    TensorProto.FLOAT: "float32",
    TensorProto.FLOAT16: "float16",
    TensorProto.BFLOAT16: "bfloat16",
    TensorProto.DOUBLE: "float64",
}
# Which input has the type of the result, if not the first.
_TYPED_BY = {"DequantizeLinear": 1, "CastLike": 1, "Where": 1, "EmbedLayerNormalization": 2}
_TYPED_BY |= {"GatherBlockQuantized": 2, "OneHot": 2}
_COMPARISONS = ("Equal", "Less", "Greater", "IsNaN", "IsInf")
_PLANNED = models.CONVOLUTIONS | models.ATTENTION


class Probed(NamedTuple):
    nodes: list[Node]  # Convolutions come first.
    opset: int
    unseen: list[str]  # What the output leaves out.
    as_float: set[str]  # The inputs that the copy takes as float32.
    places: list[int]  # In `nodes`, by the numbers that the output has.


class _Known(NamedTuple):
    """Of a value, in its own graph and those within it."""

    element: int = 0
    constant: bool = False
    dims: list[int] | None = None


def add(model: onnx.ModelProto, optimized: bool = True) -> Probed:
    """Changes `model`. `optimized` is how the user runs it."""
    if not any(opset.domain in models.ONNX for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid("", schema.USUAL_OPSET))
    prober = _Prober(optimized, _PLANNED if models.computes_in_halves(model) else models.CONVOLUTIONS)
    if model.ir_version >= 4:  # ORT then takes no weight for a constant if it is also an input.
        prober.overridable = {value.name for value in model.graph.input}
    _sort(model.graph)
    model.graph.output.append(_trace(prober.probe(model.graph, {}, OUTPUT)))
    _forget_shapes(model.graph)
    has_doubles = any(isinstance(node, Convolution) and node.dtype == "float64" for node in prober.nodes)
    as_float = _as_float(model.graph, {TensorProto.BFLOAT16, *[TensorProto.DOUBLE] * has_doubles})
    opset = max(opset.version for opset in model.opset_import if opset.domain in models.ONNX)
    order = sorted(range(len(prober.nodes)), key=lambda number: isinstance(prober.nodes[number], Attention))
    places = sorted(range(len(order)), key=order.__getitem__)
    return Probed([prober.nodes[number] for number in order], opset, sorted(prober.unseen), as_float, places)


def integers(name: str, *values: int) -> onnx.NodeProto:
    tensor = helper.make_tensor("", TensorProto.INT64, [len(values)], values)
    return helper.make_node("Constant", [], [name], value=tensor)


class _Prober:
    def __init__(self, optimized: bool, planned: set[str]) -> None:
        self._planned, self.overridable = planned, set[str]()
        self.nodes: list[Node] = []
        self.unseen: set[str] = set()
        self._optimized, self._names = optimized, (f"{OUTPUT}_{n}" for n in itertools.count())

    def probe(self, graph: onnx.GraphProto, outer: dict[str, _Known], output: str, first: str = "") -> str:
        """Makes `output` the trace of this graph, after `first`."""
        known = outer | {value.name: _Known(value.type.tensor_type.elem_type) for value in graph.input}
        known |= {
            t.name: _Known(t.data_type, True, list(t.dims))
            for t in graph.initializer
            if t.name not in self.overridable
        }
        normalized = {node.input[0] for node in graph.node if node.op_type == "BatchNormalization"}
        graph.node.insert(0, integers(empty := next(self._names)))  # Before any Loop that starts from it.
        parts, merged = [first or empty], twins.merged(graph, self.overridable)
        probes: list[list[onnx.NodeProto]] = []
        for place, node in enumerate(graph.node):
            known |= dict.fromkeys(filter(None, node.output), result := _result(node, known))
            if node.op_type in self._planned:
                # ORT works out constants beforehand, and runs equal nodes once.
                if not self._optimized or not (result.constant or place in merged):
                    is_biased = self._optimized and node.output[0] in normalized
                    probes.append([])
                    parts += self._probe(node, known, is_biased, probes[-1])
            elif any(n.op_type in self._planned for g in models.subgraphs(node) for n in models.nodes(g)):
                parts += self._within(node, known, empty)
        # ORT takes the last node first. In this order, each probe lets go of its tensor at once.
        graph.node.extend(
            [*itertools.chain(*reversed(probes)), helper.make_node("Concat", parts, [output], axis=0)]
        )
        return output

    def _probe(
        self, node: onnx.NodeProto, known: dict[str, _Known], is_biased: bool, added: list[onnx.NodeProto]
    ) -> list[str]:
        def op(kind: str, *inputs: str, **attributes: Any) -> str:
            added.append(helper.make_node(kind, inputs, [name := next(self._names)], **attributes))
            return name

        def constant(value: int) -> str:
            added.append(integers(name := next(self._names), value))
            return name

        inputs = [known.get(name, _Known()) for name in [*node.input, "", ""]]
        if node.op_type in models.ATTENTION and inputs[0].element in (TensorProto.FLOAT, TensorProto.DOUBLE):
            return []  # It never goes to cuDNN.
        try:
            found = (
                _convolution(node, inputs, is_biased)
                if node.op_type in models.CONVOLUTIONS
                else _attention(node, inputs)
            )
        except ValidationError:
            self.unseen.add(f"a {node.op_type} of a kind that cannot be replayed")
            return []
        self.nodes.append(found)
        parts = [constant(-len(self.nodes))]
        if isinstance(found, Convolution):
            return parts + [op("Shape", name) for name in node.input[: 1 if found.weight else 2]]
        for place, name in ((place, node.input[place]) for place in found.given):
            if found.is_length(place):
                shape = op("Reshape", op("Cast", name, to=TensorProto.INT64), constant(1))
            else:
                shape = op("Shape", name)
            parts += [op("Shape", shape), shape]
        return parts

    def _within(self, node: onnx.NodeProto, known: dict[str, _Known], empty: str) -> list[str]:
        output = next(self._names)
        if node.op_type == "If":
            for branch in models.subgraphs(node):
                branch.output.append(_trace(self.probe(branch, known, next(self._names))))
            node.output.append(output)
        elif node.op_type == "Loop":  # The trace is one more value that the loop carries.
            (body,), so_far = models.subgraphs(node), next(self._names)
            carried = len(body.input) - 2
            body.output.insert(1 + carried, _trace(self.probe(body, known, next(self._names), so_far)))
            body.input.append(_trace(so_far))
            node.input.extend([*[""] * (2 - len(node.input)), empty])
            node.output.insert(carried, output)
        else:
            self.unseen.add(f"a {node.op_type if node.op_type.isalnum() else 'custom':.40} node")
            return []
        return [output]


def _convolution(node: onnx.NodeProto, inputs: list[_Known], is_biased: bool) -> Convolution:
    x, weight, *_ = inputs
    fields = {
        "op": node.op_type,
        "dtype": FLOATS.get(weight.element or x.element or TensorProto.FLOAT),
        "bias": is_biased or any(node.input[2:3]),
        "attributes": {
            name: value for name, value in _attributes(node) if name in schema.Attributes.__annotations__
        },
        "weight": weight.dims,
    }
    return Convolution.model_validate(fields)


def _attention(node: onnx.NodeProto, inputs: list[_Known]) -> Attention:
    fields = {
        "op": node.op_type if node.domain in models.ONNX else f"{node.domain}.{node.op_type}",
        "dtype": FLOATS.get(inputs[0].element),
        "attributes": {name: value for name, value in _attributes(node) if value not in ("NONE", b"")},
        "inputs": list(map(bool, node.input)),
        "outputs": list(map(bool, node.output)),
        "boolean_mask": len(inputs) > 3 and inputs[3].element == TensorProto.BOOL,
    }
    return Attention.model_validate(fields)


def _attributes(node: onnx.NodeProto) -> list[tuple[str, Any]]:
    return [
        (a.name, a.s.decode(errors="replace") if a.s else helper.get_attribute_value(a))
        for a in node.attribute
    ]


def _result(node: onnx.NodeProto, known: dict[str, _Known]) -> _Known:
    attributes = {attribute.name: attribute for attribute in node.attribute}
    if node.op_type == "Constant" and "value" in attributes:
        return _Known(attributes["value"].t.data_type, True, list(attributes["value"].t.dims))
    inputs, inner = [known.get(name, _Known()) for name in node.input], models.subgraphs(node)
    element = [*inputs[_TYPED_BY.get(node.op_type, 0) :], _Known()][0].element
    if "to" in attributes or "value" in attributes:
        element = attributes["to"].i if "to" in attributes else attributes["value"].t.data_type or element
    elif node.op_type.startswith(_COMPARISONS):
        element = TensorProto.BOOL
    elif inner:
        element = inner[0].output[-1].type.tensor_type.elem_type if len(node.output) == 1 else 0
    folds = not (inner or node.op_type.startswith((*models.RANDOM, "Dequantize")))
    is_constant = folds and all(known.get(name, _Known()).constant for name in node.input if name)
    return _Known(element if element in (*FLOATS, TensorProto.BOOL) else 0, is_constant)


def _sort(graph: onnx.GraphProto) -> None:
    """ORT takes nodes in any order, and types can be followed only from first to last."""
    makers = {name: place for place, node in enumerate(graph.node) for name in node.output if name}
    needs = {}
    for place, node in enumerate(graph.node):
        within = [node, *(inner for branch in models.subgraphs(node) for inner in models.nodes(branch))]
        needs[place] = {makers[name] for one in within for name in one.input if name in makers} - {place}
    if any(max(earlier, default=-1) > place for place, earlier in needs.items()):
        with suppress(graphlib.CycleError):  # A branch has used a name again.
            graph.node.extend(
                [graph.node[place] for place in graphlib.TopologicalSorter(needs).static_order()]
            )
            del graph.node[: len(needs)]


def _forget_shapes(graph: onnx.GraphProto) -> None:
    """ORT would fold a Shape into what the model declares, which may be stale."""
    declared = [value for each in models.graphs(graph) for value in (*each.value_info, *each.output)]
    for node in models.nodes(graph):  # A Loop needs the shapes of its counter and its condition.
        declared += [
            value for inner in models.subgraphs(node) for value in inner.input[2 * (node.op_type == "Loop") :]
        ]
    for value in declared:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")


def _as_float(graph: onnx.GraphProto, kinds: set[int]) -> set[str]:
    """The CPU has few kernels for these types. Returns the names of the inputs that change."""
    changed = {value.name for value in graph.input if value.type.tensor_type.elem_type in kinds}

    def cast(name: str) -> onnx.NodeProto:
        return helper.make_node("Cast", [f"ortpatch_{name}"], [name], to=TensorProto.FLOAT)

    for each in models.graphs(graph):
        for place, node in reversed(list(enumerate(each.node))):
            for attribute in node.attribute:
                if attribute.name in ("to", "dtype") and attribute.i in kinds:
                    attribute.i = TensorProto.FLOAT
                elif attribute.name == "value" and attribute.t.data_type in kinds:
                    each.node.insert(place + 1, added := cast(node.output[0]))
                    node.output[0] = added.input[0]
        weights = {tensor.name: tensor for tensor in each.initializer if tensor.data_type in kinds}
        for value in (value for value in each.input if value.name in weights):
            value.name = f"ortpatch_{value.name}"
        for name, tensor in weights.items():
            tensor.name = f"ortpatch_{name}"
            each.node.insert(0, cast(name))
        for value in (*each.input, *each.value_info, *each.output):
            if value.type.tensor_type.elem_type in kinds and not value.name.startswith("ortpatch_"):
                value.type.tensor_type.elem_type = TensorProto.FLOAT
    return changed


def _trace(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.INT64, [None])
