"""Cuts an instrumented model down to what decides its shapes, so that a shape tracer runs it quickly.

A tensor is *deciding* if its numbers decide a shape. For any other, only its shape must come out right."""

import itertools
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper

from ortpatch.recording import instrumentation, weights
from ortpatch.recording.shape_tracer import PrunedModel
from ortpatch.workloads import model as models

_MAX_KEPT_ELEMENTS = 1024  # In a weight that is not deciding.
_WEIGHT_TYPES = {*instrumentation.FLOATS, TensorProto.UINT8, TensorProto.INT8}
_KNOWN_DOMAINS = (*models.ONNX, "com.microsoft")
# ORT's own operators whose inputs' shapes decide their outputs'. In any other, every input is deciding.
_PLAIN_CONTRIB = {
    "Attention",
    "BiasGelu",
    "DequantizeLinear",
    "DynamicQuantizeMatMul",
    "EmbedLayerNormalization",
    "FastGelu",
    "FusedConv",
    "FusedGemm",
    "FusedMatMul",
    "GatherBlockQuantized",
    "Gelu",
    "GroupQueryAttention",
    "MatMulIntegerToFloat",
    "MatMulNBits",
    "MultiHeadAttention",
    "QuantizeLinear",
    "QuickGelu",
    "RotaryEmbedding",
    "SimplifiedLayerNormalization",
    "SkipLayerNormalization",
    "SkipSimplifiedLayerNormalization",
}


def prune(model: onnx.ModelProto, folder: Path) -> PrunedModel:
    """Changes `model`. `folder` is where its external weights are."""
    graph = model.graph
    del graph.output[:-1]  # The trace is the last.
    _drop_unused_nodes(graph)
    deciding = _deciding_tensors(graph)
    _sum_over_one_channel(graph, deciding)
    _drop_unused_inputs_and_weights(graph)
    deciding_weights = deciding & {tensor.name for tensor in graph.initializer}
    _hoist_detached_weights(graph, deciding)
    fed = _turn_weights_into_inputs(graph, deciding)
    folder = _relocate_weight_files(model, folder)

    dtypes = {value.name: _dtype(value) for value in graph.input}
    random_nodes = [node for node in models.nodes(graph) if node.op_type.startswith(models.RANDOM)]
    return PrunedModel(
        content=model.SerializeToString(),
        folder=folder,
        dtypes=dtypes,
        fed_weights={tensor.name: list(tensor.dims) for tensor in fed},
        detached_weights={tensor.name: _place(tensor) for tensor in fed if tensor.name in deciding},
        deciding_inputs=sorted(deciding & dtypes.keys()),
        deciding_weights=deciding_weights,
        is_random=any(deciding.intersection(node.output) for node in random_nodes),
    )


def _drop_unused_nodes(graph: onnx.GraphProto) -> None:
    used = _upstream(graph, [instrumentation.OUTPUT], _read_by)
    for each in models.graphs(graph):
        _keep(each.node, lambda node: not used.isdisjoint(node.output))


def _drop_unused_inputs_and_weights(graph: onnx.GraphProto) -> None:
    used = _upstream(graph, [instrumentation.OUTPUT], _read_by)
    _keep(graph.input, lambda value: value.name in used)
    for each in models.graphs(graph):
        _keep(each.initializer, lambda tensor: tensor.name in used)


def _deciding_tensors(graph: onnx.GraphProto) -> set[str]:
    direct = [name for node in models.nodes(graph) for name in _deciding_inputs(node)]
    return _upstream(graph, [instrumentation.OUTPUT, *direct], _values_needed_for)


def _upstream(
    graph: onnx.GraphProto, names: list[str], sources: Callable[[onnx.NodeProto, str], Iterable[str]]
) -> set[str]:
    """These names and all that they come from. `sources` gives those for one output of one node."""
    producers = defaultdict(list)  # Two branches may use one name.
    for node in models.nodes(graph):
        for name in node.output:
            producers[name].append(node)
    reached = set()
    pending = list(names)
    while pending:
        name = pending.pop()
        if name and name not in reached:
            reached.add(name)
            for node in producers[name]:
                pending += sources(node, name)
    return reached


def _read_by(node: onnx.NodeProto, _output: str = "") -> list[str]:
    inner_outputs = [value.name for subgraph in models.subgraphs(node) for value in subgraph.output]
    return [*node.input, *inner_outputs]


def _values_needed_for(node: onnx.NodeProto, output: str) -> list[str]:
    if node.op_type == "If":
        index = list(node.output).index(output)
        return [branch.output[index].name for branch in models.subgraphs(node)]
    return [] if node.op_type in ("Shape", "Size") else _read_by(node)


