"""Runs sessions, or a frontend probe, under the counter."""

import ctypes
import gc
import pickle
import resource
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from ortpatch.measure.job import Job, Readings, Reply
from ortpatch.measure.worker.c_api import CApiSession
from ortpatch.measure.worker.counter import PHASES, SEARCH_MODES, Counter
from ortpatch.measure.worker.memory import Peaks, resident_mb
from ortpatch.measure.worker.python_api import PythonSession, import_ort
from ortpatch.workloads.sessions import SessionSpec
from ortpatch.workloads.tensors import Array, fingerprint, materialize

T = TypeVar("T")
_sessions: list[object] = []  # Kept, so that conformance cases run beside the earlier ones.


def run(job: Job, session_specs: Sequence[SessionSpec], on_cpu: bool, breakdown: bool) -> Reply:
    peaks = Peaks(job.gpu)
    counter, found = Counter(job, breakdown), []
    gc.disable()
    for spec in session_specs:
        try:
            found.append(_run_session(job, spec, counter, peaks, on_cpu, breakdown))
        except Exception as error:  # ORT's exceptions share no other base.
            found.append(Readings(error=str(error) or type(error).__name__))
    cost = counter.query_cost_us() if job.computes and not session_specs else None
    return Reply(found, counter.read().queries > 0, counter.libraries(), cost)


def _run_session(
    job: Job, spec: SessionSpec, counter: Counter, peaks: Peaks, on_cpu: bool, breakdown: bool
) -> Readings:
    feeds = {feed: materialize(feed, spec.seed) for feed in {*spec.warmup, *spec.runs}}
    found, warmup, at_start = Readings(), Readings(), counter.read()
    if job.site:
        import_ort(job.site)
    session, found.session_ms = _timed(lambda: _session(job, spec, on_cpu))
    if spec.keep_outputs:
        _sessions.append(session)
    for feed in spec.warmup:
        _measured(partial(session.run, feeds[feed]), counter, warmup)
    found.startup, found.warmup, warm_mb = [counter.read().since(at_start)], warmup.runs, resident_mb()
    # Outputs wait on disk. In memory they would add to the peak, and give each run new pages to fault in.
    with tempfile.TemporaryFile(dir=Path.cwd()) as waiting:
        for run in (runs := spec.whole_runs()):
            outputs = _measured(
                partial(_in_turns, session, [feeds[f] for f in run]), counter, found, breakdown
            )
            pickle.dump(outputs if job.computes else [], waiting, pickle.HIGHEST_PROTOCOL)
            del outputs
        found.host_mb, found.gpu_mb = peaks.host_mb(), peaks.gpu_mb()
        found.host_growth_mb = resident_mb() - warm_mb
        waiting.seek(0)
        for outputs in (pickle.load(waiting) for _ in runs if job.computes):
            found.outputs.append(fingerprint(outputs))
            found.kept += outputs if spec.keep_outputs else []
    found.first_run_ms = (warmup.run_ms + found.run_ms)[0]
    used = zip(SEARCH_MODES, at_start.search_modes, counter.read().search_modes, strict=True)
    found.search_modes = sorted({mode for mode, before, after in used if after > before})
    return found


def _in_turns(session: PythonSession | CApiSession, feeds: list[dict[str, Array]]) -> list[Array]:
    return [output for feed in feeds for output in session.run(feed)]


def place(job: Job, spec: SessionSpec) -> None:
    """Only makes a session, and has ORT print where it put each node."""
    Counter(job)
    if job.site:
        import_ort(job.site)
    _session(job, spec, on_cpu=False, is_verbose=True)


def trace(job: Job, spec: SessionSpec) -> list[list[int]] | str:
    """On the CPU: each run's last output, which holds integers, or else ORT's error."""
    Counter(job)  # Some builds link the device's libraries even so.
    try:
        if job.site:
            import_ort(job.site)
        session = _session(job, spec, on_cpu=True)
        return [session.integers(materialize(feed, spec.seed), spec.outputs[-1]) for feed in spec.runs]
    except Exception as error:  # ORT's exceptions share no other base.
        return str(error) or type(error).__name__


def probe(job: Job, path: str, graphs: int) -> Reply:
    """Builds frontend graphs, by turns without and with `set_sm_version`."""
    counter = Counter(job, mode=ctypes.RTLD_GLOBAL)  # A probe is linked to nothing.
    library, error = ctypes.CDLL(path), ctypes.create_string_buffer(2000)
    report, found = (error, ctypes.c_size_t(len(error))), [Readings(), Readings()]
    gc.disable()
    failed = library.probe_start(*report) or library.probe_graph(*report, 64, 1)
    for number in range(2 * graphs):
        build = partial(library.probe_graph, *report, 100 + number, number % 2)
        failed = failed or _measured(build, counter, found[number % 2])
    if failed:
        found = [Readings(error=error.value.decode(errors="replace"))]
    return Reply(found, counter.read().queries > 0, counter.libraries())


def _session(
    job: Job, spec: SessionSpec, on_cpu: bool, is_verbose: bool = False
) -> PythonSession | CApiSession:
    if job.site:
        return PythonSession(spec, on_cpu, is_verbose=is_verbose)
    return CApiSession(str(job.c_api), spec, on_cpu, is_verbose)


def _timed(action: Callable[[], T]) -> tuple[T, float]:
    started = time.perf_counter()
    result = action()
    return result, (time.perf_counter() - started) * 1e3


def _measured(action: Callable[[], T], counter: Counter, found: Readings, breakdown: bool = False) -> T:
    before, usage_before = counter.read(), resource.getrusage(resource.RUSAGE_SELF)
    result, elapsed = _timed(action)
    usage, after = resource.getrusage(resource.RUSAGE_SELF), counter.read()
    found.run_ms.append(elapsed)
    found.runs.append(after.since(before))
    found.query_ms += (after.query_ns - before.query_ns) / 1e6
    found.user_ms += (usage.ru_utime - usage_before.ru_utime) * 1e3
    found.system_ms += (usage.ru_stime - usage_before.ru_stime) * 1e3
    for phase in PHASES if breakdown else ():
        spent = (getattr(after, f"{phase}_ns") - getattr(before, f"{phase}_ns")) / 1e6
        found.cudnn_ms[phase] = found.cudnn_ms.get(phase, 0) + spent
    return result
