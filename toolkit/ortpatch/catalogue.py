"""The built-in workloads, and the benchmark cases of any workload.

To add a built-in model, list it in `MODELS` of `workloads/generated.py`. `BUILT_IN` takes it from there."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ortpatch.cache.store import Store
from ortpatch.config.settings import WorkloadSettings
from ortpatch.recording.benchmark_cases import of_recording
from ortpatch.support.errors import InputError, suggest
from ortpatch.workloads import conformance, feeds, generated, model
from ortpatch.workloads.benchmark_cases import BenchmarkCase, of_model


class Kind(NamedTuple):
    """How a workload's benchmark cases are made, and what they need."""

    cases: Callable[[Store, str, WorkloadSettings], list[BenchmarkCase]]
    needs_outputs: bool = False  # The null device has none, so there it runs only when it is named.
    is_fixed: bool = False  # It has its own shapes and settings, and runs once.
    needs_contrib: bool = False  # It uses ORT's contrib operators, so a lean build skips it.


BUILT_IN = {
    name: Kind(generated.cases, needs_contrib=m.needs_contrib) for name, m in generated.MODELS.items()
}
BUILT_IN["conformance"] = Kind(conformance.cases, needs_outputs=True, is_fixed=True)


def kind(name: str, settings: WorkloadSettings) -> Kind:
    if settings.recording:
        return Kind(of_recording)
    if settings.model:
        return Kind(of_model)
    builtin = settings.builtin or name
    if builtin not in BUILT_IN:
        raise InputError(f"There is no built-in workload {builtin!r}.", suggest(builtin, BUILT_IN))
    return BUILT_IN[builtin]


def cases(store: Store, name: str, settings: WorkloadSettings) -> list[BenchmarkCase]:
    its_kind = kind(name, settings)
    made = its_kind.cases(store, name, settings)
    return [replace(case, needs_contrib=its_kind.needs_contrib) for case in made]


def idle_shape_items(store: Store, name: str, settings: WorkloadSettings) -> list[str]:
    """The names in a workload's `shape` that have no effect, because its saved inputs decide them."""
    builtin = settings.builtin or name
    has_model = settings.model or builtin in generated.MODELS
    if not (has_model and settings.shape and settings.inputs):
        return []
    described = model.read(settings.model or generated.model_file(store, builtin, settings.seed))
    count = settings.runs + feeds.WARMUP_RUNS
    distinct = feeds.distinct_feeds(described, settings.shape, settings.inputs, count)
    return feeds.idle_items(described, settings.shape, distinct)
