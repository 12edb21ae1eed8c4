"""The process of a shape tracer: it runs pruned models on the CPU, with the program's own ORT.

Its arguments are the user to become, as JSON, and the folders of ORT and numpy. It reads pickled requests,
and answers each with one line of JSON: the instrumentation's output, or the text of an error."""

import json
import os
import pickle
import sys
from typing import Any

BFLOAT16 = 16  # ONNX's number for it.

user = json.loads(sys.argv[1])
# Whatever ORT or a custom operator prints would spoil an answer, so it goes to standard error.
answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
sys.path += sys.argv[2:]

import numpy as np  # noqa: E402
import onnxruntime as ort  # noqa: E402

if user:
    os.setgroups(user["extra_groups"])
    os.setgid(user["group"])
    os.setuid(user["user"])


def weight(dims: Any, dtype: str, values: Any) -> Any:
    """Neither kind is copied, and zeros that are never written take no memory."""
    stored = "uint16" if dtype == "bfloat16" else dtype  # numpy lacks that type.
    array = np.frombuffer(values, stored).reshape(dims) if values else np.zeros(dims, stored)
    return array if stored == dtype else ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, BFLOAT16)


class Model:
    def __init__(
        self, values: Any, content: bytes, folder: str, libraries: Any, dtypes: Any, shapes: Any, threads: int
    ) -> None:
        options = ort.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = threads
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False  # They keep memory for each shape.
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        for library in libraries:
            options.register_custom_ops_library(library)
        os.chdir(folder)  # An older ORT ignores that entry, and looks for weights in the working directory.
        self.session = ort.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        self.dtypes = dtypes
        self.weights = {name: weight(dims, dtypes[name], values.get(name)) for name, dims in shapes.items()}

    def trace(self, inputs: Any) -> Any:
        """An input that came without values is filled with 1, which is a valid length or divisor. If ORT
        refuses that, it is filled with 0, which is a valid index even into a table of one row."""
        try:
            return self._run(inputs, filling=1)
        except Exception:
            return self._run(inputs, filling=0)

    def _run(self, inputs: Any, filling: int) -> Any:
        feed = dict(self.weights)
        for name, shape, dtype, values in inputs:
            array = np.frombuffer(values, dtype).reshape(shape) if dtype else np.full(shape, filling)
            feed[name] = array.astype(self.dtypes[name])
        return self.session.run(None, feed)[0].tolist()


models = {}
while True:
    model_id, to_load, weight_names, inputs = pickle.load(sys.stdin.buffer)
    weight_values = {name: pickle.load(sys.stdin.buffer) for name in weight_names}
    try:
        if to_load:
            models[model_id] = Model(weight_values, *to_load)
        answer = models[model_id].trace(inputs)
    except Exception as error:
        answer = str(error)
    print(json.dumps(answer), file=answers, flush=True)
