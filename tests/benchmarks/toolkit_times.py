"""The toolkit's own speed and memory, with wheels cached. Run it on an idle machine.

python tests/benchmarks/toolkit_times.py
"""

import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

BIN = Path(sys.executable).parent
ORTPATCH = BIN / "ortpatch"
# From the wheel to the repaired wheel, as `hotfix` does it, less the proof.
REWRITE = """
import pathlib, sys
from ortpatch.fetch.index import Index
from ortpatch.cache.store import Store
from ortpatch.ort import binary
from ortpatch.hotfixes import library, query_cache, rewriting
store, wheel = Store.open(), pathlib.Path(sys.argv[1])
ort = binary.open_binary(store, wheel)
rewriting.apply(store, library.compiled(Index(store), query_cache.library(ort)), ort, pathlib.Path.cwd())
"""
BY_HAND = """
"$0/wheel" unpack -d unpacked "$1" && echo cudaGetDeviceProperties cached > renames &&
"$0/patchelf" --clear-symbol-version cudaGetDeviceProperties --rename-dynamic-symbols renames \\
  --add-needed libcache.so unpacked/*/onnxruntime/capi/libonnxruntime_providers_cuda.so &&
"$0/wheel" pack unpacked/*
"""
COUNTER_COST = """
#include <stdint.h>
void call(int (*query)(void *, int), long times) { while (times--) query(0, 0); }
int cudaGetDeviceProperties(void *out, int device) { return 0; }
"""


def measure(title, command, repeats=1, empty_cache=False):
    samples = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as scratch:
            env = os.environ | ({"ORTPATCH_CACHE": f"{scratch}/cache"} if empty_cache else {})
            started, quiet = time.perf_counter(), subprocess.DEVNULL
            child = subprocess.Popen(command, cwd=scratch, env=env, stdout=quiet, stderr=quiet)
            _, status, usage = os.wait4(child.pid, 0)
            assert status == 0, command
            samples.append(time.perf_counter() - started)
    if title:
        print(f"{title}: {statistics.median(samples):.2f} s, {usage.ru_maxrss >> 10} MB", flush=True)


def main():
    measure("--help", [ORTPATCH, "--help"], repeats=9)  # First, while this process is small.
    measure(None, [ORTPATCH, "matrix", "--device", "null", "--pattern", "fixed"])
    measure("default matrix", [ORTPATCH, "matrix", "--device", "null"])
    measure("inspect 1.28.0", [ORTPATCH, "inspect", "1.28.0"])

    from fakes import samples, toy_ort
    from ortpatch.cache.store import Store
    from ortpatch.fetch.index import Index
    from ortpatch.measure.launch import native_library
    from ortpatch.support import platforms

    index = Index(Store.open())
    wheel = index.wheel("onnxruntime-gpu", "1.28.0")
    measure("wheel unpack, patchelf, wheel pack", ["sh", "-c", BY_HAND, BIN, wheel])
    measure("rewrite", [sys.executable, "-c", REWRITE, wheel], empty_cache=True)
    measure("hotfix with its proof", [ORTPATCH, "hotfix", wheel], empty_cache=True)
    for release in ("1.32.0", "1.20.0"):  # The newest, and the largest.
        command = [ORTPATCH, "hotfix", index.wheel("onnxruntime-gpu", release), "--fastest"]
        measure(f"hotfix {release} --fastest with its proof", command, empty_cache=True)

    with tempfile.TemporaryDirectory() as env:
        subprocess.run([BIN / "uv", "venv", "-q", "-p", sys.executable, env], check=True)
        subprocess.run([BIN / "uv", "pip", "install", "-q", "-p", env, wheel], check=True)
        command = [ORTPATCH, "hotfix", "--install", "--fastest", "--env", env]
        measure("hotfix --install --fastest", command, empty_cache=True)
        command = [ORTPATCH, "inspect", "--expect", "fastest", "--env", env]
        measure("inspect --expect, from an empty cache", command, empty_cache=True)
        measure("inspect --expect", command, repeats=5)

    with tempfile.TemporaryDirectory() as scratch:
        runtime = ctypes.CDLL(toy_ort.library(Path(scratch, "runtime.so"), COUNTER_COST))
        counter = ctypes.CDLL(native_library(index, platforms.this(), "counter"))
        assert counter.ortpatch_attach(ctypes.c_void_p(runtime._handle), b"cudaGetDeviceProperties")
        started = time.perf_counter()
        runtime.call(runtime.cudaGetDeviceProperties, ctypes.c_long(10**6))
        print(f"the counter: {(time.perf_counter() - started) * 1e3:.0f} ns a call")

        for results in (24, 120, 240):
            file = Path(scratch, "results.json")
            file.write_text(samples.pair(workloads=results // 2).model_dump_json())
            measure(f"report of {results} results", [ORTPATCH, "report", file, "--out", "report"], repeats=3)


main()
