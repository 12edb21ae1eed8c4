"""One sample of one cell. A count stands only if it was earned."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ortpatch.errors import NotObservableError, OrtpatchError
from ortpatch.host import machine
from ortpatch.measure import failures, launch
from ortpatch.measure.devices import Device
from ortpatch.measure.job import Job, Readings, Reply
from ortpatch.records import Binary
from ortpatch.results import RECORDED, Case, Counts, Output, Sample, Timing
from ortpatch.workloads.cells import Cell, KnownAnswer
from ortpatch.workloads.trials import SEARCH, Trial

_CUDNN_MODES = {"HEURISTIC": "A", "EXHAUSTIVE": "B", "DEFAULT": "FALLBACK"}


def sample(
    device: Device, binary: Binary, cell: Cell, on_cpu: bool = False, breakdown: bool = False
) -> Sample:
    job = launch.prepare_ort(replace(device, env=device.env | cell.env), binary)
    if cell.answers:
        return _judged(job, cell)
    reply = launch.run_trials(job, cell.trials, on_cpu, breakdown)
    readings = _joined(reply.readings)
    if readings.error:
        raise failures.explained(cell.workload, readings.error, on_null=not job.computes)
    new_shape = _in_warm_up(readings) if cell.pattern in ("alternating", RECORDED) else None
    if not on_cpu:
        _require_earned(reply, readings, in_every_run=cell.source == "model" and not cell.depends_on_values)
        if cell.pattern != "fixed" and not (new_shape or any(readings.plans + readings.queries)):
            raise NotObservableError(
                "No convolution built a plan for a new shape, so a zero would say nothing of this build.",
                "Vary a dimension that reaches a Conv, or try --optimization basic. "
                "ORT before 1.20 builds no plans, and needs no repair.",
            )
        wanted = _CUDNN_MODES.get(cell.options.get(SEARCH, ""))
        allowed = {wanted, "A"} if wanted == "B" and binary.speed == "fastest" else {wanted}
        if wanted and readings.search_modes and allowed.isdisjoint(readings.search_modes):
            raise OrtpatchError(
                f"{SEARCH}={cell.options[SEARCH]} did not reach cuDNN, which was asked for mode "
                f"{', '.join(readings.search_modes)} in place of {wanted}."
            )
    timing = {name: getattr(readings, name) for name in Timing.model_fields}
    startup = Counts(queries=readings.startup_queries, plans=readings.startup_plans)
    return _sample(
        job,
        reply,
        search_modes=readings.search_modes,
        startup=startup,
        new_shape=new_shape,
        timing=timing if job.computes else None,
    )


def _in_warm_up(readings: Readings) -> Counts | None:
    """A build that keeps plans for recurring shapes meets a new one only as it warms up.
    The first run does not count, as it holds what ORT does only once."""
    plans, queries = readings.warmup_plans[1:], readings.warmup_queries[1:]
    return Counts(queries=max(queries), plans=max(plans)) if any(plans) else None


def _joined(sessions: list[Readings]) -> Readings:
    """A recorded model may have had several sessions. Lists run on, and totals add up."""
    whole = replace(sessions[0])
    for more in sessions[1:]:
        for name, value in vars(whole).items():
            other = getattr(more, name)
            if name == "cudnn_ms":
                value = {phase: value.get(phase, 0) + other.get(phase, 0) for phase in value | other}
            elif name in ("error", "host_mb", "gpu_mb", "search_modes", "warmup_plans", "warmup_queries"):
                value = other or value
            else:
                value = value + other
            setattr(whole, name, value)
    return whole


def _judged(job: Job, cell: Cell) -> Sample:
    gpu = machine.gpu() if job.computes else None
    cases, runnable = [], []
    for answer, trial in zip(cell.answers, cell.trials, strict=True):
        if why := answer.limit(gpu.arch if gpu else None):
            cases.append(Case(name=answer.name, status="skipped", detail=why))
        else:
            runnable.append((answer, trial))
    reply = launch.run_trials(job, [trial for _, trial in runnable])
    if ran := next((readings for readings in reply.readings if not readings.error), None):
        _require_earned(reply, ran)
    cases += [_case(*pair, readings) for pair, readings in zip(runnable, reply.readings, strict=True)]
    modes = sorted({mode for readings in reply.readings for mode in readings.search_modes})
    return _sample(job, reply, cases=cases, search_modes=modes)


def _sample(job: Job, reply: Reply, **rest: Any) -> Sample:
    return Sample(
        queries=[count for readings in reply.readings for count in readings.queries],
        plans=[count for readings in reply.readings for count in readings.plans],
        libraries=reply.libraries if job.computes else [],
        outputs=[Output(**o._asdict()) for readings in reply.readings for o in readings.outputs if o.shapes],
        **rest,
    )


def _case(answer: KnownAnswer, trial: Trial, readings: Readings) -> Case:
    if readings.error:
        return Case(name=answer.name, status="fail", detail=failures.gist(readings.error))
    if (ran := min(readings.executions)) < len(trial.outputs):
        return Case(name=answer.name, status="fail", detail=f"cuDNN ran {ran} of {len(trial.outputs)} nodes")
    return answer.judge(readings.kept) if readings.kept else Case(name=answer.name, status="ran")


def _require_earned(reply: Reply, readings: Readings, in_every_run: bool = True) -> None:
    if not reply.live:
        raise NotObservableError(
            "The counter saw no query at all, not even the one at start-up, so queries are not observable.",
            "The build may carry a CUDA runtime of its own; use one that links libcudart.",
        )
    if not (all(readings.executions) if in_every_run else any(readings.executions) or readings.startup_plans):
        raise OrtpatchError(
            "No convolution went to cuDNN, so a count would mean nothing.",
            "Check that the CUDA provider supports the model's convolutions and types.",
        )


def library_mix(libraries: list[str]) -> str:
    """A warning if the process mixed two CUDA runtimes, or parts of two cuDNNs."""
    paths = [Path(library) for library in libraries if library.startswith("/")]
    runtimes = {
        path.name.split(".so.")[-1].split(".")[0] for path in paths if path.name.startswith("libcudart")
    }
    cudnn_folders = {str(path.parent) for path in paths if path.name.startswith("libcudnn")}
    if len(runtimes) > 1:
        return f"Mixed libraries: CUDA {' and '.join(sorted(runtimes))} were both loaded."
    if len(cudnn_folders) > 1:
        return f"Mixed libraries: cuDNN came from {' and '.join(sorted(cudnn_folders))}."
    return ""
