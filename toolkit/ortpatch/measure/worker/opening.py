"""Opens a session through whichever of ORT's two interfaces a job names."""

from ortpatch.measure.job import Job
from ortpatch.measure.worker.c_api import CApiSession
from ortpatch.measure.worker.python_api import PythonSession, import_ort
from ortpatch.workloads.sessions import SessionSpec

Session = PythonSession | CApiSession


def load_ort(job: Job) -> None:
    """Apart from `open_session`, so that a session's time does not include Python's import."""
    if job.site:
        import_ort(job.site)


def open_session(
    job: Job, spec: SessionSpec, on_cpu: bool = False, memory_patterns: bool = True, is_verbose: bool = False
) -> Session:
    if job.site:
        return PythonSession(spec, on_cpu, memory_patterns, is_verbose)
    return CApiSession(str(job.c_api), spec, on_cpu, memory_patterns, is_verbose)
