"""How much one command may ask for. It is worked out from the settings, before any case is made."""

import math

from ortpatch import catalogue
from ortpatch.config.settings import WorkloadSettings
from ortpatch.matrix.selection import Workloads
from ortpatch.support.errors import InputError
from ortpatch.workloads.sessions import SEARCH

MAX_RUNS = 10_000  # In one process.
MAX_CASES, MAX_SAMPLES, MAX_RUNS_IN_ALL = 5_000, 50_000, 2_000_000


def require_within(builds: int, workloads: Workloads, rounds: int) -> None:
    cases = runs = 0
    for name, settings in workloads.items():
        if catalogue.kind(name, settings).is_fixed:
            cases += builds * len(set(settings.options.get(SEARCH, [""])))
            continue
        own = builds * _variants(settings)
        cases += own
        if not settings.recording:  # That has limits of its own, and `runs` can only shorten it.
            _require(settings.runs, MAX_RUNS, f"runs of {name} in one process", "Lower --runs.")
            runs += own * settings.runs
    cure = "Each build, workload, pattern and combination of --option values is one case. Give fewer."
    _require(cases, MAX_CASES, "cases", cure)
    _require(cases * rounds, MAX_SAMPLES, "processes", "Lower --rounds, or give fewer cases.")
    _require(runs * rounds, MAX_RUNS_IN_ALL, "runs in all", "Lower --runs or --rounds, or give fewer cases.")


def _variants(settings: WorkloadSettings) -> int:
    patterns = 1 if settings.recording else len(set(settings.patterns))
    return patterns * math.prod(len(set(values)) for values in settings.options.values())


def _require(asked: int, limit: int, what: str, cure: str) -> None:
    if asked > limit:
        amount = f"{asked:,}" if asked < 10**12 else "over a trillion"
        raise InputError(f"This asks for {amount} {what}, and the limit is {limit:,}.", cure)
