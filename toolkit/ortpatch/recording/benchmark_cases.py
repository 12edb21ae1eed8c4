"""The benchmark cases that replay a recording, or what a model did on the CPU."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ortpatch.cache.store import Store
from ortpatch.config.settings import WorkloadSettings
from ortpatch.formats.results import RECORDED
from ortpatch.recording import replay, schema
from ortpatch.recording.schema import Convolution, Node, RecordedModel, Session, Trace
from ortpatch.support import progress
from ortpatch.support.errors import InputError
from ortpatch.support.files import key_of
from ortpatch.workloads import shapes
from ortpatch.workloads.benchmark_cases import BenchmarkCase, option_sets
from ortpatch.workloads.sessions import SessionSpec


def as_traced(
    store: Store, case: BenchmarkCase, nodes: Sequence[Node], opset: int, traces: Sequence[Trace]
) -> BenchmarkCase:
    """`traces` are what the benchmark case's model did on the CPU, warm-up included."""
    (spec,) = case.session_specs
    if not any(traces):
        raise InputError(
            f"{case.workload} ran no convolution or attention on these inputs.",
            "Give other values in --shape.",
        )
    again = replay.Replay(nodes, opset, dict(enumerate(traces)), [range(len(traces))], spec.seed)
    (spec,) = again.session_specs(store, spec, len(spec.warmup))
    return _counting(
        again, replace(case, key=key_of(case.key, repr(spec)), session_specs=[spec], source="trace")
    )


def of_recording(store: Store, name: str, settings: WorkloadSettings) -> list[BenchmarkCase]:
    """One for each model and set of options. A session's first run is its start-up."""
    assert settings.recording
    recording, names = schema.read(settings.recording), Counter[str]()
    found: dict[str, BenchmarkCase] = {}
    for warning in recording.warnings:
        progress.note(f"{name}: {warning}")
    for recorded in recording.models:
        alike: dict[str, list[Session]] = defaultdict(list)
        for session in recorded.sessions:
            alike[key_of(session.options, session.deterministic)].append(session)
        for sessions in alike.values():
            names[recorded.name] += 1
            label = f"{name}: {recorded.name}" + f" #{names[recorded.name]}" * (names[recorded.name] > 1)
            found |= {case.key: case for case in _replayed(store, label, recorded, sessions, settings)}
    if not found:
        raise InputError(f"These runs of {settings.recording} hold no convolution.", "Replay more of them.")
    return list(found.values())


def _replayed(
    store: Store, label: str, recorded: RecordedModel, sessions: list[Session], settings: WorkloadSettings
) -> Iterator[BenchmarkCase]:
    last = 1 + settings.runs if "runs" in settings.model_fields_set else None
    runs = [session.runs[:last] for session in sessions]
    traces = {place: recorded.calls(place) for place in sorted({place for one in runs for place in one})}
    if not any(traces.values()):
        return
    lengths = list(map(len, runs))
    if max(lengths) == 1:  # So that there is a run to time.
        traces[-1] = replay.turns(traces[runs[0][0]])[-1]
        runs[0].append(-1)
    again = replay.Replay(recorded.nodes, recorded.opset, traces, runs, settings.seed)
    first = [call.shapes[0] for trace in traces.values() for call in trace if call.node == again.used[0]]
    kind = "convolution" if again.used[0] < len(recorded.convolutions) else "attention"
    usual = SessionSpec(
        *("", (), (), ()),
        optimization=settings.optimization or "basic",
        deterministic=settings.deterministic or sessions[0].deterministic,
    )
    session_specs, work = again.session_specs(store, usual, 1), key_of(traces, runs)
    for chosen in option_sets(settings):
        options = sessions[0].options | chosen
        key = key_of(label, work, session_specs[0].model, repr(replace(usual, options=options)))
        case = BenchmarkCase(
            *(label, RECORDED if again.changes_shape else "fixed", key),
            *([replace(spec, options=options) for spec in session_specs], options),
            model_sha256=recorded.sha256,
            shapes=f"its first {kind} reads {shapes.in_words(first)}",
            source="recording",
            sessions=lengths,
        )
        yield _counting(again, case)


def _counting(again: replay.Replay, case: BenchmarkCase) -> BenchmarkCase:
    ops = [node.op for node in map(again.nodes.__getitem__, again.used) if isinstance(node, Convolution)]
    attention = len(again.used) - len(ops)
    always_plans = not attention and set(ops) != {"FusedConv"}
    return replace(case, convolutions=len(ops), attention=attention, always_plans=always_plans)
