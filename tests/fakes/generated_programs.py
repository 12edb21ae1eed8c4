"""Seeded models and programs, which vary all that a replay must repeat."""

import re
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

# Each reads A and gives B, with 4 channels. Other names that start with A are its own.
BEFORE = [
    "B = Relu(A)",
    "B = Pad(A, even)",
    "B = Pad(A, even)",
    "B = Pad(A, uneven, nought)",
    "B = Pad(A, even, two)",
    'B = Pad<mode="edge">(A, even)',
    "Aa = Pad(A, even) B = Pad(Aa, uneven)",
    "Aa = Pad(A, even) B = Identity(Aa)",
    "Aa = Cast<to=11>(A) Ab = Pad(Aa, even) B = Cast<to=1>(Ab)",
    "Aa = Concat<axis=0>(half, half) B = Pad(A, Aa)",  # PyTorch exports widths that are computed.
    "Aa = Constant<value=int64[6] {0,0,2,0,0,2}>() B = Pad(A, Aa)",
    "Aa = Pad(A, even) Ab = Relu(Aa) B = Add(Aa, Ab)",
]
CONVOLUTIONS = [
    "B = Conv(A, W)",
    "B = Conv(A, W)",
    "B = Conv<pads=[1,1]>(A, W)",
    "B = Conv<pads=[1,1]>(A, W, each)",
    'B = Conv<auto_pad="SAME_UPPER">(A, W)',
    "Aa = Cast<to=1>(wide) B = Conv(A, Aa)",
    "B = ConvTranspose<pads=[1,1]>(A, W)",
]
AFTER = [
    "B = Relu(A)",
    "B = Add(A, column)",
    "B = Add(column, A)",
    "B = Add(A, two)",
    "Aa = Mul(A, two) B = Add(Aa, column)",
    "Aa = Reshape(each, tall) B = Add(A, Aa)",  # As Paddle exports a bias.
    "B = BatchNormalization(A, each, each, each, each)",
    "Aa = BatchNormalization(A, each, each, each, each) B = Add(Aa, A)",
]
TWINS = [
    "Aa = Conv(A, W) Ab = Conv(A, W) B = Add(Aa, Ab)",
    "Aa = Conv(A, W) Ab = Conv(A, W) Ac = Add(Aa, column) B = Add(Ac, Ab)",
]
CONSTANTS = """int64[6] even = {0,0,1,0,0,1}, int64[6] uneven = {0,0,2,0,0,0}, int64[3] half = {0,0,1},
    float nought = {0}, float two = {2}, float[4] each = {1,2,3,4}, float[4,1] column = {1,2,3,4},
    int64[3] tall = {1,4,1}"""
ATTENTION = """<ir_version: 10, opset_import: ["": 17, "com.microsoft": 1]>
    g (float16[b,t,128] x) => (float16[b,t,128] y) {
    y = com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x) }"""


def write_convolutions(path, draw, blocks=4):
    steps = []
    for _ in range(blocks):
        steps += [draw.choice(BEFORE), draw.choice(CONVOLUTIONS), draw.choice(AFTER)]
    steps.append(draw.choice([*TWINS, "B = Relu(A)"]))
    lines = []
    for place, step in enumerate(steps):
        named = re.sub(r"\bA(?=[a-z]?\b)", f"v{place}", re.sub(r"\bB\b", f"v{place + 1}", step))
        lines.append(re.sub(r"\bW\b", f"w{place}", named))
    model = parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": {draw.choice([11, 13, 17, 19, 21, 22])}]>
        g (float[b,4,t] x) => (float[b,4,?] y) <{CONSTANTS}>
        {{ v0 = Relu(x) {" ".join(lines)} y = Relu(v{len(steps)}) }}"""
    )
    for place in range(len(steps)):
        model.graph.initializer.append(numpy_helper.from_array(np.full((4, 4, 3), 0.1, "f"), f"w{place}"))
    model.graph.initializer.append(numpy_helper.from_array(np.full((4, 4, 3), 0.1), "wide"))
    onnx.save(model, path)


OPTIONS = [
    {},
    {"cudnn_conv_algo_search": "HEURISTIC"},
    {"cudnn_conv_algo_search": "DEFAULT", "device_id": 0},
    {"fuse_conv_bias": True},
    {"fuse_conv_bias": 1, "use_tf32": False},
    {"prefer_nhwc": 1},
    {"use_ep_level_unified_stream": 1, "cudnn_conv1d_pad_to_nc1d": 1},
]
ATTENTION_SETTINGS = [
    ({}, {}),
    ({"sdpa_kernel": 1}, {}),
    ({"sdpa_kernel": 8}, {"ORT_ENABLE_CUDNN_FLASH_ATTENTION": "0"}),
    ({}, {"ORT_ENABLE_CUDNN_FLASH_ATTENTION": "0"}),
]
# What a replay cannot repeat, with some words of its warning.
HAZARDS = {
    "threads": "Several threads",
    "own path": "was not recorded",
    "optimizer off": "optimizers are off",
}
PROGRAM = """
import json, subprocess
CUDA = "CUDAExecutionProvider"
def make(s):
    for name, value in s["variables"].items(): os.putenv(name, value)
    options, route, more = ort.SessionOptions(), s["route"], {}
    options.graph_optimization_level, options.log_severity_level = ort.GraphOptimizationLevel(s["level"]), 4
    options.intra_op_num_threads = 1
    if s["hazard"] == "optimizer off": more["disabled_optimizers"] = ["Pad_Fusion"]
    if route == "pairs": more["providers"] = [(CUDA, s["options"])]
    if route == "lists": more.update(providers=[CUDA], provider_options=[s["options"]])
    if route == "add_provider": options.add_provider(CUDA, {k: str(v) for k, v in s["options"].items()})
    if route == "cpu": more["providers"] = ["CPUExecutionProvider"]
    made = ort.InferenceSession(s["model"], options, **more)
    if route == "set_providers": made.set_providers([CUDA], [s["options"]])
    os.unsetenv("ORT_ENABLE_CUDNN_FLASH_ATTENTION")
    return made
