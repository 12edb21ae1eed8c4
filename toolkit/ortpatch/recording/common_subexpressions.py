"""Predicts ORT's elimination of common subexpressions: of equal nodes with equal inputs, it runs only one."""

import math
from contextlib import suppress

import onnx
from onnx import numpy_helper

from ortpatch.workloads import model as models

_MAX_COMPARED_ELEMENTS = 8  # ORT compares constants by value only up to this size.
_NEVER_ELIMINATED = (*models.RANDOM, "DequantizeLinear")


def eliminated(graph: onnx.GraphProto, overridable: set[str], reweighted: set[str]) -> set[int]:
    """The indices of the nodes that ORT drops from this graph.

    `overridable` weights are no constants, and the nodes that give `reweighted` values equal no other."""
    first_name: dict[object, str] = {}  # Of each distinct value, by what computes it.
    same_as: dict[str, str] = {}  # For each name, the first name of its value.
    for tensor in graph.initializer:
        if tensor.name not in overridable:
            same_as[tensor.name] = first_name.setdefault(_constant_key(tensor, tensor.name), tensor.name)
    graph_outputs = {value.name for value in graph.output}
    dropped = set()
    for index, node in enumerate(graph.node):
        if not node.output or models.subgraphs(node) or node.op_type.startswith(_NEVER_ELIMINATED):
            continue
        inputs = [same_as.get(name, name) for name in node.input]
        name = node.output[0]
        if node.op_type in ("Identity", "Dropout") and not any(node.input[2:]) and inputs:
            same_as[name] = inputs[0]  # ORT removes these first, unless a Dropout has a training_mode.
        elif node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            same_as[name] = first_name.setdefault(_constant_key(node.attribute[0].t, name), name)
        elif name not in reweighted:
            expression = (node.domain, node.op_type, *inputs, *_attribute_keys(node))
            for position, output in enumerate(node.output):
                if output:
                    same_as[output] = first_name.setdefault((expression, position), output)
            if same_as.get(name, name) != name and name not in graph_outputs:
                dropped.add(index)
    return dropped


def _attribute_keys(node: onnx.NodeProto) -> list[bytes]:
    """ORT fills in defaults before it compares, so group=1 equals no group at all."""
    return sorted(
        attribute.SerializeToString()
        for attribute in node.attribute
        if (attribute.name, attribute.i) != ("group", 1)
    )


def _constant_key(tensor: onnx.TensorProto, name: str) -> object:
    if math.prod(tensor.dims) <= _MAX_COMPARED_ELEMENTS and not tensor.external_data:
        with suppress(ValueError, TypeError, KeyError):  # A damaged tensor is for ORT to report.
            return tensor.data_type, *tensor.dims, numpy_helper.to_array(tensor).tobytes()
    return name
