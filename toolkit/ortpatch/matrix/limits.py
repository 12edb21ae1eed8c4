"""How much one command may ask for. It is worked out from the settings, before any case is made."""

import math

from ortpatch import catalogue
from ortpatch.config.settings import WorkloadSettings
from ortpatch.matrix.selection import Workloads
from ortpatch.support.errors import InputError
from ortpatch.workloads.benchmark_cases import measured_runs
from ortpatch.workloads.sessions import SEARCH

MAX_RUNS = 10_000  # In one process.
MAX_CASES = 5_000
MAX_SAMPLES = 50_000
MAX_RUNS_IN_ALL = 2_000_000


def require_within(builds: int, workloads: Workloads, rounds: int) -> None:
    cases = 0
    runs = 0
    for name, settings in workloads.items():
        if catalogue.kind(name, settings).is_fixed:
            cases += builds * len(set(settings.options.get(SEARCH, [""])))
            continue
        its_cases = builds * _cases_per_build(settings)
        cases += its_cases
        if not settings.recording:  # A recording is limited when it is read, and `runs` only shortens it.
            _require(settings.runs, MAX_RUNS, f"runs of {name} in one process", "Lower --runs.")
            runs += its_cases * max(measured_runs(settings, pattern) for pattern in settings.patterns)
    cure = "Each build, workload, pattern and combination of --option values is one case. Give fewer."
    _require(cases, MAX_CASES, "cases", cure)
    _require(cases * rounds, MAX_SAMPLES, "processes", "Lower --rounds, or give fewer cases.")
    _require(runs * rounds, MAX_RUNS_IN_ALL, "runs in all", "Lower --runs or --rounds, or give fewer cases.")


def _cases_per_build(settings: WorkloadSettings) -> int:
    patterns = 1 if settings.recording else len(set(settings.patterns))
    return patterns * math.prod(len(set(values)) for values in settings.options.values())


def _require(asked: int, limit: int, what: str, cure: str) -> None:
    if asked > limit:
        amount = f"{asked:,}" if asked < 10**12 else "over a trillion"
        raise InputError(f"This asks for {amount} {what}, and the limit is {limit:,}.", cure)
