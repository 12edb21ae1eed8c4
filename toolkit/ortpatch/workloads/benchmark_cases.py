"""A benchmark case is what one process runs: a workload, one pattern of shapes and one set of options."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

from ortpatch.cache.store import Store
from ortpatch.config.settings import WorkloadSettings
from ortpatch.formats.results import ConformanceCase, Pattern, Source
from ortpatch.support.errors import InputError
from ortpatch.support.files import key_of
from ortpatch.workloads import feeds, model, shapes
from ortpatch.workloads.sessions import SessionSpec
from ortpatch.workloads.tensors import Array


class KnownAnswer(Protocol):
    """Judges the outputs of one session, where the right ones are known."""

    name: str

    def limit(self, arch: int | None) -> str | None:
        """Why a GPU of this architecture cannot run the case. Nothing else is ever skipped."""

    def judge(self, outputs: list[Array]) -> ConformanceCase: ...


@dataclass(frozen=True)
class BenchmarkCase:
    workload: str
    pattern: str
    key: str  # A hash of all that decides what it runs.
    session_specs: list[SessionSpec]
    options: dict[str, str] = field(default_factory=dict)
    convolutions: int | None = None
    dtype: str = "float32"  # The least precise type of float that it computes in.
    attention: int = 0  # How many attention nodes the model has.
    # Whether each new shape must build a plan. Attention and FusedConv can meet one and build none.
    always_plans: bool = True
    depends_on_values: bool = False  # Values may decide its shapes, and the null device computes none.
    needs_contrib: bool = False  # A lean build skips it.
    answers: list[KnownAnswer] = field(default_factory=list)  # One for each session, which is then not timed.
    env: dict[str, str] = field(default_factory=dict)
    model_sha256: str | None = None
    shapes: str = ""  # In words.
    source: Source = "model"
    described: model.Model | None = None  # Its model, which stays here when a replay takes its place.
    sessions: list[int] = field(default_factory=list)  # How many runs each recorded session had.


def of_model(store: Store, name: str, settings: WorkloadSettings) -> list[BenchmarkCase]:
    assert settings.model
    described = model.read(settings.model)
    if not (described.convolutions or described.attention):
        cause = f"{settings.model.name} has no Conv or ConvTranspose, and no attention in fp16 or bf16."
        if described.all_convolutions:
            cause += f" ORT does not give cuDNN its {model.counted(described.all_convolutions)}."
        if {"ConvInteger", "QLinearConv"}.intersection(described.all_convolutions):
            cause += " It runs quantised convolutions on the CPU."
        raise InputError(cause, "Only cuDNN's plans are counted, so there is nothing to count in it.")
    schedules = _schedules(described, settings)
    contents = [store.digest(file) for file in (described.path, *described.weight_files, *settings.inputs)]
    cases = []
    for options, pattern in itertools.product(option_sets(settings), schedules):
        schedule = schedules[pattern]
        spec = SessionSpec(
            model=str(described.path),
            outputs=described.outputs,
            warmup=schedule.warmup,
            runs=schedule.runs,
            options=options,
            optimization=settings.optimization or "all",
            seed=settings.seed,
            deterministic=settings.deterministic,
        )
        case = BenchmarkCase(
            workload=name,
            pattern=pattern,
            key=key_of(name, pattern, contents, repr(spec)),
            session_specs=[spec],
            options=options,
            convolutions=described.convolutions,
            dtype=described.dtype,
            attention=described.attention,
            always_plans=described.convolutions > described.fused_convolutions and not described.attention,
            depends_on_values=described.depends_on_values,
            model_sha256=contents[0],
            shapes=_shapes_in_words(spec),
            described=described,
        )
        cases.append(case)
    return cases


def measured_runs(settings: WorkloadSettings, pattern: Pattern) -> int:
    if pattern != "recurring":
        return settings.runs
    return max(settings.runs, 2) if "runs" in settings.model_fields_set else feeds.RECURRING_SHAPES


def _schedules(described: model.Model, settings: WorkloadSettings) -> dict[Pattern, feeds.Schedule]:
    must_vary = settings.patterns != ["fixed"]
    distinct = {}  # By how many were wanted. Saved inputs are read each time, so patterns share them.
    schedules = {}
    for pattern in settings.patterns:
        runs = measured_runs(settings, pattern)
        count = runs if pattern == "recurring" else runs + feeds.WARMUP_RUNS
        if count not in distinct:
            distinct[count] = feeds.distinct_feeds(
                described, settings.shape, settings.inputs, count, must_vary
            )
        schedules[pattern] = feeds.schedule(distinct[count], pattern, runs, settings.seed)
    return schedules


def _shapes_in_words(spec: SessionSpec) -> str:
    words = []
    for of_one_input in zip(*spec.warmup, *spec.runs, strict=True):
        its_shapes = shapes.in_words(tensor.shape for tensor in of_one_input)
        words.append(f"{of_one_input[0].name}={its_shapes}")
    return " ".join(words)


def option_sets(settings: WorkloadSettings) -> Iterator[dict[str, str]]:
    """Every combination of the provider options' values. A value that was given twice counts once."""
    axes = [dict.fromkeys(values) for values in settings.options.values()]
    for values in itertools.product(*axes):
        yield dict(zip(settings.options, values, strict=True))
