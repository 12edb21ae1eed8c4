"""What `record` adds to a program's time and peak memory. Run it on an idle machine.

python tests/benchmarks/record_cost.py PYTHON app.py [ARGUMENT...]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

ROUNDS = 5


def measure(command):
    """The memory is that of the largest process."""
    started = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, command
    return time.perf_counter() - started, usage.ru_maxrss >> 10


with tempfile.TemporaryDirectory() as out:
    recorded = [sys.executable, "-m", "ortpatch", "record", "--out", out, "--", *sys.argv[1:]]
    rounds = [(*measure(sys.argv[1:]), *measure(recorded)) for _ in range(ROUNDS)]
plain_s, plain_mb, recorded_s, recorded_mb = map(statistics.median, zip(*rounds, strict=True))
print(f"plain: {plain_s:.1f} s, {plain_mb} MB")
print(f"recorded: {recorded_s:.1f} s ({recorded_s / plain_s - 1:+.0%}), {recorded_mb} MB")
