"""Runs sessions, or a frontend probe, under the counter."""

import ctypes
import gc
import hashlib
import pickle
import resource
import tempfile
import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from pathlib import Path
from typing import IO, TypeVar

from ortpatch.measure.job import Job, Readings, Reply
from ortpatch.measure.worker.counter import PHASES, SEARCH_MODES, Counter
from ortpatch.measure.worker.memory import Peaks, resident_mb
from ortpatch.measure.worker.opening import Session, load_ort, open_session
from ortpatch.workloads.sessions import Feed, SessionSpec
from ortpatch.workloads.tensors import (
    Array,
    Fingerprint,
    distances,
    fingerprint,
    load_answers,
    materialize,
    save_answers,
)

T = TypeVar("T")
_sessions: list[object] = []  # Kept, so that conformance cases run beside the earlier ones.


def run(job: Job, session_specs: Sequence[SessionSpec], on_cpu: bool, breakdown: bool) -> Reply:
    peaks = Peaks(job.gpu)
    counter = Counter(job, breakdown)
    gc.disable()  # A collection would land in some run's time.
    readings = []
    for spec in session_specs:
        try:
            readings.append(_run_session(job, spec, counter, peaks, on_cpu, breakdown))
        except Exception as error:  # ORT's exceptions share no other base.
            readings.append(Readings(error=str(error) or type(error).__name__))
    query_us = counter.query_cost_us() if job.computes and not session_specs else None
    return Reply(readings, counter.read().queries > 0, counter.libraries(), query_us)


def _run_session(
    job: Job, spec: SessionSpec, counter: Counter, peaks: Peaks, on_cpu: bool, breakdown: bool
) -> Readings:
    feeds = {feed: materialize(feed, spec.seed) for feed in {*spec.warmup, *spec.runs}}
    readings = Readings()
    at_start = counter.read()
    load_ort(job)
    session, readings.session_ms = _timed(lambda: open_session(job, spec, on_cpu))
    if spec.keep_outputs:
        _sessions.append(session)

    warmup = Readings()
    for feed in spec.warmup:
        _measured(partial(session.run, feeds[feed]), counter, warmup)
    readings.startup = [counter.read().since(at_start)]
    readings.warmup = warmup.runs
    warm_mb = resident_mb()

    # Outputs wait on disk. In memory they would add to the peak, and give each run new pages to fault in.
    with tempfile.TemporaryFile(dir=Path.cwd()) as waiting:
        for turns in spec.whole_runs():
            action = partial(_in_turns, session, [feeds[feed] for feed in turns])
            outputs = _measured(action, counter, readings, breakdown)
            if job.computes:
                pickle.dump(outputs, waiting, pickle.HIGHEST_PROTOCOL)
            del outputs
        readings.host_mb = peaks.host_mb()
        readings.gpu_mb = peaks.gpu_mb()
        readings.host_growth_mb = resident_mb() - warm_mb
        if job.computes:
            waiting.seek(0)
            _read_outputs(spec, waiting, readings)

    readings.first_run_ms = (warmup.run_ms + readings.run_ms)[0]
    uses = zip(SEARCH_MODES, at_start.search_modes, counter.read().search_modes, strict=True)
    readings.search_modes = sorted({mode for mode, before, after in uses if after > before})
    return readings


def _read_outputs(spec: SessionSpec, waiting: IO[bytes], readings: Readings) -> None:
    files = _answer_files(spec)
    known: dict[Hashable, Fingerprint] = {}  # One of a large output takes many times as long as its run.
    for turns in spec.whole_runs():
        outputs = pickle.load(waiting)
        key = (turns, hashlib.sha256(pickle.dumps(outputs)).digest())
        if key not in known:
            from_cpu = distances(outputs, load_answers(files[turns])) if files else ()
            known[key] = fingerprint(outputs)._replace(from_cpu=from_cpu)
        readings.outputs.append(known[key])
        if spec.keep_outputs:
            readings.kept += outputs


def _in_turns(session: Session, feeds: list[dict[str, Array]]) -> list[Array]:
    return [output for feed in feeds for output in session.run(feed)]


