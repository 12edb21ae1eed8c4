"""A cold lean provider, the patched one after it, and that again. From empty caches: half an hour.

python tests/benchmarks/compile_times.py FOLDER
"""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

BUILD = ["build", "--source", "debian-1.21.0", "--frontend", "1.24.0", "--profile", "lean", "--graft"]


def watch_memory(running, peak):
    while running.poll() is None:
        with suppress(psutil.Error):
            peak.append(sum(p.memory_info().rss for p in [running, *running.children(recursive=True)]))
        time.sleep(1)


def measure(title, folder, *more):
    env = os.environ | {"ORTPATCH_CACHE": str(folder / "cache"), "CCACHE_DIR": str(folder / "ccache")}
    command = [sys.executable, "-m", "ortpatch", *BUILD, "--out", folder / "wheels", *more]
    started = configuring = time.monotonic()
    running = psutil.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    peak, lines = [0], []
    threading.Thread(target=watch_memory, args=(running, peak), daemon=True).start()
    for line in running.stdout:
        lines.append(line)
        if line.startswith("Configuring"):
            configuring = time.monotonic()
    if running.wait():
        sys.exit("".join(lines[-30:]))
    ended = time.monotonic()
    compiled = next((line.strip() for line in lines if line.startswith("Compiled")), "Nothing compiled.")
    print(f"{title}: {ended - configuring:.1f} s, after {configuring - started:.0f} s of downloads.", end=" ")
    print(f"Peak memory {max(peak) / 2**30:.1f} GB. {compiled}", flush=True)


folder = Path(sys.argv[1]).absolute()
folder.mkdir()
measure("Cold stock", folder)
measure("Patched after stock", folder, "--patch", "set-sm-version")
measure("Unchanged", folder, "--patch", "set-sm-version")
