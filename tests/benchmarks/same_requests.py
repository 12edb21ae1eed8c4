"""Whether builds of one ORT ask cuDNN for the same work, call for call. Needs no GPU.

python tests/benchmarks/same_requests.py STOCK_WHEEL WHEEL...
"""

import collections
import itertools
import os
import pickle
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from cudnn_recorder import Recorder, compile_attacher
from onnx import TensorProto

from ortpatch.cache.store import Store
from ortpatch.config.settings import WorkloadSettings
from ortpatch.fetch.index import Index
from ortpatch.measure import conformance, devices, launch
from ortpatch.measure.worker.python_api import PythonSession, import_ort
from ortpatch.wheels.binary import open_binary
from ortpatch.workloads import catalogue, generated
from ortpatch.workloads.graphs import GraphBuilder
from ortpatch.workloads.tensors import materialize
from ortpatch.workloads.trials import Tensor, Trial

CANDIDATES = 3
# Provider options, then how many candidates use tensor cores, whether fusions fail, and the cache's size.
SCENARIOS = {
    "plain": ({}, 1, False, 512),
    "padded 1-D, a cache of 2": ({"cudnn_conv1d_pad_to_nc1d": "1"}, 1, False, 2),
    "no cache": ({}, 1, False, 0),
    "ORT's default search": ({catalogue.SEARCH: "EXHAUSTIVE"}, 1, False, 512),
    "only tensor core plans": ({}, CANDIDATES, False, 512),
    "fused bias": ({"fuse_conv_bias": "1"}, 1, False, 512),
    "fusions fail": ({"fuse_conv_bias": "1"}, 1, True, 512),
}


def lookalikes(path):
    """Nodes with equal dimensions, that differ only in direction or type."""
    graph, outputs = GraphBuilder(0), []
    for op, kind in itertools.product(("Conv", "ConvTranspose"), (TensorProto.FLOAT, TensorProto.FLOAT16)):
        inputs = (graph.op("Cast", name, to=kind) for name in ("x", graph.normal([8, 8, 3], 1)))
        outputs.append(graph.op("Cast", graph.op(op, *inputs, pads=[1, 1]), to=TensorProto.FLOAT))
    graph.save(path, [1, 8, "t"], outputs)
    runs = tuple((Tensor("x", "float32", (1, 8, length)),) for length in (12, 9, 12))
    return Trial(model=str(path), outputs=tuple(outputs), warmup=(), runs=runs)


def trials(store, folder):
    found = {s.name: conformance.Siblings(s, folder).trial for s in conformance.SPECIMENS}
    found["lookalikes"] = lookalikes(folder / "lookalikes.onnx")
    for name in generated.BUILT_IN:
        (cell,) = catalogue.cells(store, name, WorkloadSettings(patterns=["alternating"], runs=2))
        found[name] = cell.trial
    # The last shape comes twice, as a run that changes nothing relies on what the one before left.
    return {name: replace(t, runs=(*t.warmup, *t.runs, t.runs[-1])) for name, t in found.items()}


def child(folder):
    job, attacher, cases = pickle.loads((folder / "job").read_bytes())
    recorder, recorded = Recorder(job, attacher), {}
    import_ort(job.site)
    from onnxruntime import set_default_logger_severity
    from onnxruntime.capi.onnxruntime_pybind11_state import EPFail

    set_default_logger_severity(4)
    for scenario, name in itertools.product(SCENARIOS, cases):
        options, recorder.tensor_core, recorder.refuse_fused, capacity = SCENARIOS[scenario]
        os.environ["ORT_CUDA_CONV_PLAN_CACHE_SIZE"] = str(capacity)
        trial = cases[name]
        session = PythonSession(
            replace(trial, options=trial.options | options | recorder.memory.options), on_cpu=False
        )
        recorder.start_session()
        try:
            for feed in trial.runs:
                session.run(materialize(feed, trial.seed))
        except EPFail as error:
            # Stock ORT cannot fuse a ConvTranspose's bias, and must fail alike when patched.
            recorder.calls.append(("failure", str(error).partition("CUDNN_FE failure")[0]))
        assert recorder.calls, f"{name} did not reach cuDNN"
        recorded[scenario, name] = recorder.calls
    (folder / "calls").write_bytes(pickle.dumps(recorded))
    os._exit(0)  # ORT would call the hooks after Python has freed them.


def record(index, wheel, folder, cases):
    device = devices.NullDevice(index, {"ORTPATCH_NULL_CANDIDATES": str(CANDIDATES)})
    job, env = launch.prepare_ort(device, open_binary(index.store, Path(wheel)))
    (folder / "job").write_bytes(pickle.dumps((job, str(compile_attacher(index, folder)), cases)))
    command = [sys.executable, "-B", __file__, "--child", folder]
    env = os.environ | env | conformance.FILLED_HEAP
    finished = subprocess.run(command, env=env, stderr=subprocess.PIPE, text=True)
    if finished.returncode or "Traceback" in finished.stderr:  # ctypes only prints what a callback raises.
        sys.exit(f"{wheel} could not be recorded:\n{finished.stderr[-3000:]}")
    return pickle.loads((folder / "calls").read_bytes())


def main(stock, *wheels):
    index, status = Index(Store.open()), 0
    with tempfile.TemporaryDirectory() as scratch:
        cases = trials(index.store, Path(scratch))
        expected = record(index, stock, Path(scratch), cases)
        kinds = collections.Counter(call[0] for calls in expected.values() for call in calls)
        print(f"On the null device, stock makes {kinds.total()} calls: {dict(kinds)}", flush=True)
        for wheel in wheels:
            found = record(index, wheel, Path(scratch), cases)
            differing = [case for case in expected if found[case] != expected[case]]
            print(f"{Path(wheel).name}: {len(differing)} of {len(expected)} sessions differ", flush=True)
            for scenario, name in differing[:5]:
                print(f"  {name}; {scenario}")
            status |= bool(differing)
    return status


if len(sys.argv) < 3:
    sys.exit(__doc__)
sys.exit(child(Path(sys.argv[2])) if sys.argv[1] == "--child" else main(*sys.argv[1:]))
