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


def replayed(ortpatch, place="recording"):
    return ortpatch("bench", "1.28.0", "--recording", place, "--device", "null", "--json").json
