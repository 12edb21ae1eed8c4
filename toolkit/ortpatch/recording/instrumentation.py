"""Gives a copy of a model one more output, the trace, which lists the nodes that cuDNN plans for as they ran.

For each call, the trace holds the node's number as -1 - number, then the shapes as a recording has them.
The copy runs on the CPU. It gains only operators that are the same in every opset."""

import graphlib
import itertools
from contextlib import suppress
from typing import Any, NamedTuple

import onnx
from onnx import TensorProto, helper
from pydantic import ValidationError

from ortpatch.recording import common_subexpressions, fusions, schema
from ortpatch.recording.fusions import Fusions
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
_TYPED_BY = {
    "CastLike": 1,
    "DequantizeLinear": 1,
    "EmbedLayerNormalization": 2,
    "GatherBlockQuantized": 2,
    "OneHot": 2,
    "Where": 1,
}
_COMPARISONS = ("Equal", "Less", "Greater", "IsNaN", "IsInf")


class Instrumented(NamedTuple):
    nodes: list[Node]  # Convolutions come first.
    opset: int
    left_out: list[str]  # In words: where there are such nodes that the trace does not list.
    inputs_as_float: set[str]  # The inputs that the copy takes as float32.
    node_indices: list[int]  # In `nodes`, by the numbers that the trace has.
    has_unsure_pad: bool  # Whether ORT may fold a Pad into a Conv, where the copy does not.


class _Value(NamedTuple):
    """What is known of a value without running the model."""

    element_type: int = 0
    is_constant: bool = False
    dims: list[int] | None = None


_Scope = dict[str, _Value]  # The values that a graph can read: its own, and those of the graphs around it.


def instrument(model: onnx.ModelProto, optimized: bool = True) -> Instrumented:
    """Changes `model`. `optimized` is whether the user lets ORT optimise it."""
    if not any(opset.domain in models.ONNX for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid("", schema.USUAL_OPSET))
    traced_ops = models.CONVOLUTIONS
    if models.computes_in_halves(model):
        traced_ops = traced_ops | models.ATTENTION
    # From IR version 4 on, a weight that is also an input may be overridden, so ORT takes it for no constant.
    overridable = {value.name for value in model.graph.input} if model.ir_version >= 4 else set()
    _sort_topologically(model.graph)
    fused = fusions.fuse(model, overridable) if optimized else Fusions()
    instrumenter = _Instrumenter(traced_ops, optimized, overridable, fused)
    model.graph.output.append(_trace_info(instrumenter.trace_graph(model.graph, {}, OUTPUT)))
    _forget_declared_shapes(model.graph)

    nodes = instrumenter.nodes
    lacking_on_cpu: set[int] = {TensorProto.BFLOAT16}
    if any(isinstance(node, Convolution) and node.dtype == "float64" for node in nodes):
        lacking_on_cpu.add(TensorProto.DOUBLE)
    inputs_as_float = _convert_to_float(model.graph, lacking_on_cpu)

    order = sorted(range(len(nodes)), key=lambda number: isinstance(nodes[number], Attention))
    index_of = {number: index for index, number in enumerate(order)}
    return Instrumented(
        nodes=[nodes[number] for number in order],
        opset=max(opset.version for opset in model.opset_import if opset.domain in models.ONNX),
        left_out=sorted(instrumenter.left_out),
        inputs_as_float=inputs_as_float,
        node_indices=[index_of[number] for number in range(len(nodes))],
        has_unsure_pad=fused.is_unsure,
    )


def integers(name: str, *values: int) -> onnx.NodeProto:
    tensor = helper.make_tensor("", TensorProto.INT64, [len(values)], values)
    return helper.make_node("Constant", [], [name], value=tensor)


