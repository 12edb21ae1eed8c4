"""Which nodes ORT's optimiser drops, because an equal node computes the same value."""

import math
from contextlib import suppress

import onnx
from onnx import numpy_helper

from ortpatch.workloads import model as models

_SHARED_ELEMENTS = 8  # ORT compares constants by value only up to this size.
_NEVER_MERGED = (*models.RANDOM, "DequantizeLinear")


def merged(graph: onnx.GraphProto, overridable: set[str]) -> set[int]:
    """Their places in this graph."""
    first: dict[object, str] = {}  # By what computes it.
    same_as = {
        tensor.name: first.setdefault(_content(tensor, tensor.name), tensor.name)
        for tensor in graph.initializer
        if tensor.name not in overridable
    }
    outputs, found = {value.name for value in graph.output}, set()
    for place, node in enumerate(graph.node):
        if not node.output or models.subgraphs(node) or node.op_type.startswith(_NEVER_MERGED):
            continue
        inputs, name = [same_as.get(name, name) for name in node.input], node.output[0]
        if node.op_type in ("Identity", "Dropout") and not any(node.input[2:]) and inputs:
            same_as[name] = inputs[0]
        elif node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            same_as[name] = first.setdefault(_content(node.attribute[0].t, name), name)
        else:
            work = (
                node.domain,
                node.op_type,
                *inputs,
                *sorted(a.SerializeToString() for a in node.attribute if (a.name, a.i) != ("group", 1)),
            )
            same_as |= {out: first.setdefault((work, at), out) for at, out in enumerate(node.output) if out}
            if same_as.get(name, name) != name and name not in outputs:
                found.add(place)
    return found


def _content(tensor: onnx.TensorProto, name: str) -> object:
    if math.prod(tensor.dims) <= _SHARED_ELEMENTS and not tensor.external_data:
        with suppress(ValueError, TypeError, KeyError):  # ORT will say what is wrong with it.
            return tensor.data_type, *tensor.dims, numpy_helper.to_array(tensor).tobytes()
    return name
