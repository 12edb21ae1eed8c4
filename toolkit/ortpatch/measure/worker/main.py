"""Runs a job, and writes the reply to a file of its own, apart from whatever ORT prints."""

import ctypes
import gc
import os
import pickle
import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from ortpatch.measure.job import Job, Readings, Reply
from ortpatch.measure.worker.c_api import CApiSession
from ortpatch.measure.worker.counter import PHASES, SEARCH_MODES, Counter
from ortpatch.measure.worker.python_api import PythonSession, import_ort
from ortpatch.workloads.tensors import fingerprint, materialize
from ortpatch.workloads.trials import Trial

T = TypeVar("T")
Session = PythonSession | CApiSession


def main(job_file: str, reply_file: str) -> None:
    job: Job = pickle.loads(Path(job_file).read_bytes())
    counter = Counter(job)
    gc.disable()
    sessions: list[Session] = []  # Kept, so that later trials run beside the earlier sessions.
    outcomes = (
        _probe(job, counter) if job.probe else [_attempt(job, t, counter, sessions) for t in job.trials]
    )
    cost = counter.query_cost_us() if job.device == "gpu" else None
    reply = Reply(outcomes, counter.read().queries > 0, counter.libraries(), cost)
    Path(reply_file).write_bytes(pickle.dumps(reply))
    sys.stdout.flush()
    os._exit(0)  # Unloading ORT is slow, and is not what is measured.


def _attempt(job: Job, trial: Trial, counter: Counter, sessions: list[Session]) -> Readings:
    try:
        return _run_trial(job, trial, counter, sessions)
    except Exception as error:  # ORT's exceptions share no other base.
        return Readings(error=str(error) or type(error).__name__)


def _run_trial(job: Job, trial: Trial, counter: Counter, sessions: list[Session]) -> Readings:
    feeds = {feed: materialize(feed, trial.seed) for feed in {*trial.warmup, *trial.runs}}
    outcome, at_start = Readings(), counter.read()
    if job.site:
        import_ort(job.site)
    session, outcome.session_ms = _timed(lambda: _open(job, trial))
    sessions.append(session)
    warmup = Readings()
    for feed in trial.warmup:
        _measured(partial(session.run, feeds[feed]), counter, warmup, breakdown=False)
    results = [_measured(partial(session.run, feeds[f]), counter, outcome, job.breakdown) for f in trial.runs]
    outcome.first_run_ms, outcome.warmup_plans = (warmup.run_ms + outcome.run_ms)[0], warmup.plans
    used = zip(SEARCH_MODES, at_start.search_modes, counter.read().search_modes, strict=True)
    outcome.search_modes = sorted({mode for mode, before, after in used if after > before})
    if job.device != "null":
        outcome.outputs = [fingerprint(outputs) for outputs in results]
    if trial.keep_outputs:
        np.savez(trial.keep_outputs, *(output for outputs in results for output in outputs))
    return outcome


def _open(job: Job, trial: Trial) -> Session:
    if job.site:
        return PythonSession(trial, on_cpu=job.device == "cpu")
    return CApiSession(str(job.c_api), trial)


def _probe(job: Job, counter: Counter) -> list[Readings]:
    """Builds frontend graphs, by turns without and with `set_sm_version`."""
    probe, error = ctypes.CDLL(job.probe), ctypes.create_string_buffer(2000)
    report = (error, ctypes.c_size_t(len(error)))
    outcomes = [Readings(), Readings()]
    failed = probe.probe_start(*report) or probe.probe_graph(*report, 64, 1)
    for number in range(2 * job.probe_graphs):
        build = partial(probe.probe_graph, *report, 100 + number, number % 2)
        failed = failed or _measured(build, counter, outcomes[number % 2], job.breakdown)
    return [Readings(error=error.value.decode(errors="replace"))] if failed else outcomes


def _timed(action: Callable[[], T]) -> tuple[T, float]:
    started = time.perf_counter()
    result = action()
    return result, (time.perf_counter() - started) * 1e3


def _measured(action: Callable[[], T], counter: Counter, outcome: Readings, breakdown: bool) -> T:
    before, usage_before = counter.read(), resource.getrusage(resource.RUSAGE_SELF)
    result, elapsed = _timed(action)
    usage, after = resource.getrusage(resource.RUSAGE_SELF), counter.read()
    outcome.run_ms.append(elapsed)
    outcome.queries.append(after.queries - before.queries)
    outcome.plans.append(after.plans - before.plans)
    outcome.executions.append(after.executions - before.executions)
    outcome.query_ms += (after.query_ns - before.query_ns) / 1e6
    outcome.user_ms += (usage.ru_utime - usage_before.ru_utime) * 1e3
    outcome.system_ms += (usage.ru_stime - usage_before.ru_stime) * 1e3
    for phase in PHASES if breakdown else ():
        spent = (getattr(after, f"{phase}_ns") - getattr(before, f"{phase}_ns")) / 1e6
        outcome.cudnn_ms[phase] = outcome.cudnn_ms.get(phase, 0) + spent
    return result
