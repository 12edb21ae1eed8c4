"""What the programs that are recorded and counted have in common."""

PRELUDE = """\
import numpy as np, onnxruntime as ort, os, pathlib, sys, tempfile, threading
def x(t): return np.linspace(-1, 1, 8 * t, dtype="f").reshape(1, 8, t)
def session(model, options=None, **cuda):
    providers = [("CUDAExecutionProvider", cuda)] if "cuda" in sys.argv else ["CPUExecutionProvider"]
    return ort.InferenceSession(model, options, providers=providers)
def use(made, lengths=(10, 11, 12)):
    for t in lengths: print(made.run(None, {"x": x(t)})[0].shape, flush=True)
"""
ALL_ON_CPU = "No session asked for CUDA, and a replay runs them all there. --option sets its options."


def other_warnings(warnings):
    """Of a program that was run without `cuda`, whose recording must say that."""
    assert ALL_ON_CPU in warnings
    return [warning for warning in warnings if warning != ALL_ON_CPU]


def replayed(ortpatch, place="recording"):
    return ortpatch("bench", "1.28.0", "--recording", place, "--device", "null", "--json").json
