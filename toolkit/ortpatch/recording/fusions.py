"""Predicts what ORT folds into a Conv as it loads a model, since that changes the plan that the Conv needs.

A Pad of zeros before it becomes its own padding. A BatchNormalization, or an Add or Mul of a constant for
each channel, after it goes into its weights and its bias."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import onnx
from onnx import helper, numpy_helper

from ortpatch.workloads import model as models

_Constants = dict[str, onnx.TensorProto | onnx.NodeProto]  # Each value that ORT folds, with what gives it.


@dataclass
class Fusions:
    """Convolutions are named by their outputs."""

    reweighted: set[str] = field(default_factory=set)  # They get new weights, so they equal no other node.
    biased: set[str] = field(default_factory=set)
    is_unsure: bool = False  # Of some Pad.


def fuse(model: onnx.ModelProto, overridable: set[str]) -> Fusions:
    """Folds the Pads in `model`, whose nodes are sorted. `overridable` weights are no constants."""
    fusions = Fusions()
    with suppress(LookupError, TypeError):  # A damaged node is for ORT to report.
        _Fuser(model, model.graph, {}, overridable, fusions).fuse()
    return fusions


class _Fuser:
    """For one graph."""

    def __init__(
        self,
        model: onnx.ModelProto,
        graph: onnx.GraphProto,
        outer: _Constants,
        overridable: set[str],
        fusions: Fusions,
    ) -> None:
        self._model = model
        self._graph = graph
        self._fusions = fusions
        self._constants = outer | {t.name: t for t in graph.initializer if t.name not in overridable}
        self._producers = {name: node for node in graph.node for name in node.output}
        self._outputs = {value.name for value in graph.output}
        self._readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in graph.node:
            for name in (name for reader in (node, *models.nodes_within(node)) for name in reader.input):
                self._readers[name].append(node)
            if is_foldable(node) and all(name in self._constants for name in node.input if name):
                self._constants.update(dict.fromkeys(filter(None, node.output), node))
            for subgraph in models.subgraphs(node):
                _Fuser(model, subgraph, self._constants, overridable, fusions).fuse()

    def fuse(self) -> None:
        names = [name for node in self._graph.node for name in node.output if name]
        if len(names) != len(set(names)):  # ORT refuses such a graph, and we could go round in it for ever.
            return
        for node in self._graph.node:
            if node.op_type == "Conv":
                self._fuse_pads(node)
                if all(name in self._constants for name in node.input[1:] if name):
                    self._fuse_followers(node)

    def _fuse_pads(self, conv: onnx.NodeProto) -> None:
        if _attribute(conv, "auto_pad", b"NOTSET") != b"NOTSET":
            return
        reader = conv
        has_passed_cast = False
        while reader.input[0] in self._producers and self._only_reader(reader.input[0]):
            node = self._producers[reader.input[0]]
            if node.op_type == "Identity" or (node.op_type == "Cast" and not has_passed_cast):
                has_passed_cast = has_passed_cast or node.op_type == "Cast"
                reader = node
                continue
            widths = self._spatial_zeros(node) if node.op_type == "Pad" else None
            if not widths:
                return
            own = _attribute(conv, "pads", None) or [0] * len(widths)
            if len(own) != len(widths):
                return
            for index, attribute in reversed(list(enumerate(conv.attribute))):
                if attribute.name == "pads":
                    del conv.attribute[index]
            pads = [before + added for before, added in zip(own, widths, strict=True)]
            conv.attribute.append(helper.make_attribute("pads", pads))
            reader.input[0] = node.input[0]

    def _spatial_zeros(self, pad: onnx.NodeProto) -> list[int] | None:
        """Its widths as a Conv has them, if it adds only zeros, and only to the spatial axes."""
        if _attribute(pad, "mode", b"constant") != b"constant" or _attribute(pad, "value", 0):
            return None
        if len(pad.input) > 3 or not all(name in self._constants for name in pad.input[1:]):
            return None
        values = [self._value(name) for name in pad.input[1:]]
        # ORT computes constants only after it has merged equal nodes, and leaves a Pad that two nodes read.
        is_computed = any(self._stored(name) is None for name in pad.input[1:])
        has_sibling = sum(reader.op_type == "Pad" for reader in self._readers[pad.input[0]]) > 1
        if any(value is None for value in values) or (is_computed and has_sibling):
            self._fusions.is_unsure = True
            return None
        widths = values[0].tolist() if values else _attribute(pad, "pads", [])
        starts, ends = widths[: len(widths) // 2], widths[len(widths) // 2 :]
        if any(starts[:2] + ends[:2]) or min(widths, default=0) < 0 or any(v.any() for v in values[1:]):
            return None
        return list(starts[2:] + ends[2:])

    def _fuse_followers(self, conv: onnx.NodeProto) -> None:
        value = conv.output[0]
        while node := self._only_reader(value):
            if node.input[0] != value or not all(name in self._constants for name in node.input[1:]):
                return
            if node.op_type in ("Add", "Mul"):
                if not self._is_per_channel(node, conv):
                    return
            elif node.op_type not in ("BatchNormalization", "Identity") or any(node.output[1:]):
                return
            if node.op_type != "Identity":
                self._fusions.reweighted.add(conv.output[0])
            if node.op_type in ("Add", "BatchNormalization"):
                self._fusions.biased.add(conv.output[0])
            value = node.output[0]

    def _is_per_channel(self, node: onnx.NodeProto, conv: onnx.NodeProto) -> bool:
        dims = self._dims(node.input[1])
        if dims == []:
            return node.op_type == "Mul"
        weight = self._dims(conv.input[1])
        if not weight:
            return False
        for_each_channel = [weight[0]] + [1] * len(weight[2:])
        return dims in (for_each_channel, [1, *for_each_channel])

    def _only_reader(self, name: str) -> onnx.NodeProto | None:
        readers = self._readers[name]
        return readers[0] if len(readers) == 1 and name not in self._outputs else None

    def _stored(self, name: str) -> onnx.TensorProto | None:
        source = self._constants[name]
        if isinstance(source, onnx.TensorProto):
            return source
        return _attribute(source, "value", None) if source.op_type == "Constant" else None

    def _dims(self, name: str) -> list[int] | None:
        source = self._constants[name]
        if isinstance(source, onnx.NodeProto) and source.op_type in ("Cast", "Identity"):
            return self._dims(source.input[0])  # The values may be large, or in another file.
        stored = self._stored(name)
        if stored is not None:
            return list(stored.dims)
        value = self._value(name)
        return None if value is None else list(value.shape)

    def _value(self, name: str) -> Any:
        """An array, or None if it cannot be computed here."""
        opsets = {opset.domain: opset.version for opset in self._model.opset_import}
        known: dict[str, Any] = {}

        def compute(name: str) -> Any:
            stored = self._stored(name)
            source = self._constants[name] if stored is None else stored
            if isinstance(source, onnx.TensorProto):
                return None if source.external_data else numpy_helper.to_array(source)
            if name not in known:
                inputs = {each: compute(each) for each in source.input if each}
                if any(value is None for value in inputs.values()):
                    return None
                from onnx.reference import ReferenceEvaluator  # It is slow to load, and seldom needed.

                outputs = ReferenceEvaluator(source, opsets=opsets).run(None, inputs)
                known.update(zip(source.output, outputs, strict=False))
            return known[name]

        try:
            return compute(name)
        except Exception:  # onnx lacks some operators, and has no one error for that.
            return None


def is_foldable(node: onnx.NodeProto) -> bool:
    """Whether ORT computes it as it loads the model, if its inputs are constants."""
    return not (models.subgraphs(node) or node.op_type.startswith((*models.RANDOM, "Dequantize")))


def _attribute(node: onnx.NodeProto, name: str, default: Any) -> Any:
    return next((helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)