def run(made, s, t):
    feed = np.zeros((s["batch"], t, 128), "e") if s["attends"] else np.zeros((s["batch"], 4, t), "f")
    if s["hazard"] != "threads": return made.run(None, {"x": feed})
    thread = threading.Thread(target=made.run, args=(None, {"x": feed})); thread.start(); thread.join()
sessions, here = json.load(open("sessions.json")), sys.argv[-1]
made = [(make(s), s) for s in sessions if s["process"] == here]
for turn in range(5):
    for session, s in made: run(session, s, s["lengths"][turn])
if here == "parent" and any(s["process"] == "child" for s in sessions):
    own = any(s["hazard"] == "own path" for s in sessions)
    env = os.environ | ({"PYTHONPATH": os.path.dirname(ort.__path__[0])} if own else {})
    subprocess.run([sys.executable, "-B", "app.py", "child"], env=env, check=True)
"""


def sessions(draw, has_cuda, hazard):
    """Writes their models. The first has convolutions, the second attention, and the third is on the CPU."""
    routes = ["pairs", "lists", "set_providers"]
    if has_cuda:
        routes.append("add_provider")  # It raises where CUDA does not load.
    made = []
    for number in range(4):
        attends = number == 1 or (number == 3 and draw.random() < 0.3)
        path = Path(f"m{number}.onnx")
        if attends:
            onnx.save(parser.parse_model(ATTENTION), path)
            options, variables = draw.choice(ATTENTION_SETTINGS)
            # ORT hashes uninitialised bytes for its cache, so a length that recurs may miss by chance.
            lengths = draw.sample(range(30, 37), 5)
        else:
            write_convolutions(path, draw)
            options = draw.choice(OPTIONS)
            variables = draw.choice([{}, {}, {"ORT_CUDA_CONV_PLAN_CACHE_SIZE": "1"}])
            lengths = [30, 32, *draw.choices([30, 32, 34, 40], k=3)]
        # A repair's variable holds for the whole process, so that session has one to itself.
        is_apart = "ORT_CUDA_CONV_PLAN_CACHE_SIZE" in variables
        if is_apart and number != 3:
            variables = {}
        levels = [1, 2, 99, 99]
        if b"Concat" not in path.read_bytes():  # Unless ORT folds that, the null device gives it garbage.
            levels += [0, 0]
        session = {
            "model": path.name,
            "attends": attends,
            "route": "cpu" if number == 2 else draw.choice(routes),
            "options": options,
            "variables": variables,
            "level": draw.choice(levels),
            "process": "child" if number == 3 and (is_apart or draw.random() < 0.3) else "parent",
            "batch": draw.choice([1, 2]),
            "lengths": lengths,
            "hazard": hazard if number == 3 else "",
        }
        made.append(session)
    if hazard == "optimizer off":
        made[3]["route"] = "pairs"  # set_providers would turn it on again.
    if hazard == "own path":
        made[3]["process"] = "child"
    return made
