"""A cell is what one process runs: a workload with one pattern of shapes and one set of provider options."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from ortpatch import progress
from ortpatch.cache.store import Store
from ortpatch.config.settings import WorkloadSettings
from ortpatch.errors import InputError
from ortpatch.files import key_of
from ortpatch.results import RECORDED, Case, Source
from ortpatch.workloads import feeds, model, recordings, replay, shapes
from ortpatch.workloads.recordings import Convolution, RecordedModel, Session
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
    attention: int = 0  # How many such nodes the model has. A replay runs none of them.
    always_plans: bool = True  # Attention and FusedConv may meet a new shape with no plan.
    depends_on_values: bool = False
    answers: list[KnownAnswer] = field(default_factory=list)  # One for each trial, which is then not timed.
    env: dict[str, str] = field(default_factory=dict)
    model_sha256: str | None = None
    shapes: str = ""  # In words.
    source: Source = "model"
    sessions: list[int] = field(default_factory=list)  # How many runs each recorded one had.


def of_model(store: Store, name: str, settings: WorkloadSettings) -> list[Cell]:
    assert settings.model
    described = model.read(settings.model)
    if not (described.convolutions or described.attention):
        raise InputError(
            f"{settings.model.name} has no Conv or ConvTranspose, and no attention in fp16 or bf16.",
            "Only those build cuDNN plans, so there is nothing to count in it.",
        )
    count, must_vary = settings.runs + feeds.WARMUP_RUNS, settings.patterns != ["fixed"]
    distinct = feeds.distinct_feeds(described, settings.shape, settings.inputs, count, must_vary)
    contents = [store.digest(file) for file in (described.path, *described.weight_files, *settings.inputs)]
    orders = {p: feeds.schedule(distinct, p, settings.runs, settings.seed) for p in settings.patterns}
    found = []
    for options, pattern in itertools.product(_option_sets(settings), orders):
        order = orders[pattern]
        trial = Trial(
            model=str(described.path),
            outputs=described.outputs,
            warmup=order.warmup,
            runs=order.runs,
            options=options,
            optimization=settings.optimization or "all",
            seed=settings.seed,
            deterministic=settings.deterministic,
        )
        key = key_of(name, pattern, contents, repr(trial))
        by_input = zip(*order.warmup, *order.runs, strict=True)
        cell = Cell(
            *(name, pattern, key, [trial], options),
            convolutions=described.convolutions,
            attention=described.attention,
            always_plans=described.convolutions > described.fused_convolutions and not described.attention,
            depends_on_values=described.depends_on_values,
            model_sha256=contents[0],
            shapes=" ".join(f"{same[0].name}={shapes.in_words(t.shape for t in same)}" for same in by_input),
        )
        found.append(cell)
    return found


def as_traced(
    store: Store, cell: Cell, convolutions: Sequence[Convolution], runs: Sequence[replay.Run]
) -> Cell:
    """`runs` are what the cell's model did on the CPU, warm-up included."""
    (trial,) = cell.trials
    if not any(runs):
        raise InputError(
            f"{cell.workload} ran no convolution on these inputs.", "Give other values in --shape."
        )
    again, first = replay.Replay(convolutions, runs, trial.seed), len(trial.warmup)
    trial = replace(trial, warmup=again.feeds(runs[:first]), runs=again.feeds(runs[first:]))
    trial = replace(trial, model=again.stored(store), outputs=(replay.OUTPUT,))
    key = key_of(cell.key, repr(trial))
    return replace(
        cell, key=key, trials=[trial], convolutions=len(again.used), always_plans=True, source="trace"
    )


def of_recording(store: Store, name: str, settings: WorkloadSettings) -> list[Cell]:
    """One for each model and set of options. A session's first run is its start-up."""
    assert settings.recording
    recording, names = recordings.read(settings.recording), Counter[str]()
    found: dict[str, Cell] = {}
    for warning in recording.warnings:
        progress.note(f"{name}: {warning}")
    for recorded in recording.models:
        alike: dict[str, list[Session]] = defaultdict(list)
        for session in recorded.sessions:
            alike[key_of(session.options, session.deterministic)].append(session)
        for sessions in alike.values():
            names[recorded.name] += 1
            label = f"{name}: {recorded.name}" + f" #{names[recorded.name]}" * (names[recorded.name] > 1)
            found |= {cell.key: cell for cell in _replayed(store, label, recorded, sessions, settings)}
    if not found:
        raise InputError(f"These runs of {settings.recording} hold no convolution.", "Replay more of them.")
    return list(found.values())


def _replayed(
    store: Store, label: str, recorded: RecordedModel, sessions: list[Session], settings: WorkloadSettings
) -> Iterator[Cell]:
    last = 1 + settings.runs if "runs" in settings.model_fields_set else None
    traces = {run: recorded.calls(run) for run in sorted({r for s in sessions for r in s.runs[:last]})}
    by_session = [[traces[run] for run in session.runs[:last]] for session in sessions]
    if not any(traces.values()):
        return
    lengths = list(map(len, by_session))
    if max(lengths) == 1:  # So that there is a run to time.
        by_session[0].append(replay.last_step(by_session[0][0]))
    again = replay.Replay(recorded.convolutions, traces.values(), settings.seed)
    pattern = RECORDED if any(map(replay.changes_shape, by_session)) else "fixed"
    first = [call.input for run in traces.values() for call in run if call.convolution == again.used[0]]
    model, work = again.stored(store), key_of(traces, [session.runs[:last] for session in sessions])
    for chosen in _option_sets(settings):
        options = sessions[0].options | chosen
        trials = [
            Trial(
                *(model, (replay.OUTPUT,), again.feeds(runs[:1]), again.feeds(runs[1:]), options),
                optimization=settings.optimization or "basic",
                deterministic=settings.deterministic or sessions[0].deterministic,
            )
            for runs in by_session
        ]
        yield Cell(
            *(label, pattern, key_of(label, work, repr(replace(trials[0], runs=()))), trials, options),
            convolutions=len(again.used),
            model_sha256=recorded.sha256,
            shapes=f"its first convolution reads {shapes.in_words(first)}",
            source="recording",
            sessions=lengths,
        )


def _option_sets(settings: WorkloadSettings) -> Iterator[dict[str, str]]:
    for values in itertools.product(*map(dict.fromkeys, settings.options.values())):
        yield dict(zip(settings.options, values, strict=True))
