"""A small builder for the generated ONNX models."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ortpatch.cache.store import Store
from ortpatch.files import key_of
from ortpatch.workloads.tensors import Array


class GraphBuilder:
    def __init__(self, seed: int, dtype: str = "float32") -> None:
        self._random, self._dtype = np.random.default_rng(seed), dtype
        self._nodes: list[onnx.NodeProto] = []
        self.weights: dict[str, Array] = {}

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        output = f"{kind.lower()}{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, inputs, [output], name=output, **attributes))
        return output

    def halves(self, x: str) -> list[str]:
        outputs = [f"split{len(self._nodes)}{half}" for half in "ab"]
        self._nodes.append(helper.make_node("Split", [x], outputs, axis=1))
        return outputs

    def integers(self, *values: int) -> str:
        return self._add(np.array(values, dtype=np.int64))

    def normal(self, shape: Sequence[int], scale: float) -> str:
        return self._add((self._random.standard_normal(shape, dtype=np.float32) * scale).astype(self._dtype))

    def conv(self, x: str, weight: Sequence[int], gain: float = 1, **attributes: Any) -> str:
        """A convolution with a bias, padded to keep its size, and weights that keep its magnitude."""
        dilations = attributes.get("dilations", [1] * len(weight[2:]))
        pads = [size // 2 * dilation for size, dilation in zip(weight[2:], dilations, strict=True)]
        parameters = (
            self.normal(weight, gain / math.sqrt(math.prod(weight[1:]))),
            self.normal(weight[:1], 0.1),
        )
        return self.op("Conv", x, *parameters, pads=pads * 2, kernel_shape=weight[2:], **attributes)

    def save(self, path: Path, input_dims: Sequence[int | str], outputs: Sequence[str]) -> None:
        """The input is named `x`. Large weights go in a file beside the model, which ORT just maps."""
        element = helper.np_dtype_to_tensor_dtype(np.dtype(self._dtype))
        graph = helper.make_graph(
            self._nodes,
            path.stem,
            [helper.make_tensor_value_info("x", element, input_dims)],
            [helper.make_tensor_value_info(name, element, None) for name in outputs],
            [numpy_helper.from_array(values, name) for name, values in self.weights.items()],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        with path.with_suffix(".weights").open("wb") as file:
            for tensor in model.graph.initializer:
                if len(tensor.raw_data) >= 1 << 16:
                    file.write(bytes(-file.tell() % 4096))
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
        key, name = key_of(parts, weights, self._dtype, input_dims, outputs), "model.onnx"
        return str(
            store.entry("models", key, lambda folder: self.save(folder / name, input_dims, outputs)) / name
        )

    def _add(self, values: Array) -> str:
        name = f"w{len(self.weights)}"
        self.weights[name] = values
        return name
