"""Gives a model one more output, which lists the convolutions that ran and their shapes.

For each call, that output holds the convolution's number as -1 - number, then the shapes."""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from onnx import TensorProto, helper
from pydantic import ValidationError

from ortpatch.files import copy_file
from ortpatch.workloads import model as models
from ortpatch.workloads import twins
from ortpatch.workloads.recordings import Attributes, Convolution

OUTPUT = "ortpatch_trace"
_FLOATS: dict[int, str] = {
    TensorProto.FLOAT: "float32",
    TensorProto.FLOAT16: "float16",
    TensorProto.DOUBLE: "float64",
}
_TYPED_BY = {"DequantizeLinear": 1, "CastLike": 1, "Where": 1}  # Which input, if not the first.


class Probed(NamedTuple):
    path: Path
    convolutions: list[Convolution]
    unseen: list[str]  # What holds convolutions that the output leaves out.
    attention: int  # How many such nodes it has. The output leaves them out too.


class _Known(NamedTuple):
    """Of a value, in its own graph and those within it."""

    element: int = 0
    constant: bool = False
    dims: list[int] | None = None


def write(source: Path, folder: Path, optimized: bool = True, name: str = "") -> Probed:
    """Writes the model into `folder`, with its external weights. `optimized` is how it will be run."""
    model, prober = models.load(source, name), _Prober(optimized)
    model.graph.output.append(_integers(prober.probe(model.graph, {}, OUTPUT)))
    path = folder / "ortpatch-probed.onnx"
    folder.mkdir(parents=True, exist_ok=True)
    if prober.convolutions:
        for file in models.weight_files(source, model):  # ORT follows no link out of a model's folder.
            copy_file(file, folder / file.relative_to(source.absolute().parent))
        path.write_bytes(model.SerializeToString())
    return Probed(path, prober.convolutions, sorted(prober.unseen), models.attention_nodes(model))


def split(output: Iterable[int]) -> list[list[int]]:
    """The calls in one run's output, as a recording has them."""
    trace: list[list[int]] = []
    for number in output:
        if number < 0:
            trace.append([-1 - number])
        else:
            trace[-1].append(number)
    return trace


