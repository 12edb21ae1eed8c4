"""A small builder for the generated ONNX models."""

import copy
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ortpatch.cache.store import Store
from ortpatch.support.files import key_of
from ortpatch.workloads.tensors import Array


def value(name: str, dtype: str, dims: Sequence[int | str | None] | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), dims)


class GraphBuilder:
    def __init__(self, seed: int, dtype: str = "float32", opset: int = 17) -> None:
        self._random = np.random.default_rng(seed)
        self._dtype = dtype
        self._opset = opset
        self._domains: set[str] = set()
        self._nodes: list[onnx.NodeProto] = []
        self._numbers = itertools.count()
        self.weights: dict[str, Array] = {}

    def branch(self) -> "GraphBuilder":
        """For a subgraph, which shares these weights."""
        inner = copy.copy(self)
        inner._nodes = []
        return inner

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        """Returns its first output. The attribute `more_outputs` says which others it has."""
        more_outputs = attributes.pop("more_outputs", ())
        output = f"{kind.lower()}{next(self._numbers)}"
        outputs = [output]
        for place, is_made in enumerate(more_outputs):
            outputs.append(f"{output}_{place}" if is_made else "")  # ONNX skips an output that has no name.
        self._nodes.append(helper.make_node(kind, inputs, outputs, name=output, **attributes))
        self._domains.add(self._nodes[-1].domain)
        return output

    def identity(self, x: str, name: str) -> str:
        self._nodes.append(helper.make_node("Identity", [x], [name]))
        return name

    def halves(self, x: str) -> list[str]:
        number = next(self._numbers)
        outputs = [f"split{number}{half}" for half in "ab"]
        self._nodes.append(helper.make_node("Split", [x], outputs, axis=1))
        return outputs

    def integers(self, *values: int) -> str:
        return self._add(np.array(values, dtype=np.int64))

    def normal(self, shape: Sequence[int], scale: float, dtype: str = "") -> str:
        values = self._random.standard_normal(shape, dtype=np.float32) * scale
        return self._add(values.astype(dtype or self._dtype))

    def signs(self, shape: Sequence[int]) -> str:
        return self._add(self._random.choice(np.array([-1, 1], self._dtype), shape))

    def conv(self, x: str, weight: Sequence[int], gain: float = 1, **attributes: Any) -> str:
        """A convolution with a bias, padded to keep its size, and weights that keep its magnitude."""
        dilations = attributes.get("dilations", [1] * len(weight[2:]))
        pads = [size // 2 * dilation for size, dilation in zip(weight[2:], dilations, strict=True)]
        parameters = (
            self.normal(weight, gain / math.sqrt(math.prod(weight[1:]))),
            self.normal(weight[:1], 0.1),
        )
        return self.op("Conv", x, *parameters, pads=pads * 2, kernel_shape=weight[2:], **attributes)

    def graph(self, name: str, outputs: Sequence[str]) -> onnx.GraphProto:
        """Without inputs or weights."""
        return helper.make_graph(self._nodes, name, [], [value(output, self._dtype) for output in outputs])

    def save(self, path: Path, input_dims: Sequence[int | str], outputs: Sequence[str]) -> None:
        """With one input, named `x`."""
        self.write(path, [value("x", self._dtype, input_dims)], outputs)

    def write(self, path: Path, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[str]) -> None:
        """Large weights go in a file beside the model, which ORT just maps."""
        graph = self.graph(path.stem, outputs)
        graph.input.extend(inputs)
        graph.initializer.extend(
            numpy_helper.from_array(values, name) for name, values in self.weights.items()
        )
        domains = sorted(self._domains - {""})
        opsets = [
            helper.make_opsetid("", self._opset),
            *(helper.make_opsetid(domain, 1) for domain in domains),
        ]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
        with path.with_suffix(".weights").open("wb") as file:
            for tensor in model.graph.initializer:
                if len(tensor.raw_data) >= 1 << 16:
                    file.write(bytes(-file.tell() % 4096))  # ONNX asks for offsets that suit mmap.
                    onnx.external_data_helper.set_external_data(
                        tensor, Path(file.name).name, file.tell(), len(tensor.raw_data)
                    )
                    file.write(tensor.raw_data)
                    tensor.ClearField("raw_data")
        path.write_bytes(model.SerializeToString())

    def stored(self, store: Store, input_dims: Sequence[int | str], outputs: Sequence[str]) -> str:
        """The path of a small model in the cache, where its content is its key."""
        parts = [node.SerializeToString() for node in self._nodes]
        weights = [(weight.shape, weight.tobytes()) for weight in self.weights.values()]
        key = key_of(parts, weights, self._dtype, input_dims, outputs)
        name = "model.onnx"
        return str(
            store.entry("models", key, lambda folder: self.save(folder / name, input_dims, outputs)) / name
        )

    def _add(self, values: Array) -> str:
        name = f"w{len(self.weights)}"
        self.weights[name] = values
        return name
