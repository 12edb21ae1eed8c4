"""Whether cuDNN attention and CUDA graphs give stock's bytes. Needs a GPU.

python tests/benchmarks/same_as_stock.py STOCK_WHEEL REPAIRED_WHEEL...
"""

import hashlib
import os
import sys
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from ortpatch.cache.store import Store
from ortpatch.fetch.index import Index
from ortpatch.measure import devices, launch
from ortpatch.measure.job import CACHE_SIZE_VARIABLE
from ortpatch.measure.worker import stress
from ortpatch.ort.binary import open_binary
from ortpatch.workloads import generated

CUDNN_ATTENTION = "8"


def attention_model():
    """A Conv, then attention over its output."""
    weight = np.random.default_rng(0).normal(0, 0.05, (256, 256, 3)).astype(np.float16)
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"], pads=[1, 1]),
        helper.make_node("Transpose", ["c"], ["q"], perm=[0, 2, 1]),
        helper.make_node("MultiHeadAttention", ["q", "q", "q"], ["y"], domain="com.microsoft", num_heads=4),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT16, [None] * 3) for name in "xy")
    graph = helper.make_graph(nodes, "attention", [x], [y], [numpy_helper.from_array(weight, "w")])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def open_session(model, **options):
    import onnxruntime as ort

    provider = ("CUDAExecutionProvider", {"cudnn_conv_algo_search": "HEURISTIC", **options})
    return ort.InferenceSession(model, providers=[provider], enable_fallback=0)


def attention(counter, model):
    session, random = open_session(model, sdpa_kernel=CUDNN_ATTENTION), np.random.default_rng(1)
    for length in (128, 256, 128, 384):
        before = counter.read().executions
        yield session.run(None, {"x": random.standard_normal((2, 256, length)).astype(np.float16)})[0]
        assert counter.read().executions - before == 2, "attention did not go to cuDNN"


def cuda_graphs(counter, model):
    """Three graphs are captured, and replayed with new inputs after their plans have left a cache of one."""
    import onnxruntime as ort

    os.environ[CACHE_SIZE_VARIABLE] = "1"
    session, random, graphs = open_session(model, enable_cuda_graph="1"), np.random.default_rng(2), []
    for number, length in enumerate((200, 300, 400), 1):
        shapes = (1, 64, length), (1, 8, 2 * length)
        x, y = (ort.OrtValue.ortvalue_from_shape_and_type(shape, np.float32, "cuda", 0) for shape in shapes)
        binding, options = session.io_binding(), ort.RunOptions()
        binding.bind_ortvalue_input("x", x)
        binding.bind_ortvalue_output(session.get_outputs()[0].name, y)
        options.add_run_config_entry("gpu_graph_id", str(number))
        graphs.append((x, y, binding, options))
    for turn in range(3):
        before = counter.read().executions
        for x, y, binding, options in graphs:
            x.update_inplace(random.standard_normal(x.shape(), dtype=np.float32))
            session.run_with_iobinding(binding, options)
            yield y.numpy()
        assert (counter.read().executions == before) == (turn > 0), "the graphs were not replayed"


def hashes(job, attending, convolving):
    counter, found = stress.load(job), {}
    for check, model in ((attention, attending), (cuda_graphs, convolving)):
        outputs = list(check(counter, model))
        assert all(np.isfinite(y).all() and y.any() for y in outputs)
        found[check.__name__] = [hashlib.sha256(y.tobytes()).hexdigest() for y in outputs]
    return found


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    store = Store.open()
    device, models = (
        devices.choose("gpu", Index(store)),
        (attention_model(), generated.few_signatures(store).model),
    )
    jobs = (launch.prepare_ort(device, open_binary(store, Path(w))) for w in sys.argv[1:])
    stock, *repaired = (launch.call(job, "same_as_stock:hashes", *models)[0] for job in jobs)
    for wheel, found in zip(sys.argv[2:], repaired, strict=True):
        for check, wanted in stock.items():
            same = sum(one == other for one, other in zip(found[check], wanted, strict=True))
            print(f"{Path(wheel).name}, {check}: {same} of {len(wanted)} outputs are stock's bytes")
    sys.exit(any(found != stock for found in repaired))
