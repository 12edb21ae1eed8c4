"""The generated workloads. To add one, write its function and list it in `MODELS`."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ortpatch.cache.store import Store
from ortpatch.config.settings import WorkloadSettings
from ortpatch.support.files import key_of
from ortpatch.workloads.benchmark_cases import BenchmarkCase, of_model
from ortpatch.workloads.feeds import WARMUP_RUNS
from ortpatch.workloads.graphs import GraphBuilder
from ortpatch.workloads.sessions import SEARCH, SessionSpec


class Generated(NamedTuple):
    write: Callable[[GraphBuilder, Path], None]
    shortest: int
    longest: int
    step: int  # Lengths this far apart give every node a new shape.
    dtype: str = "float32"
    # ORT's default search takes a second for each new shape, which would make every benchmark slow.
    options: tuple[tuple[str, str], ...] = ((SEARCH, "HEURISTIC"),)
    needs_contrib: bool = False  # It uses ORT's contrib operators, which a lean build lacks.
    revision: int = 1  # Raise it when the model changes, or the cached one is used.


def _fastconformer(graph: GraphBuilder, path: Path) -> None:
    """The 77 convolutions of a FastConformer encoder, without its attention."""
    x = graph.op("Relu", graph.conv("x", [256, 1, 3, 3], strides=[2, 2]))
    for _ in range(2):
        x = graph.conv(x, [256, 1, 3, 3], strides=[2, 2], group=256)
        x = graph.op("Relu", graph.conv(x, [256, 256, 1, 1], gain=1.4))
    x = graph.op("Slice", x, graph.integers(0), graph.integers(4), graph.integers(2))
    x = graph.op("Reshape", x, graph.integers(1, 1024, -1))
    for _ in range(24):
        value, gate = graph.halves(graph.conv(x, [2048, 1024, 1]))
        y = graph.conv(graph.op("Mul", value, graph.op("Sigmoid", gate)), [1024, 1, 9], group=1024)
        x = graph.op("Add", x, graph.conv(graph.op("Relu", y), [1024, 1024, 1], gain=0.5))
    graph.save(path, [1, 1, 128, "t"], [x])


def _vocoder(graph: GraphBuilder, path: Path) -> None:
    """A HiFi-GAN-like generator: 20 Conv and 3 ConvTranspose."""
    channels = 256
    x = graph.conv("x", [channels, 80, 7])
    for rate in (8, 8, 4):
        weight = graph.normal([channels, channels // 2, 2 * rate], (2 * channels) ** -0.5)
        channels //= 2
        inputs = graph.op("LeakyRelu", x), weight, graph.normal([channels], 0.1)
        x = graph.op("ConvTranspose", *inputs, strides=[rate], pads=[rate // 2] * 2, kernel_shape=[2 * rate])
        for dilation in (1, 3, 5):
            y = graph.conv(graph.op("LeakyRelu", x), [channels, channels, 3], dilations=[dilation])
            x = graph.op("Add", x, graph.conv(graph.op("LeakyRelu", y), [channels, channels, 3], gain=0.5))
    graph.save(path, [1, 80, "t"], [graph.op("Tanh", graph.conv(x, [1, channels, 7]))])


def _attention(graph: GraphBuilder, path: Path) -> None:
    """Six layers of MiniLM's attention. cuBLAS does the rest, so any kernel of ORT's own is attention's."""
    x = "x"
    width = 384
    for _ in range(6):
        projected = [graph.op("MatMul", x, graph.normal([width, width], width**-0.5)) for _ in "qk"]
        values = graph.op("MatMul", "x", graph.normal([width, width], width**-0.5))
        x = graph.op("MultiHeadAttention", *projected, values, domain="com.microsoft", num_heads=12)
    graph.save(path, [8, "t", width], [x])


MODELS = {
    "fastconformer": Generated(_fastconformer, 640, 1112, 8),
    "vocoder": Generated(_vocoder, 100, 400, 1),
    "attention": Generated(_attention, 32, 256, 1, "float16", options=(), needs_contrib=True),
}


def model_file(store: Store, name: str, seed: int) -> Path:
    file = f"{name}.onnx"
    model = MODELS[name]
    key = key_of(name, seed, model.revision)
    graph = GraphBuilder(seed, model.dtype)
    return store.entry("models", key, lambda folder: model.write(graph, folder / file)) / file


def cases(store: Store, name: str, settings: WorkloadSettings) -> list[BenchmarkCase]:
    builtin = settings.builtin or name
    model = MODELS[builtin]
    # The `unique` pattern needs a length of its own for each run.
    longest = max(model.longest, model.shortest + model.step * (settings.runs + WARMUP_RUNS))
    shape = settings.shape
    if not shape and not settings.inputs:
        shape = f"t={model.shortest}..{longest}:{model.step}"
    defaults = {
        "model": model_file(store, builtin, settings.seed),
        "shape": shape,
        "options": {option: [value] for option, value in model.options} | settings.options,
        # Higher levels fuse nodes into contrib operators, which a lean build lacks.
        "optimization": settings.optimization or "basic",
    }
    return of_model(store, name, settings.model_copy(update=defaults))


def few_signatures(store: Store) -> SessionSpec:
    """Twelve Conv of two signatures, and two ConvTranspose of one, for stressing shared plans."""
    graph = GraphBuilder(0)
    x = "x"
    for _ in range(6):
        y = graph.conv(graph.op("Relu", graph.conv(x, [64, 64, 3])), [64, 1, 5], group=64, gain=0.5)
        x = graph.op("Add", x, y)
    ups = [graph.op("ConvTranspose", x, graph.normal([64, 8, 2], 0.1), strides=[2]) for _ in range(2)]
    outputs = (graph.op("Add", *ups),)
    return SessionSpec(graph.stored(store, [1, 64, "t"], outputs), outputs, (), (), {SEARCH: "HEURISTIC"})
