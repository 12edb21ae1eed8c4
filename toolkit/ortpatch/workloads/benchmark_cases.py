"""A benchmark case is what one process runs: a workload, one pattern of shapes and one set of options."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

from ortpatch.cache.store import Store
from ortpatch.config.settings import WorkloadSettings, WorkloadWithShapeFlag
from ortpatch.formats.results import ConformanceCase, Source
from ortpatch.support import progress
from ortpatch.support.errors import InputError, refuse_flags
from ortpatch.support.files import key_of
from ortpatch.workloads import feeds, model, shapes
from ortpatch.workloads.sessions import SessionSpec
from ortpatch.workloads.tensors import Array


class KnownAnswer(Protocol):
    name: str

    def limit(self, arch: int | None) -> str | None:
        """Why a GPU of this architecture cannot run the case. Nothing else is ever skipped."""

    def judge(self, outputs: list[Array]) -> ConformanceCase: ...


@dataclass(frozen=True)
class BenchmarkCase:
    workload: str
    pattern: str
    key: str
    session_specs: list[SessionSpec]
    options: dict[str, str] = field(default_factory=dict)
    convolutions: int | None = None
    attention: int = 0  # How many such nodes the model has.
    always_plans: bool = True  # Attention and FusedConv may meet a new shape with no plan.
    depends_on_values: bool = False
    answers: list[KnownAnswer] = field(default_factory=list)  # One for each session, which is then not timed.
    env: dict[str, str] = field(default_factory=dict)
    model_sha256: str | None = None
    shapes: str = ""  # In words.
    source: Source = "model"
    sessions: list[int] = field(default_factory=list)  # How many runs each recorded one had.


def of_model(store: Store, name: str, settings: WorkloadSettings) -> list[BenchmarkCase]:
    assert settings.model
    described = model.read(settings.model)
    if not (described.convolutions or described.attention):
        raise InputError(
            f"{settings.model.name} has no Conv or ConvTranspose, and no attention in fp16 or bf16.",
            "Only those build cuDNN plans, so there is nothing to count in it.",
        )
    count, must_vary = settings.runs + feeds.WARMUP_RUNS, settings.patterns != ["fixed"]
    distinct = feeds.distinct_feeds(described, settings.shape, settings.inputs, count, must_vary)
    if idle := ", ".join(feeds.idle_items(described, settings.shape, distinct)):
        is_a_flag = isinstance(settings, WorkloadWithShapeFlag)
        refuse_flags("the saved inputs decide that", {f"--shape for {idle}": is_a_flag})
        progress.idle_key(f"`shape` for {idle}", "the saved inputs decide that")
    contents = [store.digest(file) for file in (described.path, *described.weight_files, *settings.inputs)]
    orders = {p: feeds.schedule(distinct, p, settings.runs, settings.seed) for p in settings.patterns}
    found = []
    for options, pattern in itertools.product(option_sets(settings), orders):
        order = orders[pattern]
        spec = SessionSpec(
            model=str(described.path),
            outputs=described.outputs,
            warmup=order.warmup,
            runs=order.runs,
            options=options,
            optimization=settings.optimization or "all",
            seed=settings.seed,
            deterministic=settings.deterministic,
        )
        key = key_of(name, pattern, contents, repr(spec))
        by_input = zip(*order.warmup, *order.runs, strict=True)
        case = BenchmarkCase(
            *(name, pattern, key, [spec], options),
            convolutions=described.convolutions,
            attention=described.attention,
            always_plans=described.convolutions > described.fused_convolutions and not described.attention,
            depends_on_values=described.depends_on_values,
            model_sha256=contents[0],
            shapes=" ".join(f"{same[0].name}={shapes.in_words(t.shape for t in same)}" for same in by_input),
        )
        found.append(case)
    return found


def option_sets(settings: WorkloadSettings) -> Iterator[dict[str, str]]:
    for values in itertools.product(*map(dict.fromkeys, settings.options.values())):
        yield dict(zip(settings.options, values, strict=True))