class _Instrumenter:
    def __init__(self, traced_ops: set[str], optimized: bool, overridable: set[str], fused: Fusions) -> None:
        self.nodes: list[Node] = []
        self.left_out: set[str] = set()
        self._traced_ops = traced_ops
        self._optimized = optimized
        self._overridable = overridable
        self._fused = fused
        self._names = (f"{OUTPUT}_{number}" for number in itertools.count())

    def trace_graph(self, graph: onnx.GraphProto, outer: _Scope, output: str, earlier: str = "") -> str:
        """Makes `output` the trace of this graph, appended to the trace `earlier`. Returns `output`."""
        scope = dict(outer)
        for value in graph.input:
            scope[value.name] = _Value(value.type.tensor_type.elem_type)
        for tensor in graph.initializer:
            if tensor.name not in self._overridable:
                scope[tensor.name] = _Value(tensor.data_type, True, list(tensor.dims))
        empty = next(self._names)
        graph.node.insert(0, integers(empty))  # It must come before any Loop that starts from it.
        eliminated = common_subexpressions.eliminated(graph, self._overridable, self._fused.reweighted)

        parts = [earlier or empty]
        additions: list[list[onnx.NodeProto]] = []  # For each traced node.
        for index, node in enumerate(graph.node):
            result = _result(node, scope)
            scope.update({name: result for name in node.output if name})
            if node.op_type in self._traced_ops:
                if self._optimized and (result.is_constant or index in eliminated):
                    continue  # ORT folds constants as it loads, and runs equal nodes once.
                additions.append([])
                parts += self._trace_node(node, scope, additions[-1])
            elif self._has_traced_ops_within(node):
                parts += self._trace_subgraphs(node, scope, empty)
        # Of the nodes that are ready, ORT runs the last first. In this order it reads each shape at once,
        # and can free the tensor. In the other it would hold every tensor until the end of the run.
        for added in reversed(additions):
            graph.node.extend(added)
        graph.node.append(helper.make_node("Concat", parts, [output], axis=0))
        return output

    def _has_traced_ops_within(self, node: onnx.NodeProto) -> bool:
        return any(inner.op_type in self._traced_ops for inner in models.nodes_within(node))

    def _trace_node(self, node: onnx.NodeProto, scope: _Scope, added: list[onnx.NodeProto]) -> list[str]:
        """Returns the values that make up one call in the trace. Their nodes are put in `added`."""

        def op(kind: str, *inputs: str, **attributes: Any) -> str:
            name = next(self._names)
            added.append(helper.make_node(kind, inputs, [name], **attributes))
            return name

        def constant(value: int) -> str:
            name = next(self._names)
            added.append(integers(name, value))
            return name

        inputs = [scope.get(name, _Value()) for name in [*node.input, "", ""]]  # A bad node may lack some.
        is_attention = node.op_type in models.ATTENTION
        if is_attention and inputs[0].element_type in (TensorProto.FLOAT, TensorProto.DOUBLE):
            return []  # ORT gives cuDNN only attention in fp16 or bf16.
        gains_bias = node.output[0] in self._fused.biased
        try:
            recorded = _attention(node, inputs) if is_attention else _convolution(node, inputs, gains_bias)
        except ValidationError:
            self.left_out.add(f"a {node.op_type} of a kind that cannot be replayed")
            return []
        self.nodes.append(recorded)
        parts = [constant(-len(self.nodes))]
        if isinstance(recorded, Convolution):
            varying = node.input[:1] if recorded.weight else node.input[:2]
            return parts + [op("Shape", name) for name in varying]
        for index in recorded.input_indices:
            if recorded.is_length(index):
                shape = op("Reshape", op("Cast", node.input[index], to=TensorProto.INT64), constant(1))
            else:
                shape = op("Shape", node.input[index])
            rank = op("Shape", shape)
            parts += [rank, shape]
        return parts

    def _trace_subgraphs(self, node: onnx.NodeProto, scope: _Scope, empty: str) -> list[str]:
        output = next(self._names)
        if node.op_type == "If":
            for branch in models.subgraphs(node):
                branch.output.append(_trace_info(self.trace_graph(branch, scope, next(self._names))))
            node.output.append(output)
        elif node.op_type == "Loop":
            # The trace is one more value that the loop carries. ONNX puts those after a Loop's count and
            # condition, which may be left out, and before the outputs that it stacks.
            (body,) = models.subgraphs(node)
            carried = len(body.input) - 2
            so_far = next(self._names)
            body_trace = self.trace_graph(body, scope, next(self._names), so_far)
            body.output.insert(1 + carried, _trace_info(body_trace))
            body.input.append(_trace_info(so_far))
            while len(node.input) < 2:
                node.input.append("")
            node.input.append(empty)
            node.output.insert(carried, output)
        else:
            kind = node.op_type[:40] if node.op_type.isalnum() else "custom"
            self.left_out.add(f"a {kind} node")
            return []
        return [output]


def _convolution(node: onnx.NodeProto, inputs: list[_Value], gains_bias: bool) -> Convolution:
    x, weight, *_ = inputs
    fields = {
        "op": node.op_type,
        "dtype": FLOATS.get(weight.element_type or x.element_type or TensorProto.FLOAT),
        "bias": gains_bias or any(node.input[2:3]),
        "attributes": {
            name: value for name, value in _attributes(node) if name in schema.Attributes.__annotations__
        },
        "weight": weight.dims,
    }
    return Convolution.model_validate(fields)


