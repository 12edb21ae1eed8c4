"""Seeded single convolutions, of the kinds and sizes that speech, OCR and vision models have."""

import math
import random
from typing import NamedTuple

from onnx import helper

from ortpatch.workloads.graphs import value

_MOST_ELEMENTS = 1 << 24


class Convolution(NamedTuple):
    op: str
    dtype: str
    x: tuple[int, ...]
    w: tuple[int, ...]
    stride: int = 1
    dilation: int = 1
    group: int = 1
    option: str = ""  # One of the provider's, which is turned on.

    @property
    def inputs(self):
        """The shapes by name. The weights are inputs too, so that a model is small."""
        shapes = {"x": self.x, "w": self.w}
        if self.option == "fuse_conv_bias":
            shapes["b"] = self.w[:1]
        return shapes

    @property
    def options(self):
        return {self.option: "1"} if self.option else {}

    def model(self):
        rank = len(self.x) - 2
        reach = (self.w[-1] - 1) * self.dilation
        pad = (reach if self.op == "Conv" else max(reach + 1 - self.stride, 0)) // 2
        steps = {"strides": [self.stride] * rank, "dilations": [self.dilation] * rank}
        node = helper.make_node(self.op, self.inputs, ["y"], pads=[pad] * 2 * rank, group=self.group, **steps)
        inputs = [value(name, self.dtype, shape) for name, shape in self.inputs.items()]
        graph = helper.make_graph([node], "convolution", inputs, [value("y", self.dtype)])
        opsets = [helper.make_opsetid("", 17)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def _drawn(draw):
    op = draw(["Conv", "Conv", "ConvTranspose"])
    rank = draw([1, 1, 1, 2, 2, 2, 2, 3])
    widths = [32, 64, 96, 128, 256, 256, 512, 512]
    before = draw([3, *widths])
    after = draw([before, before, draw([1, *widths])])
    group = draw([1, 1, 1, 1, 4, before]) if before == after > 3 else 1
    strides = [1, 1, 1, 2]
    kernels = [1, 3, 3, 3, 5]
    if rank == 1:
        kernels += [7, 11]
        if op == "ConvTranspose":
            strides += [2, 4, 8]
    stride = draw(strides)
    kernel = draw(kernels)
    if op == "ConvTranspose" and stride > 1:
        kernel = 2 * stride
    dilation = draw([1, 1, 1, 3]) if stride == 1 and kernel > 1 else 1
    sides = {1: [90, 333, 1500, 6000, 24000], 2: [7, 14, 28, 56, 120], 3: [8, 16]}[rank]
    side = draw(sides)
    channels = (after, before // group) if op == "Conv" else (before, after // group)
    x = (draw([1, 1, 8, 16, 32]), before, *(side + 4 * axis for axis in range(rank)))
    # With either option, ORT runs such a ConvTranspose on the CPU or fails, so only a Conv gets one.
    option = draw(["", "", "", "prefer_nhwc", "fuse_conv_bias"]) if op == "Conv" else ""
    dtype = draw(["float32", "float32", "float32", "float16"])
    return Convolution(op, dtype, x, (*channels, *[kernel] * rank), stride, dilation, group, option)


def seeded(count):
    draw = random.Random(0).choice
    convolutions = []
    while len(convolutions) < count:
        convolution = _drawn(draw)
        elements = math.prod(convolution.x)
        if convolution.op == "ConvTranspose":
            elements *= convolution.stride
        if elements <= _MOST_ELEMENTS and convolution not in convolutions:
            convolutions.append(convolution)
    return convolutions
