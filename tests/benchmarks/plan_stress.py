"""Stresses share-conv-plans. On the null device it shows only crashes and host memory.

python tests/benchmarks/plan_stress.py WHEEL threads|busy|memory
"""

import ctypes
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import child
import numpy as np
import psutil

from ortpatch.cache.store import Store
from ortpatch.fetch.index import Index
from ortpatch.measure import devices
from ortpatch.report.answers import ROUNDING
from ortpatch.workloads.graphs import GraphBuilder

THREADS = 8
SHAPES = 10_000
NOISE = np.random.default_rng(0).standard_normal(65 * (SHAPES + 16), dtype=np.float32)


def write_model(path):
    """Twelve Conv of two signatures, and two ConvTranspose of one."""
    graph, x = GraphBuilder(0), "x"
    for _ in range(6):
        y = graph.conv(graph.op("Relu", graph.conv(x, [64, 64, 3])), [64, 1, 5], group=64, gain=0.5)
        x = graph.op("Add", x, y)
    ups = [graph.op("ConvTranspose", x, graph.normal([64, 8, 2], 0.1), strides=[2]) for _ in range(2)]
    graph.save(path, [1, 64, "t"], [graph.op("Add", *ups)])


def run(session, length):
    x = NOISE[length : 65 * length].reshape(1, 64, length)
    return session.run(None, {"x": x})[0].tobytes()


def threads(open_session, capacity, computes):
    os.environ["ORT_CUDA_CONV_PLAN_CACHE_SIZE"] = "0"
    lengths = list(range(200, 212))
    alone = open_session()
    expected = {length: run(alone, length) for length in lengths}
    os.environ["ORT_CUDA_CONV_PLAN_CACHE_SIZE"] = str(capacity)
    shared = open_session()

    def work(number, own_session):
        wrong = 0
        for _ in range(2):  # Own sessions come and go while the others run.
            session = open_session() if own_session else shared
            order = np.random.default_rng(number).choice(lengths, 100).tolist()
            wrong += sum(run(session, length) != expected[length] for length in order)
        return wrong

    total = 0
    for own_session in (False, True):
        with ThreadPoolExecutor(THREADS) as pool:
            wrong = sum(pool.map(work, range(THREADS), [own_session] * THREADS))
        kind = "separate sessions" if own_session else "one session"
        outcome = f"{wrong} of {THREADS * 200} runs differ" if computes else "no crash"
        print(f"{THREADS} threads, {kind}, cache of {capacity}: {outcome}", flush=True)
        total += wrong
    return total


def busy(open_session, computes):
    """Inputs so long that the GPU falls behind the host, which exposes work issued on the wrong stream."""
    plain, fused = open_session(), open_session(fuse_conv_bias="1")
    feeds = [{"x": np.resize(NOISE, (1, 64, length))} for length in (400_000, 400_008)]
    expected = [plain.run(None, feed)[0] for feed in feeds]
    wrong = 0
    for feed, right in 10 * list(zip(feeds, expected, strict=True)):
        error = np.linalg.norm(fused.run(None, feed)[0] - right)
        wrong += not error <= ROUNDING * np.linalg.norm(right)
    outcome = f"{wrong} of 20 runs differ from the unfused result" if computes else "no crash"
    print(f"Fused bias on a busy GPU: {outcome}", flush=True)
    return wrong


def soak(open_session, runtime):
    session, free, total = open_session(), ctypes.c_size_t(), ctypes.c_size_t()
    for done, length in enumerate(np.random.default_rng(0).permutation(SHAPES) + 16, 1):
        run(session, int(length))
        if done % (SHAPES // 10) == 0:
            runtime.cudaMemGetInfo(ctypes.byref(free), ctypes.byref(total))
            host, device = psutil.Process().memory_info().rss >> 20, (total.value - free.value) >> 20
            print(f"{done} shapes: host {host} MB, device {device} MB", flush=True)


def stress(job, model, part):
    import onnxruntime as ort

    def open_session(**more):
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.intra_op_num_threads = 1
        options.enable_mem_pattern = False  # ORT keeps one of these for every shape, without a bound.
        cuda = ("CUDAExecutionProvider", {"cudnn_conv_algo_search": "HEURISTIC", **more})
        session = ort.InferenceSession(model, options, providers=[cuda])
        session.disable_fallback()
        assert session.get_providers()[0] == cuda[0]
        return session

    if part == "memory":
        return soak(open_session, ctypes.CDLL(job.runtime))
    computes = job.device == "gpu"
    if part == "busy":
        wrong = busy(open_session, computes)
    else:
        wrong = sum(threads(open_session, capacity, computes) for capacity in (512, 2))
    return int(wrong > 0 and computes)


def main(wheel, part):
    device = devices.choose("auto", Index(Store.open()))
    print(f"On the {device.name} device", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model.onnx")
        write_model(model)
        return child.call(device, wheel, stress, model, part)


if __name__ == "__main__":
    if sys.argv[2:] not in (["threads"], ["busy"], ["memory"]):
        sys.exit(__doc__)
    sys.exit(main(*sys.argv[1:]))
