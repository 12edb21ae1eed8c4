"""Looks for races in a build's plans.

A check gives, by title, its wrong runs and all its runs. It also gives how many convolutions cuDNN ran."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from ortpatch.measure.job import CACHE_SIZE_VARIABLE, CHOICE_CACHE_VARIABLE, Job
from ortpatch.measure.worker.counter import Counter
from ortpatch.measure.worker.opening import Session, load_ort, open_session
from ortpatch.workloads.sessions import SessionSpec
from ortpatch.workloads.tensors import Array

_THREADS = 8
_LENGTHS = range(200, 248)
_LENGTHS_IN_A_TALLY = 12  # Each has its own, so that its threads race to choose their engines.
_ROUNDING = 5e-3  # A fused convolution runs in another kernel, so its output is close and not equal.
_NOISE = np.random.default_rng(0).standard_normal(1 << 20, dtype=np.float32)
Tallies = dict[str, tuple[int, int]]


def load(job: Job) -> Counter:
    counter = Counter(job)
    load_ort(job)
    return counter


def alone(job: Job, spec: SessionSpec) -> dict[int, bytes]:
    """Outputs by length, from one thread that shares no plan. In the process of `threads`, this would make
    every choice before the threads could race for it."""
    os.environ[CACHE_SIZE_VARIABLE] = "0"
    os.environ[CHOICE_CACHE_VARIABLE] = "0"
    load(job)
    session = session_for(job, spec)
    return {length: run(session, length).tobytes() for length in _LENGTHS}


def session_for(job: Job, spec: SessionSpec, **options: str) -> Session:
    # ORT keeps a memory pattern for every shape, without a bound.
    return open_session(job, replace(spec, options=spec.options | options), memory_patterns=False)


def run(session: Session, length: int) -> Array:
    return session.run({"x": np.resize(_NOISE[length % 1000 :][: 64 * length], (1, 64, length))})[0]


def threads(job: Job, spec: SessionSpec, expected: dict[int, bytes]) -> tuple[Tallies, int]:
    counter = load(job)

    def work(shared: Session | None, lengths: range, number: int) -> int:
        wrong = 0
        for _ in range(2):  # Separate sessions come and go while the others run.
            session = shared or session_for(job, spec)
            order = np.random.default_rng(number).choice(lengths, 100).tolist()
            wrong += sum(run(session, length).tobytes() != expected[length] for length in order)
        return wrong

    tallies: Tallies = {}
    for size in (512, 2):
        os.environ[CACHE_SIZE_VARIABLE] = str(size)
        for kind, shared in (("one session", session_for(job, spec)), ("separate sessions", None)):
            lengths = _LENGTHS[len(tallies) * _LENGTHS_IN_A_TALLY :][:_LENGTHS_IN_A_TALLY]
            with ThreadPoolExecutor(_THREADS) as pool:
                wrong = sum(pool.map(partial(work, shared, lengths), range(_THREADS)))
            tallies[f"{_THREADS} threads, {kind}, a cache of {size}"] = wrong, _THREADS * 200
    return tallies, counter.read().executions


def busy(job: Job, spec: SessionSpec) -> tuple[Tallies, int]:
    """Inputs so long that the GPU falls behind the host, which exposes work issued on the wrong stream."""
    counter = load(job)
    plain = session_for(job, spec)
    fused = session_for(job, spec, fuse_conv_bias="1")
    feeds = [{"x": np.resize(_NOISE, (1, 64, length))} for length in (400_000, 400_008)]
    pairs = 10 * [(feed, plain.run(feed)[0]) for feed in feeds]
    wrong = 0
    for feed, expected in pairs:
        error = np.linalg.norm(fused.run(feed)[0] - expected)
        if not error <= _ROUNDING * np.linalg.norm(expected):  # So that NaN is wrong too.
            wrong += 1
    return {"Fused bias on a busy GPU": (wrong, len(pairs))}, counter.read().executions
