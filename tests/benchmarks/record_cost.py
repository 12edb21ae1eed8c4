"""What `record` adds to a program's time, to its runs and to its memory. Run it on an idle machine.

python tests/benchmarks/record_cost.py PYTHON app.py [ARGUMENT...]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 7
TIMED = """
import onnxruntime as ort, resource, runpy, sys, time
_, file, started, *sys.argv = sys.argv
run, spent = ort.InferenceSession.run, [0, 0]
def timed(*arguments, **named):
    before = time.perf_counter()
    outputs = run(*arguments, **named)
    spent[:] = spent[0] + time.perf_counter() - before, spent[1] + 1
    return outputs
ort.InferenceSession.run = timed
runpy.run_path(sys.argv[0], run_name="__main__")
own_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
print(time.time() - float(open(started).read()), 1e3 * spent[0] / spent[1], own_mb, file=open(file, "w"))
"""
COLUMNS = ("program, s", "mean run, ms", "program, MB", "whole command, s", "largest process, MB")


def measure(tool, folder):
    python, *program = sys.argv[1:]
    clocked = ["sh", "-c", 'date +%s.%N > "$0"; exec "$@"', f"{folder}/started"]
    command = [*tool, *clocked, python, "-c", TIMED, f"{folder}/times", f"{folder}/started", *program]
    started = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, command
    own = map(float, Path(folder, "times").read_text().split())
    return *own, time.perf_counter() - started, usage.ru_maxrss >> 10


with tempfile.TemporaryDirectory() as out:
    record = [sys.executable, "-m", "ortpatch", "record", "--out", out, "--"]
    plain, recorded = zip(*((measure([], out), measure(record, out)) for _ in range(ROUNDS)), strict=True)
for place, title in enumerate(COLUMNS):
    before, after = (statistics.median(one[place] for one in side) for side in (plain, recorded))
    print(f"{title:20} {before:9.3f} alone, {after:9.3f} recorded ({after / before - 1:+.0%})")
