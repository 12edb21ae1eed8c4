"""Seeded properties of `record`, over generated models, opsets and session options. One program runs them all."""

import json
import random
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

from ortpatch.recording import schema

pytestmark = pytest.mark.real
CASES, MARK = 60, "s3cr3t"
# The first opset of each step, and its text. It reads A, and gives B with 4 channels.
# The CPU has no random numbers from opset 22.
STEPS = [
    (6, "B = Relu(A)"),
    (6, "B = Conv<strides=[2], pads=[1,1]>(A, w)"),
    (6, 'B = Conv<auto_pad="SAME_UPPER">(A, w)'),
    (6, "B = Conv<group=4, dilations=[2], pads=[2,3]>(A, depth)"),
    (6, "B = ConvTranspose<strides=[2]>(A, w)"),
    (6, "B = ConvTranspose<group=4>(A, depth)"),
    (6, "B = Concat<axis=2>(A, A)"),
    (6, "B = RandomNormalLike(A)"),
    (6, "At = Transpose<perm=[0,2,1]>(A) Am = MatMul(At, matrix) B = Transpose<perm=[0,2,1]>(Am)"),
    (10, "B = MaxPool<kernel_shape=[2], strides=[2], ceil_mode=1>(A)"),
    (11, "As = Shape(A) B = Reshape(A, As)"),
    (13, 'B = Resize(A, "", scales)'),
    (15, "ARandom = Sigmoid(A) B = Bernoulli(ARandom)"),
    (13, "Ab = Cast<to=16>(A) B = Cast<to=1>(Ab)"),
]
# Those whose length follows from the data.
KEEPING = "Ag = Gather<axis=1>(A, zero) Ar = Reshape(Ag, flat) Ap = Greater(Ar, nought) Ac = Compress<axis=2>(A, Ap) B = Concat<axis=2>(Ac, A)"
PROGRAM = """
import hashlib, json, onnx
ort.set_seed(1)
for case in json.load(open("cases.json")):
    options, model, kept = ort.SessionOptions(), case["path"], []
    options.log_severity_level, options.logid, options.intra_op_num_threads = 4, model, 1
    options.graph_optimization_level = ort.GraphOptimizationLevel(case["level"])
    options.execution_mode = ort.ExecutionMode(case["mode"])
    options.enable_mem_pattern, options.use_deterministic_compute = case["patterns"], case["deterministic"]
    if case["weights"] == "handed over":
        kept = [ort.OrtValue.ortvalue_from_numpy(np.load(model + ".npy"))]
        options.add_external_initializers(["w"], kept)
    if case["as_bytes"]:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.path.dirname(model))
        model = open(model, "rb").read()
    made, values = session(model, options), np.random.default_rng(0)
    for t in case["lengths"]:
        (y,) = made.run(None, {"x": values.normal(size=(1, 4, t)).astype("f")})
        print(case["number"], y.shape[2], hashlib.sha256(y).hexdigest())
"""


def generated(number):
    """Its last convolution keeps the length, so the output shows what the recording must have."""
    draw = random.Random(number)
    opset = 6 + number % 19
    folder = Path(f"{MARK} {draw.choice(['a', 'é', '%s'])}", str(number)).absolute()
    usable = [text for first, text in STEPS if first <= opset and (opset < 22 or "Random" not in text)]
    steps = draw.sample(usable, 3)
    by_data = opset >= 11 and draw.random() < 0.4
    if by_data:
        steps.insert(0, "B = Conv<pads=[1,1]>(A, w)")
        steps.insert(1, KEEPING)
    names = ["x", *(f"v{place}" for place in range(len(steps)))]
    body = " ".join(renamed(text, *names[place : place + 2]) for place, text in enumerate(steps))
    constants = "float[3] scales = {1,1,1.5}, int64 zero = {0}, int64[1] flat = {-1}, float nought = {0}"
    model = parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": {opset}]> g (float[1,4,t] x) => (float[1,4,?] y) <{constants}>
        {{ {body} y = Conv<pads=[1,1]>({names[-1]}, w) }}"""
    )
    for name, dims in {"w": (4, 4, 3), "depth": (4, 1, 3), "matrix": (4, 4)}.items():
        values = np.random.default_rng(number).normal(size=dims).astype("f")
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    folder.mkdir(parents=True)
    path = folder / f"m{number}.onnx"
    weight = model.graph.initializer[-3]
    model.doc_string = model.producer_name = model.graph.name = model.graph.node[0].name = str(path)
    weights = draw.choice(["inside", "beside", "handed over"])
    if weights != "inside":
        np.save(f"{path}.npy", numpy_helper.to_array(weight))
        (folder / f"{MARK}.data").write_bytes(weight.raw_data)
        place = f"{MARK}.data" if weights == "beside" else str(folder / "gone")
        onnx.external_data_helper.set_external_data(weight, place)
        weight.ClearField("raw_data")
    path.write_bytes(model.SerializeToString())
    as_bytes = draw.random() < 0.3
    level = draw.choice([0, 1, 2, 99])
    mode = draw.choice([0, 0, 1])
    if any("Random" in step for step in steps):
        mode = 0  # In parallel, ORT's random nodes would draw in any order.
    return {
        "number": number,
        "path": str(path),
        "weights": weights,
        "is_lost": by_data and weights == "handed over",  # The tracer needs them, and they are in no file.
        "as_bytes": as_bytes,
        "level": level,
        "mode": mode,
        "patterns": draw.random() < 0.5,
        "deterministic": draw.random() < 0.5,
        "lengths": [draw.randrange(16, 40) for _ in range(3)],
    }


def renamed(text, source, result):
    return re.sub(r"\bB\b", result, re.sub(r"\bA(?=([a-z]|Random)?\b)", source, text))


def test_outputs_keep_their_bytes_shapes_are_true_and_no_path_is_kept(ortpatch, app):
    cases = list(map(generated, range(CASES)))
    Path("cases.json").write_text(json.dumps(cases))
    command = app(PROGRAM)
    alone = subprocess.run(command, capture_output=True, text=True)
    assert alone.returncode == 0, alone.stderr
    assert len(alone.stdout.splitlines()) == 3 * CASES
    finished = ortpatch("record", "--", *command)
    assert finished.status == 0
    assert finished.out == alone.stdout
    recording = schema.read(Path("recording"))
    printed = map(str.split, alone.stdout.splitlines())
    assert [m.calls(run)[-1].shapes[0][2] for m in recording.models for run in m.sessions[0].runs] == [
        int(length) for number, length, _ in printed if not cases[int(number)]["is_lost"]
    ]
    left_out = sum(int(warning.split()[4]) for warning in recording.warnings if "leaves out" in warning)
    assert left_out == 3 * sum(case["is_lost"] for case in cases)
    assert left_out > 0
    text = Path("recording", schema.FILE).read_text()
    assert MARK in finished.err
    assert MARK not in text
    assert "/" not in text