def _answer_files(spec: SessionSpec) -> dict[tuple[Feed, ...], Path]:
    if not spec.cpu_answers:
        return {}
    distinct = dict.fromkeys(spec.whole_runs())
    return {turns: Path(spec.cpu_answers, f"{number}.npz") for number, turns in enumerate(distinct)}


def answer(job: Job, session_specs: Sequence[SessionSpec]) -> str | None:
    """Writes what the CPU gives into each session's `cpu_answers`. Returns ORT's error, if there is one."""
    Counter(job)  # Some builds link the device's libraries even so.
    try:
        load_ort(job)
        for spec in session_specs:
            session = open_session(job, spec, on_cpu=True)
            for turns, file in _answer_files(spec).items():
                outputs = _in_turns(session, [materialize(feed, spec.seed) for feed in turns])
                file.parent.mkdir(exist_ok=True)
                save_answers(file, outputs)
    except Exception as error:  # ORT's exceptions share no other base.
        return str(error) or type(error).__name__
    return None


def place(job: Job, spec: SessionSpec) -> None:
    """Only makes a session, and has ORT print where it put each node."""
    Counter(job)
    load_ort(job)
    open_session(job, spec, on_cpu=False, is_verbose=True)


def trace(job: Job, spec: SessionSpec) -> list[list[int]] | str:
    """On the CPU: each run's last output, which holds integers, or else ORT's error."""
    Counter(job)  # Some builds link the device's libraries even so.
    try:
        load_ort(job)
        session = open_session(job, spec, on_cpu=True)
        return [session.integers(materialize(feed, spec.seed), spec.outputs[-1]) for feed in spec.runs]
    except Exception as error:  # ORT's exceptions share no other base.
        return str(error) or type(error).__name__


def probe(job: Job, path: str, graphs: int, function: str) -> Reply:
    """Builds frontend graphs with this function of the probe, by turns without and with `set_sm_version`."""
    # A probe is linked to nothing, so it finds CUDA and cuDNN only if their symbols are global.
    counter = Counter(job, mode=ctypes.RTLD_GLOBAL)
    library = ctypes.CDLL(path)
    error = ctypes.create_string_buffer(2000)
    error_buffer = (error, ctypes.c_size_t(len(error)))
    readings = [Readings(), Readings()]
    gc.disable()
    build_graph = partial(library[function], *error_buffer)
    # Both ways are warmed up, so that a frontend that asks once and remembers the answer counts 0.
    failed = library.probe_start(*error_buffer) or build_graph(64, 1) or build_graph(65, 0)
    for number in range(2 * graphs):
        if failed:
            break
        sets_sm_version = number % 2
        build = partial(build_graph, 100 + number, sets_sm_version)
        failed = _measured(build, counter, readings[sets_sm_version])
    if failed:
        readings = [Readings(error=error.value.decode(errors="replace"))]
    return Reply(readings, counter.read().queries > 0, counter.libraries())


def _timed(action: Callable[[], T]) -> tuple[T, float]:
    started = time.perf_counter()
    result = action()
    return result, (time.perf_counter() - started) * 1e3


def _measured(action: Callable[[], T], counter: Counter, readings: Readings, breakdown: bool = False) -> T:
    """Runs `action`, and adds it to `readings` as one run."""
    before = counter.read()
    usage_before = resource.getrusage(resource.RUSAGE_SELF)
    result, elapsed = _timed(action)
    usage = resource.getrusage(resource.RUSAGE_SELF)
    after = counter.read()
    readings.run_ms.append(elapsed)
    readings.runs.append(after.since(before))
    readings.query_ms += (after.query_ns - before.query_ns) / 1e6
    readings.user_ms += (usage.ru_utime - usage_before.ru_utime) * 1e3
    readings.system_ms += (usage.ru_stime - usage_before.ru_stime) * 1e3
    if breakdown:
        for phase in PHASES:
            spent = (getattr(after, f"{phase}_ns") - getattr(before, f"{phase}_ns")) / 1e6
            readings.cudnn_ms[phase] = readings.cudnn_ms.get(phase, 0) + spent
    return result
