"""Cuts a probed model down to what decides its shapes, so that its shadow is quick and small.

A value is *valued* if its numbers decide a shape. For any other, only its shape must come out right."""

import itertools
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper

from ortpatch.recording import probes
from ortpatch.recording.shadow import Lightened
from ortpatch.workloads import model as models

_SMALL = 1024  # Elements.
_WEIGHT_TYPES = {*probes.FLOATS, TensorProto.UINT8, TensorProto.INT8}
# ORT's own operators whose inputs' shapes decide their outputs'. In any other, every input is valued.
_PLAIN_CONTRIB = {
    *("Attention", "MultiHeadAttention", "GroupQueryAttention", "RotaryEmbedding", "EmbedLayerNormalization"),
    *(
        "SkipLayerNormalization",
        "SkipSimplifiedLayerNormalization",
        "Gelu",
        "BiasGelu",
        "FastGelu",
        "QuickGelu",
    ),
    *("FusedConv", "FusedGemm", "FusedMatMul", "MatMulNBits", "GatherBlockQuantized", "MatMulIntegerToFloat"),
    *("DynamicQuantizeMatMul", "QuantizeLinear", "DequantizeLinear", "SimplifiedLayerNormalization"),
}


def lighten(model: onnx.ModelProto, folder: Path) -> Lightened:
    """Changes `model`. `folder` is where its external weights are."""
    graph = model.graph
    del graph.output[:-1]
    valued = _prune(graph)
    _thin(graph, valued)
    used = _reached(graph, [probes.OUTPUT], _read_by)
    _keep(graph.input, lambda value: value.name in used)
    for each in models.graphs(graph):
        _keep(each.initializer, lambda tensor: tensor.name in used)
    is_blank = [
        t.name not in valued
        and t.data_type in _WEIGHT_TYPES
        and (t.external_data or math.prod(t.dims) > _SMALL)
        for t in graph.initializer
    ]
    blanks = {t.name: list(t.dims) for t in itertools.compress(graph.initializer, is_blank)}
    declared = {value.name for value in graph.input}  # The program may override such a weight.
    graph.input.extend(
        helper.make_tensor_value_info(t.name, t.data_type, t.dims)
        for t in graph.initializer
        if t.name in blanks and t.name not in declared
    )
    _keep(graph.initializer, lambda tensor: tensor.name not in blanks)
    folder, types = _common_folder(model, folder), {}
    for value in graph.input:
        kind = value.type.tensor_type.elem_type or value.type.optional_type.elem_type.tensor_type.elem_type
        types[value.name] = helper.tensor_dtype_to_np_dtype(kind).name if kind else ""
    weights = valued & {tensor.name for tensor in graph.initializer}
    drawn = (node.output for node in models.nodes(graph) if node.op_type.startswith(models.RANDOM))
    is_random = not valued.isdisjoint(itertools.chain(*drawn))
    return Lightened(
        model.SerializeToString(), folder, types, blanks, sorted(valued & types.keys()), weights, is_random
    )


def _prune(graph: onnx.GraphProto) -> set[str]:
    """Drops every node that no probe depends on. Returns the names that are valued."""
    used = _reached(graph, [probes.OUTPUT], _read_by)
    for each in models.graphs(graph):
        _keep(each.node, lambda node: not used.isdisjoint(node.output))
    deciding = [name for node in models.nodes(graph) for name in _deciding(node)]
    return _reached(graph, [probes.OUTPUT, *deciding], _computed_from)


def _reached(
    graph: onnx.GraphProto, names: list[str], sources: Callable[[onnx.NodeProto, str], Iterable[str]]
) -> set[str]:
    makers, found = defaultdict(list), set[str]()  # Two branches may use one name.
    for node in models.nodes(graph):
        for name in node.output:
            makers[name].append(node)
    while names:
        if (name := names.pop()) and name not in found:
            found.add(name)
            names += [source for node in makers[name] for source in sources(node, name)]
    return found


def _read_by(node: onnx.NodeProto, _: str = "") -> list[str]:
    return [*node.input, *(value.name for inner in models.subgraphs(node) for value in inner.output)]


def _computed_from(node: onnx.NodeProto, name: str) -> list[str]:
    if node.op_type == "If":
        return [branch.output[list(node.output).index(name)].name for branch in models.subgraphs(node)]
    return [] if node.op_type in ("Shape", "Size") else _read_by(node)


def _deciding(node: onnx.NodeProto) -> Iterable[str]:
    if node.op_type == "If":
        return node.input
    if node.op_type == "GroupQueryAttention":  # It checks its lengths against its cache.
        return node.input[5:7]
    is_standard = node.domain in models.ONNX and onnx.defs.has(node.op_type)
    is_known = is_standard or (
        node.domain in (*models.ONNX, "com.microsoft") and node.op_type in _PLAIN_CONTRIB
    )
    return models.deciding(node) if is_known and not models.subgraphs(node) else _read_by(node)


def _thin(graph: onnx.GraphProto, valued: set[str]) -> None:
    """A sum over one channel has the shape of the sum over all of them."""
    matrices = {tensor.name for tensor in graph.initializer if len(tensor.dims) == 2}
    names = (f"ortpatch_thin_{number}" for number in itertools.count())
    graph.node.insert(0, probes.integers(first := next(names), 0))
    for each in models.graphs(graph):
        for place, node in reversed(list(enumerate(each.node))):
            groups = next((a for a in node.attribute if a.name == "group"), onnx.AttributeProto(i=1))
            if not valued.isdisjoint(node.output) or node.domain not in (*models.ONNX, "com.microsoft"):
                continue
            if node.op_type in ("Conv", "FusedConv"):
                axes, groups.i = (1, 1), 1
            elif node.op_type == "ConvTranspose" and groups.i == 1:
                axes = 1, 0
            elif node.op_type == "MatMul" and node.input[1] in matrices:
                axes = -1, 0
            else:
                continue
            for at, axis in enumerate(axes):
                whole, node.input[at] = node.input[at], next(names)
                each.node.insert(
                    place, helper.make_node("Gather", [whole, first], [node.input[at]], axis=axis)
                )


def _common_folder(model: onnx.ModelProto, folder: Path) -> Path:
    """ORT follows no link out of the weights' folder, so each file is named by its real place."""
    entries = models.weight_locations(model)
    files = [(folder / entry.value).resolve() for entry in entries]
    common = Path(os.path.commonpath([file.parent for file in files] or [Path("/")]))
    for entry, file in zip(entries, files, strict=True):
        entry.value = str(file.relative_to(common))
    return common


def _keep(items: Any, is_kept: Callable[[Any], bool]) -> None:
    for place in reversed(range(len(items))):
        if not is_kept(items[place]):
            del items[place]
