"""What `record` adds to the peak of memory, over all processes, for a model of 572 MB.

python tests/benchmarks/record_memory.py PYTHON

PYTHON has ORT. The target is that no peak doubles, apart from one copy of the weights that decide a shape,
which the shape tracer needs. The exit status is 1 if one does."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import numpy as np
import onnx
import psutil
from onnx import helper, numpy_helper

LAYERS, WIDTH = 36, 2040
PROGRAM = """
import numpy as np, onnxruntime as ort, sys, time
path, width, source = sys.argv[1:]
model = open(path, "rb").read() if source == "bytes" else path
session = ort.InferenceSession(model, providers=["CPUExecutionProvider"])
for length in range(10, 30):
    session.run(None, {"x": np.ones((1, length, int(width)), "f")})
    time.sleep(0.5)
"""
# For each: whether the weights decide a shape, whether they are Constant nodes, and what ORT is given.
CASES = {
    "A file": (False, False, "path"),
    "Bytes": (False, False, "bytes"),
    "Weights in Constant nodes": (False, True, "path"),
    "Every weight decides a shape": (True, False, "path"),
}


def write_model(path, is_deciding, as_constants):
    matrix = np.full((WIDTH, WIDTH), 1 / WIDTH, "f")
    weights = [numpy_helper.from_array(matrix + layer / 1e9, f"w{layer}") for layer in range(LAYERS)]
    weights.append(numpy_helper.from_array(np.ones((1, WIDTH, 3), "f"), "kernel"))
    steps = [f"v{layer + 1} = MatMul(v{layer}, w{layer})" for layer in range(LAYERS)]
    steps += ["v0 = Identity(x)", f"t = Transpose<perm=[0,2,1]>(v{LAYERS})"]
    if is_deciding:
        steps.append(
            "m = ReduceMax<axes=[0,1], keepdims=0>(t) on = Cast<to=9>(m) k = Compress<axis=2>(t, on)"
        )
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 17]> g (float[1,n,{WIDTH}] x) => (float[1,1,?] y)
        {{ {" ".join(steps)} y = Conv({"k" if is_deciding else "t"}, kernel) }}"""
    )
    if as_constants:
        model.graph.node.extend(helper.make_node("Constant", [], [w.name], value=w) for w in weights)
    else:
        model.graph.initializer.extend(weights)
    onnx.save(model, path)


def peak_mb(command):
    child = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak = 0
    while child.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in (child, *child.children(recursive=True))))
        time.sleep(0.01)
    assert child.returncode == 0, command
    return peak >> 20


doubled = False
with tempfile.TemporaryDirectory() as folder:
    for title, (is_deciding, as_constants, source) in CASES.items():
        write_model(f"{folder}/large.onnx", is_deciding, as_constants)
        # Left to itself, malloc makes ORT's own peak anything from 0.7 to 1.1 GB. This gives the lowest.
        program = [
            "env",
            "MALLOC_MMAP_THRESHOLD_=131072",
            sys.argv[1],
            "-c",
            PROGRAM,
            f"{folder}/large.onnx",
            str(WIDTH),
            source,
        ]
        alone = peak_mb(program)
        recorded = peak_mb([sys.executable, "-m", "ortpatch", "record", "--out", folder, "--", *program])
        needed = (LAYERS * WIDTH * WIDTH * 4) >> 20 if is_deciding else 0
        doubled |= recorded - needed >= 2 * alone
        print(
            f"{title:30} {alone:6,} MB alone, {recorded:6,} MB recorded ({recorded / alone:.2f} times)",
            flush=True,
        )
sys.exit(doubled)
