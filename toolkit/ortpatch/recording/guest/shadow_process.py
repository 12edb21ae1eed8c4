"""Runs probed models on the CPU, with the program's own ORT. shadow.py starts it as a process."""

import json
import os
import pickle
import sys
from typing import Any

user, answers = json.loads(sys.argv[1]), os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
sys.path += sys.argv[2:]

import numpy as np  # noqa: E402
import onnxruntime as ort  # noqa: E402

if user:
    os.setgroups(user["extra_groups"])
    os.setgid(user["group"])
    os.setuid(user["user"])


def load(model: bytes, folder: str, libraries: Any, types: Any, blanks: Any, threads: int) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False  # They keep memory for each shape.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    for library in libraries:
        options.register_custom_ops_library(library)
    os.chdir(folder)  # Where an older ORT looks for weights.
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return session, types, {name: np.zeros(dims, types[name]) for name, dims in blanks.items()}


def trace(session: Any, types: Any, blanks: Any, inputs: Any, filling: int) -> Any:
    feed = dict(blanks)
    for name, shape, dtype, values in inputs:
        array = np.frombuffer(values, dtype).reshape(shape) if dtype else np.full(shape, filling)
        feed[name] = array.astype(types[name])
    return session.run(None, feed)[0].tolist()


models = {}
while True:
    number, model, inputs = pickle.load(sys.stdin.buffer)
    try:
        if model:
            models[number] = load(*model)
        try:
            answer = trace(*models[number], inputs, 1)  # type: ignore[call-arg]
        except Exception:  # 1 suits a length or a divisor, and 0 an index into a table of one row.
            answer = trace(*models[number], inputs, 0)  # type: ignore[call-arg]
    except Exception as error:
        answer = str(error)
    print(json.dumps(answer), file=answers, flush=True)
