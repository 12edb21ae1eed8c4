"""What benchmark cases give on the CPU, for the processes on the GPU to measure their distance from."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ortpatch.fetch.index import Index
from ortpatch.measure import failures, launch
from ortpatch.measure.devices import NullDevice
from ortpatch.ort.binary import Binary
from ortpatch.support import progress
from ortpatch.support.errors import OrtpatchError
from ortpatch.support.files import key_of
from ortpatch.workloads.benchmark_cases import BenchmarkCase
from ortpatch.workloads.sessions import SessionSpec


@contextmanager
def answered(index: Index, ort: Binary, cases: Sequence[BenchmarkCase]) -> Iterator[dict[str, BenchmarkCase]]:
    """By their keys, the same cases with sessions that name their answers. A case that the CPU cannot run,
    as it cannot most in bf16, is left out."""
    with tempfile.TemporaryDirectory(prefix="ortpatch-") as folder:
        has_answers: dict[str, bool] = {}  # By their work, which cases that differ only in options share.
        with_answers = {}
        for case in cases:
            work = key_of([repr(replace(spec, options={})) for spec in case.session_specs])
            session_specs = [
                replace(spec, cpu_answers=str(Path(folder, f"{work}-{number}")))
                for number, spec in enumerate(case.session_specs)
            ]
            if work not in has_answers:
                has_answers[work] = _run(index, ort, case.workload, session_specs)
            if has_answers[work]:
                with_answers[case.key] = replace(case, session_specs=session_specs)
        yield with_answers


def _run(index: Index, ort: Binary, workload: str, session_specs: list[SessionSpec]) -> bool:
    try:
        with progress.step(f"Running {workload} on the CPU, to learn its answers"):
            job = launch.prepare_ort(NullDevice(index), ort)
            error, _ = launch.call(job, f"{launch.WORKER}.sessions:answer", session_specs)
    except OrtpatchError as failure:
        error = failure.cause
    if error:
        progress.note(f"The CPU gives no answer for {workload}. {failures.gist(error)}")
    return not error