def _attention(node: onnx.NodeProto, inputs: list[_Value]) -> Attention:
    fields = {
        "op": node.op_type if node.domain in models.ONNX else f"{node.domain}.{node.op_type}",
        "dtype": FLOATS.get(inputs[0].element_type),
        "attributes": {name: value for name, value in _attributes(node) if value not in ("NONE", b"")},
        "inputs": list(map(bool, node.input)),
        "outputs": list(map(bool, node.output)),
        "boolean_mask": len(inputs) > 3 and inputs[3].element_type == TensorProto.BOOL,
    }
    return Attention.model_validate(fields)


def _attributes(node: onnx.NodeProto) -> list[tuple[str, Any]]:
    pairs = []
    for attribute in node.attribute:
        value = attribute.s.decode(errors="replace") if attribute.s else helper.get_attribute_value(attribute)
        pairs.append((attribute.name, value))
    return pairs


def _result(node: onnx.NodeProto, scope: _Scope) -> _Value:
    """What is known of a node's outputs. Types are followed only for floats and booleans."""
    attributes = {attribute.name: attribute for attribute in node.attribute}
    if node.op_type == "Constant" and "value" in attributes:
        tensor = attributes["value"].t
        return _Value(tensor.data_type, True, list(tensor.dims))

    subgraphs = models.subgraphs(node)
    typed_by = _TYPED_BY.get(node.op_type, 0)
    element_type = 0
    if typed_by < len(node.input):
        element_type = scope.get(node.input[typed_by], _Value()).element_type
    if "to" in attributes:
        element_type = attributes["to"].i
    elif "value" in attributes:
        element_type = attributes["value"].t.data_type or element_type
    elif node.op_type.startswith(_COMPARISONS):
        element_type = TensorProto.BOOL
    elif subgraphs:
        element_type = subgraphs[0].output[-1].type.tensor_type.elem_type if len(node.output) == 1 else 0
    if element_type not in (*FLOATS, TensorProto.BOOL):
        element_type = 0

    has_constant_inputs = all(scope.get(name, _Value()).is_constant for name in node.input if name)
    is_constant = has_constant_inputs and fusions.is_foldable(node)
    return _Value(element_type, is_constant)


def _sort_topologically(graph: onnx.GraphProto) -> None:
    """ORT accepts nodes in any order, but `_result` needs each node's inputs to come before it."""
    producers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    needs = {}
    for index, node in enumerate(graph.node):
        read = [name for reader in (node, *models.nodes_within(node)) for name in reader.input]
        needs[index] = {producers[name] for name in read if name in producers} - {index}
    if all(max(needed, default=-1) < index for index, needed in needs.items()):
        return
    with suppress(graphlib.CycleError):  # A subgraph that reuses an outer name looks like a cycle.
        order = list(graphlib.TopologicalSorter(needs).static_order())
        graph.node.extend([graph.node[index] for index in order])
        del graph.node[: len(order)]


def _forget_declared_shapes(graph: onnx.GraphProto) -> None:
    """ORT would fold a Shape node into the shape that the model declares, which may be stale."""
    declared = [value for each in models.graphs(graph) for value in (*each.value_info, *each.output)]
    for node in models.nodes(graph):
        for subgraph in models.subgraphs(node):
            # ORT refuses a Loop whose counter and condition have no shapes.
            declared += subgraph.input[2:] if node.op_type == "Loop" else subgraph.input
    for value in declared:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")


def _convert_to_float(graph: onnx.GraphProto, element_types: set[int]) -> set[str]:
    """The CPU has few kernels for these types. Returns the names of the inputs that change.

    A constant keeps its type under a new name, and a Cast gives the float32 value its old name."""
    changed = {value.name for value in graph.input if value.type.tensor_type.elem_type in element_types}

    def cast(name: str) -> onnx.NodeProto:
        return helper.make_node("Cast", [f"ortpatch_{name}"], [name], to=TensorProto.FLOAT)

    for each in models.graphs(graph):
        for index, node in reversed(list(enumerate(each.node))):
            for attribute in node.attribute:
                if attribute.name in ("to", "dtype") and attribute.i in element_types:
                    attribute.i = TensorProto.FLOAT
                elif attribute.name == "value" and attribute.t.data_type in element_types:
                    each.node.insert(index + 1, cast(node.output[0]))
                    node.output[0] = f"ortpatch_{node.output[0]}"
        weights = {tensor.name: tensor for tensor in each.initializer if tensor.data_type in element_types}
        for value in each.input:
            if value.name in weights:
                value.name = f"ortpatch_{value.name}"
        for name, tensor in weights.items():
            tensor.name = f"ortpatch_{name}"
            each.node.insert(0, cast(name))
        for value in (*each.input, *each.value_info, *each.output):
            if value.type.tensor_type.elem_type in element_types and not value.name.startswith("ortpatch_"):
                value.type.tensor_type.elem_type = TensorProto.FLOAT
    return changed


def _trace_info(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.INT64, [None])
