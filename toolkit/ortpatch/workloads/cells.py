"""A cell is what one process runs: a workload with one pattern of shapes and one set of provider options."""

import itertools
from dataclasses import dataclass, field
from typing import Protocol

from ortpatch.cache.store import Store
from ortpatch.config.settings import WorkloadSettings
from ortpatch.errors import InputError
from ortpatch.files import key_of
from ortpatch.results import Case
from ortpatch.workloads import feeds, model
from ortpatch.workloads.tensors import Array
from ortpatch.workloads.trials import Trial


class KnownAnswer(Protocol):
    name: str

    def limit(self, arch: int | None) -> str | None:
        """Why a GPU of this architecture cannot run the case. Nothing else is ever skipped."""

    def judge(self, outputs: list[Array]) -> Case: ...


@dataclass(frozen=True)
class Cell:
    workload: str
    pattern: str
    key: str
    trials: list[Trial]
    options: dict[str, str] = field(default_factory=dict)
    convolutions: int | None = None
    computed_shape: str | None = None  # A node whose shape depends on values that the device computes.
    answers: list[KnownAnswer] = field(default_factory=list)  # One for each trial, which is then not timed.
    env: dict[str, str] = field(default_factory=dict)


def of_model(store: Store, name: str, settings: WorkloadSettings) -> list[Cell]:
    assert settings.model
    described = model.read(settings.model)
    if not described.convolutions:
        raise InputError(
            f"{settings.model.name} has no Conv or ConvTranspose, so the regression cannot touch it."
        )
    distinct = feeds.distinct_feeds(
        described, settings.shape, settings.inputs, settings.runs + feeds.WARMUP_RUNS
    )
    contents = [store.digest(file) for file in (described.path, *described.weight_files, *settings.inputs)]
    found = {}  # By key, as a repeat would count its samples twice.
    for values, pattern in itertools.product(
        itertools.product(*settings.options.values()), settings.patterns
    ):
        order = feeds.schedule(distinct, pattern, settings.runs, settings.seed)
        trial = Trial(
            model=str(described.path),
            outputs=described.outputs,
            warmup=order.warmup,
            runs=order.runs,
            options=dict(zip(settings.options, values, strict=True)),
            optimization=settings.optimization or "all",
            seed=settings.seed,
            deterministic=settings.deterministic,
        )
        key = key_of(name, pattern, contents, repr(trial))
        found[key] = Cell(
            name, pattern, key, [trial], trial.options, described.convolutions, described.computed_shape
        )
    return list(found.values())
