"""Every built-in workload, and the benchmark cases of any workload."""

from collections.abc import Callable
from typing import NamedTuple

from ortpatch.cache.store import Store
from ortpatch.config.settings import WorkloadSettings
from ortpatch.recording.benchmark_cases import of_recording
from ortpatch.support.errors import InputError, suggest
from ortpatch.workloads import conformance, generated
from ortpatch.workloads.benchmark_cases import BenchmarkCase, of_model


class BuiltIn(NamedTuple):
    cases: Callable[[Store, str, WorkloadSettings], list[BenchmarkCase]]
    needs_outputs: bool = False  # On the null device it then runs only when it is named.
    is_fixed: bool = False  # It has its own shapes and settings, and runs once.
    needs_contrib: bool = False  # A lean build cannot run it, and passes over it.


BUILT_IN = {name: BuiltIn(generated.cases) for name in generated.MODELS}
BUILT_IN["attention"] = BuiltIn(generated.cases, needs_contrib=True)
BUILT_IN["conformance"] = BuiltIn(conformance.cases, needs_outputs=True, is_fixed=True)


def kind(name: str, settings: WorkloadSettings) -> BuiltIn:
    if settings.recording:
        return BuiltIn(of_recording)
    wanted = settings.builtin or name
    if not settings.model and wanted not in BUILT_IN:
        raise InputError(f"There is no built-in workload {wanted!r}.", suggest(wanted, BUILT_IN))
    return BuiltIn(of_model) if settings.model else BUILT_IN[wanted]


def cases(store: Store, name: str, settings: WorkloadSettings) -> list[BenchmarkCase]:
    return kind(name, settings).cases(store, name, settings)