def _deciding_inputs(node: onnx.NodeProto) -> Iterable[str]:
    if node.op_type == "If":
        return node.input
    if node.op_type == "GroupQueryAttention":  # It fails unless its two lengths fit the size of its cache.
        return node.input[5:7]
    is_standard = node.domain in models.ONNX and onnx.defs.has(node.op_type)
    is_plain_contrib = node.domain in _KNOWN_DOMAINS and node.op_type in _PLAIN_CONTRIB
    if (is_standard or is_plain_contrib) and not models.subgraphs(node):
        return models.deciding(node)
    return _read_by(node)


def _sum_over_one_channel(graph: onnx.GraphProto, deciding: set[str]) -> None:
    """Convolutions and MatMuls sum over channels. A sum over only the first has the same shape."""
    matrices = {tensor.name for tensor in graph.initializer if len(tensor.dims) == 2}
    names = (f"ortpatch_thin_{number}" for number in itertools.count())
    first_channel = next(names)
    graph.node.insert(0, instrumentation.integers(first_channel, 0))
    for each in models.graphs(graph):
        for index, node in reversed(list(enumerate(each.node))):
            if deciding.intersection(node.output) or node.domain not in _KNOWN_DOMAINS:
                continue
            group = next((a for a in node.attribute if a.name == "group"), onnx.AttributeProto(i=1))
            if node.op_type in ("Conv", "FusedConv"):
                summed_axes = 1, 1  # Of the input, and of the weight.
                group.i = 1
            elif node.op_type == "ConvTranspose" and group.i == 1:
                summed_axes = 1, 0
            elif node.op_type == "MatMul" and node.input[1] in matrices:
                summed_axes = -1, 0
            else:
                continue
            for position, axis in enumerate(summed_axes):
                sliced = next(names)
                gather = helper.make_node(
                    "Gather", [node.input[position], first_channel], [sliced], axis=axis
                )
                each.node.insert(index, gather)
                node.input[position] = sliced


def _is_detached(tensor: TensorProto) -> bool:
    return any(entry.key == weights.PLACE_KEY for entry in tensor.external_data)


def _place(tensor: TensorProto) -> tuple[int, int]:
    start, end = tensor.external_data[-1].value.split(":")
    return int(start), int(end)


def _hoist_detached_weights(graph: onnx.GraphProto, deciding: set[str]) -> None:
    """Moves them from Constant nodes and subgraphs to the main graph, where they can become inputs."""
    names = (f"ortpatch_weight_{number}" for number in itertools.count())

    def hoisted(tensor: TensorProto, name: str) -> onnx.NodeProto:
        """The node that gives it its old name, which two branches may share."""
        moved = graph.initializer.add()
        moved.CopyFrom(tensor)
        moved.name = next(names)
        if name in deciding:
            deciding.add(moved.name)
        return helper.make_node("Identity", [moved.name], [name])

    for each in list(models.graphs(graph)):
        for node in each.node:
            if node.op_type == "Constant" and _is_detached(node.attribute[0].t):
                node.CopyFrom(hoisted(node.attribute[0].t, node.output[0]))
        if each is not graph:
            for tensor in filter(_is_detached, each.initializer):
                each.node.insert(0, hoisted(tensor, tensor.name))
            _keep(each.initializer, lambda tensor: not _is_detached(tensor))


def _turn_weights_into_inputs(graph: onnx.GraphProto, deciding: set[str]) -> list[TensorProto]:
    """Those that are detached, and those that are large or external and decide nothing. Returns them."""
    inputs = {value.name for value in graph.input}
    fed = {}
    for tensor in graph.initializer:
        is_costly = tensor.external_data or math.prod(tensor.dims) > _MAX_KEPT_ELEMENTS
        can_be_zeros = tensor.data_type in _WEIGHT_TYPES and tensor.name not in deciding
        if _is_detached(tensor) or (is_costly and can_be_zeros):
            fed[tensor.name] = tensor
            if tensor.name not in inputs:  # A weight that the program may override is an input already.
                graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    _keep(graph.initializer, lambda tensor: tensor.name not in fed)
    return list(fed.values())


def _relocate_weight_files(model: onnx.ModelProto, folder: Path) -> Path:
    """ORT follows no link out of the weights' folder. So each file is named by its real path, from the
    folder that holds them all, which is returned."""
    entries = models.weight_locations(model)
    files = [(folder / entry.value).resolve() for entry in entries]
    common = Path(os.path.commonpath([file.parent for file in files] or [Path("/")]))
    for entry, file in zip(entries, files, strict=True):
        entry.value = str(file.relative_to(common))
    return common


def _dtype(value: onnx.ValueInfoProto) -> str:
    kind = value.type.tensor_type.elem_type or value.type.optional_type.elem_type.tensor_type.elem_type
    return helper.tensor_dtype_to_np_dtype(kind).name if kind else ""


def _keep(items: Any, is_kept: Callable[[Any], bool]) -> None:
    """In place, since a protobuf list cannot be assigned to."""
    for index in reversed(range(len(items))):
        if not is_kept(items[index]):
            del items[index]
