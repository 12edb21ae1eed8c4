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
peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
print(time.time() - float(open(started).read()), 1e3 * spent[0] / spent[1], peak_mb, file=open(file, "w"))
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
    of_program = map(float, Path(folder, "times").read_text().split())
    return *of_program, time.perf_counter() - started, usage.ru_maxrss >> 10


with tempfile.TemporaryDirectory() as out:
    record = [sys.executable, "-m", "ortpatch", "record", "--out", out, "--"]
    plain, recorded = [], []
    for _ in range(ROUNDS):  # By turns, so that a drift of the machine's speed falls on both.
        plain.append(measure([], out))
        recorded.append(measure(record, out))
for column, title in enumerate(COLUMNS):
    before = statistics.median(figures[column] for figures in plain)
    after = statistics.median(figures[column] for figures in recorded)
    print(f"{title:20} {before:9.3f} alone, {after:9.3f} recorded ({after / before - 1:+.0%})")
