"""Holds the speed repair to the rankings of the real cuDNN, for GPUs that this machine need not have.

It also fails if cuDNN's headers have a function that takes a descriptor, and that hotfix would not refuse.
When a ranking fails, add it to the conditions in measure/transcripts.py, so that every proof holds it.
"""

import argparse
import itertools
import re
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import convolutions
from gpus import GPUS
from packaging.version import Version

import ortpatch
from ortpatch.cache.store import Store
from ortpatch.fetch.index import Index
from ortpatch.formats.levels import SPEED_VARIABLE
from ortpatch.host import compilers
from ortpatch.hotfixes import speed
from ortpatch.measure import devices, launch
from ortpatch.measure.devices import NullDevice
from ortpatch.measure.job import CHOICE_CACHE_VARIABLE
from ortpatch.ort.binary import open_binary
from ortpatch.support import platforms, process
from ortpatch.workloads.sessions import SEARCH

ORT = "1.32.0"
BRIDGE = Path(__file__).parents[1] / "native" / "ranked_cudnn.c"
OPTIONS = [
    {SEARCH: search, "use_tf32": tf32} for search in ("EXHAUSTIVE", "HEURISTIC", "DEFAULT") for tf32 in "10"
]
TENSOR_CORES = 1 << 0
# From cudnn_graph.h.
RELAXED_NUMERICS = {"down-converting": 1 << 1, "of reduced precision": 1 << 2, "nondeterministic": 1 << 4}
# cuDNN needs these beside it. It is built for CUDA 13 only from 9.12 on.
BESIDE = {
    12: ["nvidia-cuda-runtime-cu12==12.9.*", "nvidia-cuda-nvrtc-cu12==12.9.*", "nvidia-cublas-cu12==12.9.*"],
    13: ["nvidia-cuda-runtime==13.*", "nvidia-cuda-nvrtc==13.*", "nvidia-cublas==13.*"],
}
LOADED = ["libcudart.so.*", "libnvrtc.so.*", "libcublasLt.so.*", "libcudnn_graph.so.9"]


def real_cudnn(index, series):
    """Its version, and the files to load."""
    major = 12 if series != "newest" and Version(series) < Version("9.12") else 13
    project = f"nvidia-cudnn-cu{major}"
    version = [v for v in index.versions(project) if series in ("newest", f"{v.major}.{v.minor}")][-1]
    folders = [index.tools(f"CUDA {major}", BESIDE[major]), index.tools("cuDNN", [f"{project}=={version}"])]
    files = []
    for name in LOADED:
        matches = [file for folder in folders for file in folder.glob(f"nvidia/*/lib/{name}")]
        files.append(str(matches[0]))
    return version, files


def unguarded(files):
    """The functions of cuDNN that take a descriptor, and that the repair neither serves nor refuses."""
    headers = "".join(file.read_text() for file in Path(files[-1]).parents[1].glob("include/*.h"))
    taking = set(re.findall(r"^(cudnn\w+)\([^)]*cudnnBackendDescriptor_t", headers, re.MULTILINE))
    assert taking >= speed.BACKEND
    return sorted(name for name in taking - speed.BACKEND if not speed.is_unserved(name))


def faults(options, stock, fast, fastest):
    if fast != stock:
        yield "--fast does not make stock's choice"
    if stock and not fastest:
        yield "--fastest finds no plan"
    if fastest and options["use_tf32"] == "0" and fastest.notes & TENSOR_CORES:
        yield "--fastest runs tensor cores under use_tf32=0"
    for name, note in RELAXED_NUMERICS.items():
        if stock and fastest and fastest.notes & note and not stock.notes & note:
            yield f"--fastest is {name}, and stock is not"


def faults_of_memory(level, fresh, again):
    if again.choice != fresh.choice:
        yield f"--{level} remembers another choice than it made"
    if fresh.choice and again.heuristics:
        yield f"--{level} asks a heuristic for a convolution that it has seen"


