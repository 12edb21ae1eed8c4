"""The generated workloads. To add one, write its function and list it in `BUILT_IN`."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ortpatch.cache.store import Store
from ortpatch.files import key_of
from ortpatch.workloads.graphs import GraphBuilder


class BuiltIn(NamedTuple):
    write: Callable[[GraphBuilder, Path], None]
    shortest: int
    longest: int
    step: int  # Lengths this far apart give every convolution a new shape.

    def shape(self, count: int) -> str:
        return f"t={self.shortest}..{max(self.longest, self.shortest + self.step * count)}:{self.step}"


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
    x, channels = graph.conv("x", [256, 80, 7]), 256
    for rate in (8, 8, 4):
        weight = graph.normal([channels, channels // 2, 2 * rate], (2 * channels) ** -0.5)
        channels //= 2
        inputs = graph.op("LeakyRelu", x), weight, graph.normal([channels], 0.1)
        x = graph.op("ConvTranspose", *inputs, strides=[rate], pads=[rate // 2] * 2, kernel_shape=[2 * rate])
        for dilation in (1, 3, 5):
            y = graph.conv(graph.op("LeakyRelu", x), [channels, channels, 3], dilations=[dilation])
            x = graph.op("Add", x, graph.conv(graph.op("LeakyRelu", y), [channels, channels, 3], gain=0.5))
    graph.save(path, [1, 80, "t"], [graph.op("Tanh", graph.conv(x, [1, channels, 7]))])


BUILT_IN = {
    "fastconformer": BuiltIn(_fastconformer, 640, 1112, 8),
    "vocoder": BuiltIn(_vocoder, 100, 400, 1),
}


def model_file(store: Store, name: str, seed: int) -> Path:
    recipe = [Path(__file__).with_name(file).read_bytes() for file in ("generated.py", "graphs.py")]
    file = f"{name}.onnx"
    folder = store.entry(
        "models",
        key_of(name, seed, recipe),
        lambda folder: BUILT_IN[name].write(GraphBuilder(seed), folder / file),
    )
    return folder / file
