"""Checks that use_tf32=0 keeps float32's precision, in ORT's default search.

The conformance cases are too small for that. These are ordinary layers of a ResNet, for which heuristic
mode A of cuDNN 9.29 lists only engine configs with TF32 on an H100."""

from ortpatch.cache.store import Store
from ortpatch.formats.results import CASES, ConformanceCase
from ortpatch.support.files import key_of
from ortpatch.workloads import conformance, reference
from ortpatch.workloads.benchmark_cases import BenchmarkCase
from ortpatch.workloads.graphs import GraphBuilder
from ortpatch.workloads.sessions import SEARCH, SessionSpec, Tensor
from ortpatch.workloads.tensors import Array, distance, materialize

NAME = "precision"
_OPTIONS = {SEARCH: "EXHAUSTIVE", "use_tf32": "0"}
_CHANNELS = (256, 512)
_BATCHES_AND_SIDES = ((8, 28), (16, 14), (32, 7))


class _Layer:
    def __init__(self, store: Store, channels: int, batch: int, side: int) -> None:
        graph = GraphBuilder(0)
        shape = (batch, channels, side, side + 4)
        weight = graph.normal([channels, channels, 3, 3], 1)
        outputs = (graph.op("Conv", "x", weight, pads=[1] * 4),)
        self.name = f"Conv 3x3 of {'x'.join(map(str, shape))} without TF32"
        self._weight = graph.weights[weight]
        feed = (Tensor("x", "float32", shape),)
        model = graph.stored(store, ["n", channels, "h", "w"], outputs)
        self.spec = SessionSpec(model, outputs, (), (feed,), _OPTIONS, keep_outputs=True)

    def limit(self, arch: int | None) -> None:
        """No GPU has to skip this case, since every GPU has float32."""

    def judge(self, outputs: list[Array]) -> ConformanceCase:
        """One engine computes the whole batch, so only its last item is checked. The reference is slow."""
        x = materialize(self.spec.runs[0], self.spec.seed)["x"]
        error = distance(outputs[0][-1:], reference.conv(x[-1:], self._weight, reference.Geometry()))
        return conformance.case(self.name, error, conformance.TOLERANCE["float32"])


def case(store: Store) -> BenchmarkCase:
    layers = [_Layer(store, channels, *size) for channels in _CHANNELS for size in _BATCHES_AND_SIDES]
    session_specs = [layer.spec for layer in layers]
    return BenchmarkCase(
        NAME, CASES, key_of(NAME, repr(session_specs)), session_specs, _OPTIONS, answers=list(layers)
    )
