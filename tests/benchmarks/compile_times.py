"""A cold --check, a cold lean provider, the patched one, that again, and a cold one by hand. About an hour.

python tests/benchmarks/compile_times.py FOLDER
"""

import os
import re
import shlex
import shutil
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
    command = [sys.executable, "-m", "ortpatch", *BUILD, *more]
    started = configuring = time.monotonic()
    running = psutil.Popen(
        command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    peak, lines = [0], []
    threading.Thread(target=watch_memory, args=(running, peak), daemon=True).start()
    for line in running.stdout:
        lines.append(line)
        if line.startswith("Configuring"):
            configuring = time.monotonic()
    if running.wait():
        sys.exit("".join(lines[-30:]))
    ended = time.monotonic()
    compiled = next((line.strip() for line in lines if line.startswith("Compiled ")), "")
    print(f"{title}: {ended - configuring:.1f} s, after {configuring - started:.0f} s of downloads.", end=" ")
    print(f"Peak memory {max(peak) / 2**30:.1f} GB. {compiled}", flush=True)
    return ended - configuring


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
check = measure("Cold check", folder, "--patch", "set-sm-version", "--check")
for warmed in ("cache/work", "ccache"):
    shutil.rmtree(folder / warmed, ignore_errors=True)
cold = measure("Cold stock", folder)
print(f"The check took {check / cold:.0%} of that.", flush=True)
(work,) = (folder / "cache/work").iterdir()
configure = shlex.split(re.search(r"\S+/bin/cmake .* -G Ninja.*", (work / "build.log").read_text())[0])
measure("Patched after stock", folder, "--patch", "set-sm-version")
measure("Unchanged", folder, "--patch", "set-sm-version")
by_hand(folder, work, configure)
