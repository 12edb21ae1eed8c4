"""A workload is a model, its inputs and provider options. Each combination of them is one cell."""

import itertools
from dataclasses import dataclass

from ortpatch.cache.store import Store
from ortpatch.config.settings import WorkloadSettings
from ortpatch.errors import InputError, suggest
from ortpatch.files import key_of
from ortpatch.results import CONFORMANCE, Pattern
from ortpatch.workloads import feeds, generated, model
from ortpatch.workloads.trials import Trial

NAMES = (*generated.BUILT_IN, CONFORMANCE)
SEARCH = "cudnn_conv_algo_search"


@dataclass(frozen=True)
class Cell:
    workload: str
    pattern: Pattern
    model: model.Model
    trial: Trial
    key: str


def cells(store: Store, name: str, settings: WorkloadSettings) -> list[Cell]:
    count = settings.runs + feeds.WARMUP_RUNS
    if settings.model:
        path, shape, optimization, defaults = settings.model, settings.shape, "all", {}
    else:
        which = settings.builtin or name
        if which not in generated.BUILT_IN:
            raise InputError(f"There is no built-in workload {which!r}.", suggest(which, NAMES))
        path = generated.model_file(store, which, settings.seed)
        shape = settings.shape or generated.BUILT_IN[which].shape(count)
        # ORT's default search takes a second for each new shape, and lean builds need basic optimisation.
        optimization, defaults = "basic", {SEARCH: ["HEURISTIC"]}
    described = model.read(path)
    if not described.convolutions:
        raise InputError(f"{path.name} has no Conv or ConvTranspose, so the regression cannot touch it.")
    distinct = feeds.distinct_feeds(described, shape, settings.inputs, count)
    contents = [store.digest(file) for file in (path, *described.weight_files, *settings.inputs)]
    axes = {**defaults, **settings.options}
    found = []
    for values, pattern in itertools.product(itertools.product(*axes.values()), settings.patterns):
        order = feeds.schedule(distinct, pattern, settings.runs, settings.seed)
        trial = Trial(
            model=str(described.path),
            outputs=described.outputs,
            warmup=order.warmup,
            runs=order.runs,
            options=dict(zip(axes, values, strict=True)),
            optimization=settings.optimization or optimization,
            seed=settings.seed,
            deterministic=settings.deterministic,
        )
        found.append(Cell(name, pattern, described, trial, key_of(name, pattern, contents, repr(trial))))
    return list({cell.key: cell for cell in found}.values())  # A repeat would count its samples twice.