class _Prober:
    def __init__(self, optimized: bool) -> None:
        self.convolutions: list[Convolution] = []
        self.unseen: set[str] = set()
        self._optimized, self._names = optimized, (f"{OUTPUT}_{n}" for n in itertools.count())

    def probe(self, graph: onnx.GraphProto, outer: dict[str, _Known], output: str, first: str = "") -> str:
        """Makes `output` the trace of this graph, after `first`."""
        known = outer | {value.name: _Known(value.type.tensor_type.elem_type) for value in graph.input}
        known |= {t.name: _Known(t.data_type, True, list(t.dims)) for t in graph.initializer}
        normalized = {node.input[0] for node in graph.node if node.op_type == "BatchNormalization"}
        added: list[onnx.NodeProto] = []
        empty = self._constant(added)
        graph.node.insert(0, added.pop())  # Before any Loop that starts from it.
        zero, parts, merged = self._unforeseen_zero(added), [first or empty], twins.merged(graph)
        probes: list[list[onnx.NodeProto]] = []
        for place, node in enumerate(graph.node):
            known |= dict.fromkeys(filter(None, node.output), result := _result(node, known))
            if node.op_type in models.CONVOLUTIONS:
                # ORT works out constants beforehand, and runs equal nodes once.
                if not self._optimized or not (result.constant or place in merged):
                    is_biased = self._optimized and node.output[0] in normalized
                    probes.append([])
                    parts += self._convolution(node, known, is_biased, zero, probes[-1])
            elif any(
                n.op_type in models.CONVOLUTIONS for g in models.subgraphs(node) for n in models.nodes(g)
            ):
                parts += self._within(node, known, empty)
        # ORT takes the last node first. In this order, each probe lets go of its tensor at once.
        graph.node.extend(
            [*added, *itertools.chain(*reversed(probes)), helper.make_node("Concat", parts, [output], axis=0)]
        )
        return output

    def _convolution(
        self,
        node: onnx.NodeProto,
        known: dict[str, _Known],
        is_biased: bool,
        zero: str,
        added: list[onnx.NodeProto],
    ) -> list[str]:
        x, weight = (known.get(name, _Known()) for name in [*node.input, "", ""][:2])
        attributes: dict[str, Any] = {
            a.name: a.s.decode(errors="replace") if a.s else helper.get_attribute_value(a)
            for a in node.attribute
            if a.name in Attributes.__annotations__
        }
        fields = {
            "op": node.op_type,
            "dtype": _FLOATS.get(weight.element or x.element or TensorProto.FLOAT),
            "bias": is_biased or any(node.input[2:]),
            "attributes": attributes,
            "weight": weight.dims,
        }
        try:
            self.convolutions.append(Convolution.model_validate(fields))
        except ValidationError:
            self.unseen.add(f"a {node.op_type} of a kind that cannot be replayed")
            return []
        parts = [self._constant(added, -len(self.convolutions))]
        for name in node.input[: 1 if weight.dims else 2]:
            # ORT would fold a bare Shape into what the model declares, which may be stale.
            # A Reshape by zeros hides that, and copies nothing.
            zeros = self._node(added, "Mul", self._node(added, "Shape", name), zero)
            parts.append(self._node(added, "Shape", self._node(added, "Reshape", name, zeros)))
        return parts

    def _within(self, node: onnx.NodeProto, known: dict[str, _Known], empty: str) -> list[str]:
        output = next(self._names)
        if node.op_type == "If":
            for branch in models.subgraphs(node):
                branch.output.append(_integers(self.probe(branch, known, next(self._names))))
            node.output.append(output)
        elif node.op_type == "Loop":  # The trace is one more value that the loop carries.
            (body,), so_far = models.subgraphs(node), next(self._names)
            carried = len(body.input) - 2
            body.output.insert(1 + carried, _integers(self.probe(body, known, next(self._names), so_far)))
            body.input.append(_integers(so_far))
            node.input.extend([*[""] * (2 - len(node.input)), empty])
            node.output.insert(carried, output)
        else:
            self.unseen.add(f"a {node.op_type} node")
            return []
        return [output]

    def _constant(self, added: list[onnx.NodeProto], *values: int) -> str:
        return self._node(
            added, "Constant", value=helper.make_tensor("", TensorProto.INT64, [len(values)], values)
        )

    def _unforeseen_zero(self, added: list[onnx.NodeProto]) -> str:
        drawn = self._node(added, "RandomUniform", shape=[1], high=0.5, seed=0.0)
        return self._node(added, "Cast", drawn, to=TensorProto.INT64)

    def _node(self, added: list[onnx.NodeProto], kind: str, *inputs: str, **attributes: Any) -> str:
        added.append(helper.make_node(kind, inputs, [name := next(self._names)], **attributes))
        return name


def _result(node: onnx.NodeProto, known: dict[str, _Known]) -> _Known:
    attributes = {attribute.name: attribute for attribute in node.attribute}
    if node.op_type == "Constant" and "value" in attributes:
        return _Known(attributes["value"].t.data_type, True, list(attributes["value"].t.dims))
    inputs = [known.get(name, _Known()) for name in node.input if name]
    typed = inputs[_TYPED_BY.get(node.op_type, 0) :] or [_Known()]
    element = attributes["to"].i if "to" in attributes else typed[0].element
    folds = not (models.subgraphs(node) or node.op_type.startswith(("Random", "Dequantize")))
    is_known = element in _FLOATS or element == TensorProto.BFLOAT16
    return _Known(element if is_known else 0, folds and all(value.constant for value in inputs))


def _integers(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.INT64, [None])