def judge(index, builds, bridge, cases, version, files, gpu):
    """Prints what it finds, and returns whether all is well."""
    sessions = [
        (model, options | convolution.options, convolution.dtype, convolution.inputs)
        for (convolution, model), options in cases
    ]
    claim = {
        devices.SM_VARIABLE: str(GPUS[gpu].version // 10),
        devices.CUDNN_VARIABLE: f"{version.major}{version.minor:02}{version.micro:02}",
    }

    def choices(level):
        """A repair runs every session twice. Each has a new handle, so it can reuse only a choice."""
        device = NullDevice(index, {SPEED_VARIABLE: level, CHOICE_CACHE_VARIABLE: "", **claim})
        job = launch.prepare_ort(device, builds[level])
        asked = sessions if level == "off" else 2 * sessions
        return launch.call(job, "ranked_ort:choices", str(bridge), files, GPUS[gpu].described(), asked)[0]

    with process.pool(len(builds)) as pool:
        plans = dict(zip(builds, pool.map(choices, builds), strict=True))
    chosen = [[plans[level][number].choice for level in builds] for number in range(len(cases))]
    failures = defaultdict(list)
    for number, ((convolution, _), options) in enumerate(cases):
        stock, fast, fastest = chosen[number]
        for fault in faults(options, stock, fast, fastest):
            failures[fault].append(f"{convolution} with {options}: stock {stock}, --fastest {fastest}")
        for level in ("fast", "fastest"):
            fresh, again = plans[level][number :: len(cases)]
            for fault in faults_of_memory(level, fresh, again):
                failures[fault].append(f"{convolution} with {options}: first {fresh}, then {again}")
    planned = sum(stock is not None for stock, _, _ in chosen)
    other = sum(stock != fastest for stock, _, fastest in chosen)
    print(f"cuDNN {version}, {gpu}: stock plans {planned} of {len(cases)}; --fastest differs in {other}")
    for fault, examples in failures.items():
        print(f"  FAILED {len(examples)} times: {fault}. For example, {examples[0]}")
    return not failures and planned > 0.9 * len(cases)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", nargs="?", type=Path, help=f"{ORT} with --fastest; by default a new repair")
    parser.add_argument("--cudnn", nargs="+", default=["9.10", "9.19", "newest"])
    parser.add_argument("--gpu", nargs="+", default=list(GPUS), choices=list(GPUS))
    parser.add_argument("--count", type=int, default=300, help="how many convolutions")
    asked = parser.parse_args()
    index = Index(Store.open())
    with tempfile.TemporaryDirectory() as folder:
        wheel = asked.wheel or ortpatch.hotfix(ORT, fastest=True, out=folder).output
        stock = open_binary(index.store, index.wheel("onnxruntime-gpu", ORT))
        repaired = open_binary(index.store, wheel)
    builds = {"off": stock, "fast": repaired, "fastest": repaired}
    bridge = compilers.library(index, platforms.this(), "ranked_cudnn.so", BRIDGE.read_text(), ["-ldl"])
    models = [(convolution, convolution.model()) for convolution in convolutions.seeded(asked.count)]
    cases = list(itertools.product(models, OPTIONS))
    passed = []
    for series in asked.cudnn:
        version, files = real_cudnn(index, series)
        missed = unguarded(files)
        if missed:
            print(f"cuDNN {version}: FAILED. A provider could hand a proxy to {', '.join(missed)}")
            passed.append(False)
        for gpu in asked.gpu:
            if (series, gpu) == ("9.10", "B200"):
                print(f"cuDNN {version}, {gpu}: left out, as this cuDNN crashes when it is asked")
            else:
                passed.append(judge(index, builds, bridge, cases, version, files, gpu))
    print(f"{sum(passed)} of {len(passed)} passed.")
    return not passed or not all(passed)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    sys.exit(main())
