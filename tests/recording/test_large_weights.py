"""Large weights stay in the model's bytes, and only those that decide a shape are ever read."""

import hashlib
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper, parser

from fakes.programs import other_warnings
from ortpatch.recording import preparing, schema, weights

WIDTH = 4096  # So that a matrix of 8 rows is large, even in bfloat16.
# Its convolution reads as many columns as three of the matrices have positive numbers.
TEXT = """<ir_version: 10, opset_import: ["": 17]> g (float[1,8,t] x) => (float[1,8,?] y)
    <float nought = {0}, int64[2] front = {1,8}, float[8,8,3] w = {0}, float[1] stored = {0},
     float[1] brain = {0}, float[1] idle = {0}> {
    constant = Constant<value=float {0}>() top = ReduceMax<keepdims=0>(x) on = Greater(top, nought)
    chosen = If(on) <then_branch = a () => (float[8,?] o) <float[1] inner = {0}> { o = Identity(inner) },
                     else_branch = b () => (float[8,?] o) <float[1] inner = {0}> { o = Identity(inner) }>
    wide = Cast<to=1>(brain) all = Concat<axis=0>(stored, constant, chosen, wide) at = NonZero(all)
    n = Shape<start=1>(at) shape = Concat<axis=0>(front, n) e = ConstantOfShape(shape) c = Conv(e, w)
    t = Transpose<perm=[0,2,1]>(c) m = MatMul(t, idle) back = Transpose<perm=[0,2,1]>(m)
    y = Conv(back, last) }"""


def matrix(name, positives):
    return numpy_helper.from_array((np.arange(8 * WIDTH) < positives).astype("f").reshape(8, WIDTH), name)


def write_model():
    model = parser.parse_model(TEXT)
    graph = model.graph
    brain = (numpy_helper.to_array(matrix("", 8)).view("u4") >> 16).astype("u2").tobytes()
    del graph.initializer[2:]
    graph.initializer.extend(
        [
            numpy_helper.from_array(np.ones((8, 8, 3), "f"), "w"),
            numpy_helper.from_array(np.ones((8, WIDTH, 1), "f"), "last"),
            helper.make_tensor("stored", 1, [8, WIDTH], numpy_helper.to_array(matrix("", 1)).flatten()),
            helper.make_tensor("brain", 16, [8, WIDTH], brain, raw=True),
            matrix("idle", 5),
        ]
    )
    graph.node[0].attribute[0].t.CopyFrom(matrix("", 2))
    for branch, positives in zip(graph.node[3].attribute, (4, 16), strict=True):
        branch.g.initializer[0].CopyFrom(matrix("inner", positives))
    onnx.save(model, "large.onnx")
    return Path("large.onnx").read_bytes()


def test_the_copy_holds_no_large_weight():
    light = weights.without_large_weights(weights.ModelBytes(write_model()))
    pruned = preparing.prepare(light, "large.onnx", "", True, ".", []).pruned
    assert len(light) < 4000
    assert pruned.fed_weights.keys() - pruned.detached_weights.keys() == {"idle"}
    assert len(pruned.detached_weights) == 5


def test_a_file_that_is_written_over_is_noticed():
    content = write_model()
    stat = Path("large.onnx").stat()
    file = weights.ModelFile(os.open("large.onnx", os.O_RDONLY), stat.st_size, stat.st_mtime_ns)
    assert (file.sha256(), file.was_changed) == (hashlib.sha256(content).hexdigest(), False)
    Path("large.onnx").write_bytes(content[:1000])
    assert (weights.without_large_weights(file), file.was_changed) == (b"", True)


@pytest.mark.real
def test_weights_decide_shapes_wherever_they_lie(ortpatch, app):
    sha256 = hashlib.sha256(write_model()).hexdigest()
    program = """
import ortpatch_agent; ortpatch_agent._MAX_SENT_FILE_BYTES = 0
both = session("large.onnx"), session(open("large.onnx", "rb").read()); os.remove("large.onnx")
for made in both:
    for sign in (1, -1): print(made.run(None, {"x": np.full((1, 8, 3), sign, "f")})[0].shape[2] + 2)
"""
    assert ortpatch("record", "--", *app(program)).out.split() == ["15", "27"] * 2
    recording = schema.read(Path("recording"))
    assert other_warnings(recording.warnings) == []
    assert [model.sha256 for model in recording.models] == [sha256] * 2
    for model in recording.models:
        assert [model.calls(run)[0].shapes[0][2] for run in model.sessions[0].runs] == [15, 27]
