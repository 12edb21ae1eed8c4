"""A cold lean provider, the same by hand, the patched one, and that again. From empty caches: an hour.

python tests/benchmarks/compile_times.py FOLDER
"""

import os
import re
import shlex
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


def by_hand(folder, work, configure):
    """The CMake command that build.py ran, on the same sources, with an empty ccache at its defaults."""
    build = folder / "by-hand"
    build.mkdir()
    env = os.environ | {
        "PATH": f"{work}/venv/bin:{work}/cuda/bin:{os.environ['PATH']}",
        "CUDACXX": f"{work}/cuda/bin/nvcc",
        "CCACHE_DIR": str(folder / "by-hand-ccache"),
    }
    started = time.monotonic()
    with (folder / "by-hand.log").open("w") as log:
        for command in (configure, ["ninja", f"-j{os.cpu_count()}", "onnxruntime_providers_cuda"]):
            subprocess.run(command, cwd=build, env=env, stdout=log, stderr=log, check=True)
    print(f"By hand: {time.monotonic() - started:.1f} s.")


folder = Path(sys.argv[1]).absolute()
folder.mkdir()
measure("Cold stock", folder)
(work,) = (folder / "cache/work").iterdir()
configure = shlex.split(re.search(r"\S+/bin/cmake .* -G Ninja.*", (work / "build.log").read_text())[0])
by_hand(folder, work, configure)
measure("Patched after stock", folder, "--patch", "set-sm-version")
measure("Unchanged", folder, "--patch", "set-sm-version")
