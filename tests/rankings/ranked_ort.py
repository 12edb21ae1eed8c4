"""Runs in a worker: the real ORT on the null device, with the real cuDNN to rank its engines."""

import ctypes
from typing import NamedTuple

import numpy as np

from ortpatch.measure.worker.python_api import import_ort


class Choice(NamedTuple):
    """As tests/native/ranked_cudnn.c writes it."""

    engine: int
    knobs: int  # A hash of them.
    notes: int  # A bit for each numerical note.
    workspace: int


class Planned(NamedTuple):
    choice: Choice | None  # None if ORT found no plan.
    heuristics: int  # How many were asked.


def load(job, bridge_file, real_files, gpu):
    # The real libraries load first, so that they bind to each other and not to the null device's. Those load
    # next, and as global, so that they are the ones that ORT finds.
    *_, real = (ctypes.CDLL(file) for file in real_files)
    null = {file: ctypes.CDLL(file, ctypes.RTLD_GLOBAL) for file in job.libraries}[job.cudnn]
    bridge = ctypes.CDLL(bridge_file)
    assert bridge.attach(*(ctypes.c_void_p(library._handle) for library in (null, real)), gpu.encode())
    import_ort(job.site)
    return bridge


def choices(job, bridge_file, real_files, gpu, sessions):
    """What each session planned. A session is a model, options and shapes."""
    bridge = load(job, bridge_file, real_files, gpu)
    executed = (ctypes.c_int64 * len(Choice._fields)).in_dll(bridge, "executed")
    heuristics = ctypes.c_int64.in_dll(bridge, "heuristics")
    import onnxruntime as ort

    settings = ort.SessionOptions()
    settings.log_severity_level = 4
    settings.intra_op_num_threads = 1
    chosen = []
    for model, options, dtype, shapes in sessions:
        session = ort.InferenceSession(
            model, settings, [("CUDAExecutionProvider", options)], enable_fallback=0
        )
        executed[0] = -1
        heuristics.value = 0
        try:
            session.run(None, {name: np.zeros(shape, dtype) for name, shape in shapes.items()})
        except Exception as error:
            if "CUDNN_FE" not in str(error):
                raise
            chosen.append(Planned(None, heuristics.value))
        else:
            assert executed[0] >= 0, f"{shapes} did not reach cuDNN"
            chosen.append(Planned(Choice(*executed), heuristics.value))
    return chosen
