"""A replay from whose output the error of each convolution can be told.

The nodes do not feed each other, so none magnifies another's rounding. They still share a session, as in the
model, so a build that confuses their plans gives a wrong output."""

import math
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from ortpatch.recording.replay import Replay
from ortpatch.recording.schema import Convolution, Node, Trace
from ortpatch.workloads.graphs import GraphBuilder
from ortpatch.workloads.tensors import Array, distance

# A node's output is folded into this many rows and columns, and the rows are added under random signs. That
# keeps relative distances, and every number takes part. Primes fall in step with no dimension.
_ROWS, _COLUMNS = 257, 251
_FEW = 16


class OneByOne(Replay):
    def __init__(self, nodes: Sequence[Node], opset: int, traces: Sequence[Trace], seed: int) -> None:
        """It runs each of the distinct traces once, without its attention."""
        convolutions = (tuple(c for c in trace if isinstance(nodes[c.node], Convolution)) for trace in traces)
        distinct = list(dict.fromkeys(filter(None, convolutions)))
        super().__init__(nodes, opset, dict(enumerate(distinct)), [range(len(distinct))], seed)

    def errors(self, outputs: Sequence[Array], answers: Sequence[Array]) -> dict[int, float]:
        """Each node's largest relative error, given the output of every turn."""
        numbers = [number for group in self._groups.values() for number in reversed(group)]
        errors = dict.fromkeys(numbers, 0.0)
        for output, answer in zip(outputs, answers, strict=True):
            by_node = zip(numbers, output.reshape(-1, _COLUMNS), answer.reshape(-1, _COLUMNS), strict=True)
            for number, actual, wanted in by_node:
                # A few numbers may be near zero by chance. The replay's weights give each a size of about 1.
                least_norm = math.sqrt(min(int(np.count_nonzero(wanted)), _FEW))
                errors[number] = max(errors[number], distance(actual, wanted, least_norm))
        return errors

    def in_words(self, number: int) -> str:
        node = self.nodes[number]
        return f"a {node.op} in {node.dtype} with weights of {'x'.join(map(str, self._weight(number)))}"

    def _sample(self, graph: GraphBuilder, flat: str, dtype: str) -> str:
        flat = graph.op("Cast", flat, to=TensorProto.FLOAT)
        whole = graph.integers(_ROWS * _COLUMNS)
        missing = graph.op("Sub", whole, graph.op("Mod", graph.op("Size", flat), whole))
        padded = graph.op("Pad", flat, graph.op("Concat", graph.integers(0), missing, axis=0))
        sheets = graph.op("Reshape", padded, graph.integers(-1, _ROWS, _COLUMNS))
        sheet = graph.op("ReduceSum", sheets, graph.integers(0), keepdims=0)
        signed = graph.op("Mul", sheet, graph.signs([_ROWS, 1]))
        return graph.op("ReduceSum", signed, graph.integers(0), keepdims=0)

    def _skipped(self, graph: GraphBuilder, nodes: int) -> str:
        return graph.op("Constant", value_floats=[0.0] * (nodes * _COLUMNS))


class InFloat32(OneByOne):
    """The same numbers, for the CPU, which has no convolutions in the other types."""

    def _operand(self, graph: GraphBuilder, tensor: str) -> str:
        return graph.op("Cast", tensor, to=TensorProto.FLOAT)
