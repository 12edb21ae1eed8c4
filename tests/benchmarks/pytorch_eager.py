"""PyTorch's eager mode on the built-in fastconformer, and on new batch sizes of ResNet-50. Needs a GPU.

python tests/benchmarks/pytorch_eager.py
"""

import statistics
import subprocess
import sys
import time

import onnx
import torch
import torchvision
from torch.nn import functional

from ortpatch import catalogue
from ortpatch.cache.store import Store
from ortpatch.config.settings import WorkloadSettings
from ortpatch.formats.results import DEFAULT_PATTERNS
from ortpatch.workloads import tensors


def step(node):
    attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    if node.op_type == "Conv":
        rank = len(attributes["kernel_shape"])
        conv = (functional.conv1d, functional.conv2d)[rank - 1]
        stride, pads, groups = (
            attributes.get("strides", 1),
            attributes["pads"][:rank],
            attributes.get("group", 1),
        )
        return lambda x, w, b: [conv(x, w, b, stride, pads, 1, groups)]
    return {
        "Relu": lambda x: [x.relu()],
        "Sigmoid": lambda x: [x.sigmoid()],
        "Mul": lambda a, b: [a * b],
        "Add": lambda a, b: [a + b],
        "Split": lambda x: x.chunk(2, 1),
        "Slice": lambda x, start, end, axis: [x.narrow(axis[0], start[0], end[0] - start[0])],
        "Reshape": lambda x, shape: [x.reshape(shape)],
    }[node.op_type]


def median_ms(pattern):
    (case,) = catalogue.cases(Store.open(), "fastconformer", WorkloadSettings(patterns=[pattern]))
    (spec,) = case.session_specs
    graph = onnx.load(spec.model).graph
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    values = {
        name: a.tolist() if a.dtype.kind == "i" else torch.tensor(a).cuda() for name, a in arrays.items()
    }
    steps = [(step(node), list(node.input), list(node.output)) for node in graph.node]
    times = []
    for feed in (*spec.warmup, *spec.runs):
        x = torch.from_numpy(tensors.materialize(feed, 0)["x"])
        started = time.perf_counter()
        values["x"] = x.cuda()
        for function, inputs, outputs in steps:
            values.update(zip(outputs, function(*(values[name] for name in inputs)), strict=True))
        values[graph.output[0].name].cpu()
        times.append((time.perf_counter() - started) * 1e3)
    return statistics.median(times[len(spec.warmup) :])


def resnet_ms():
    """As in real_models.yaml, 10 of the batch sizes from 1 to 16 after a warm-up."""
    model, times = torchvision.models.resnet50().eval().cuda(), []
    for batch in (1, 16, 9, 4, 13, 6, 11, 2, 15, 7, 10, 5):
        x = torch.randn(batch, 3, 224, 224)
        started = time.perf_counter()
        model(x.cuda()).cpu()
        times.append((time.perf_counter() - started) * 1e3)
    return statistics.median(times[2:])


if sys.argv[1:] == ["--once"]:
    with torch.inference_mode():
        print(*map(median_ms, DEFAULT_PATTERNS), resnet_ms())
else:
    processes = [subprocess.check_output([sys.executable, __file__, "--once"]).split() for _ in range(3)]
    cases = [*(f"fastconformer, {pattern}" for pattern in DEFAULT_PATTERNS), "ResNet-50, unique"]
    for case, medians in zip(cases, zip(*processes, strict=True), strict=True):
        low, middle, high = sorted(map(float, medians))
        print(f"PyTorch {torch.__version__}, {case}: {middle:.2f} ms ({low:.2f}-{high:.2f})")
