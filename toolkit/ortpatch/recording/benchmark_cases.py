"""The benchmark cases that replay a recording, or what a model did on the CPU."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ortpatch.cache.store import Store
from ortpatch.config.settings import WorkloadSettings
from ortpatch.formats.results import RECORDED
from ortpatch.recording import schema
from ortpatch.recording.agent.ortpatch_agent import REPEATED_VARIABLES
from ortpatch.recording.replay import Replay, turns
from ortpatch.recording.schema import Convolution, Node, RecordedModel, Recording, Session, Trace
from ortpatch.support import progress
from ortpatch.support.errors import InputError
from ortpatch.support.files import key_of
from ortpatch.workloads import shapes
from ortpatch.workloads.benchmark_cases import BenchmarkCase, option_sets
from ortpatch.workloads.model import least_precise
from ortpatch.workloads.sessions import SessionSpec

_ADDED_RUN = -1  # A key for a trace that no recording uses.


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
    replay = Replay(nodes, opset, dict(enumerate(traces)), [range(len(traces))], spec.seed)
    (spec,) = replay.session_specs(store, spec, len(spec.warmup))
    case = replace(case, key=key_of(case.key, repr(spec)), session_specs=[spec], source="trace")
    return _with_node_counts(case, replay)


def of_recording(store: Store, name: str, settings: WorkloadSettings) -> list[BenchmarkCase]:
    """One for each model and its settings. A session's first run is its start-up."""
    assert settings.recording
    recording = schema.read(settings.recording)
    for warning in recording.warnings:
        progress.note(f"{name}: {warning}")
    cases: dict[str, BenchmarkCase] = {}
    for label, (model, sessions) in labelled(name, recording).items():
        for case in _of_sessions(store, label, model, sessions, settings):
            cases[case.key] = case
    if not cases:
        raise InputError(f"These runs of {settings.recording} hold no convolution.", "Replay more of them.")
    return list(cases.values())


def labelled(name: str, recording: Recording) -> dict[str, tuple[RecordedModel, list[Session]]]:
    """Each model, with those of its sessions that have the same settings, by their workload's name."""
    uses_of_name: Counter[str] = Counter()
    groups = {}
    for model in recording.models:
        by_options: dict[str, list[Session]] = defaultdict(list)
        for session in model.sessions:
            by_options[key_of(session.options, session.variables, session.deterministic)].append(session)
        for sessions in by_options.values():
            uses_of_name[model.name] += 1
            label = f"{name}: {model.name}"
            if uses_of_name[model.name] > 1:
                label += f" #{uses_of_name[model.name]}"
            groups[label] = model, sessions
    return groups


def _of_sessions(
    store: Store, label: str, model: RecordedModel, sessions: list[Session], settings: WorkloadSettings
) -> Iterator[BenchmarkCase]:
    limit = 1 + settings.runs if "runs" in settings.model_fields_set else None
    runs = [session.runs[:limit] for session in sessions]
    used = sorted({index for session_runs in runs for index in session_runs})
    traces = {index: model.calls(index) for index in used}
    if not any(traces.values()):
        return
    lengths = [len(session_runs) for session_runs in runs]
    if max(lengths) == 1:
        # Every run is start-up, which leaves none to time. Repeating the last turn builds no new plan.
        traces[_ADDED_RUN] = turns(traces[runs[0][0]])[-1]
        runs[0].append(_ADDED_RUN)
    replay = Replay(model.nodes, model.opset, traces, runs, settings.seed)

    first_node = replay.used[0]
    first_shapes = [call.shapes[0] for trace in traces.values() for call in trace if call.node == first_node]
    kind = "convolution" if first_node < len(model.convolutions) else "attention"
    template = SessionSpec(
        model="",
        outputs=(),
        warmup=(),
        runs=(),
        optimization=settings.optimization or "basic",
        deterministic=settings.deterministic or sessions[0].deterministic,
    )
    session_specs = replay.session_specs(store, template, warmup=1)
    variables = _variables(label, sessions[0])
    work = key_of(traces, runs, variables)
    for chosen in option_sets(settings):
        options = sessions[0].options | chosen
        case = BenchmarkCase(
            workload=label,
            pattern=RECORDED if replay.changes_shape else "fixed",
            key=key_of(label, work, session_specs[0].model, repr(replace(template, options=options))),
            session_specs=[replace(spec, options=options) for spec in session_specs],
            options=options,
            env=variables,
            model_sha256=model.sha256,
            shapes=f"its first {kind} reads {shapes.in_words(first_shapes)}",
            source="recording",
            sessions=lengths,
        )
        yield _with_node_counts(case, replay)


def _variables(label: str, session: Session) -> dict[str, str]:
    """Those to set for its replay. The caller's own win, as --option does, and each is named."""
    variables = {}
    for name in REPEATED_VARIABLES:
        recorded = session.variables.get(name)
        own = os.environ.get(name)
        if own and own != recorded:
            progress.note(f"{label} is replayed with your {name}={own}, and was not recorded with it.")
        elif recorded:
            progress.note(f"{label} is replayed with {name}={recorded}, as it was recorded.")
            variables[name] = recorded
    return variables


def _with_node_counts(case: BenchmarkCase, replay: Replay) -> BenchmarkCase:
    nodes = [replay.nodes[number] for number in replay.used]
    ops = [node.op for node in nodes if isinstance(node, Convolution)]
    attention = len(nodes) - len(ops)
    # A FusedConv searches without building a plan, and ORT may keep attention from cuDNN.
    always_plans = not attention and set(ops) != {"FusedConv"}
    dtype = least_precise({node.dtype for node in nodes})
    return replace(case, convolutions=len(ops), attention=attention, always_plans=always_plans, dtype=dtype)
