"""One sample of one benchmark case.

A build that falls back to the CPU, or hides from the counter, also makes no query. So a count is given only
with evidence that the work reached cuDNN, and that the counter saw it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ortpatch.formats.results import RECORDED, ConformanceCase, Output, Sample, Timing, Totals
from ortpatch.host import machine
from ortpatch.measure import failures, launch, placement
from ortpatch.measure.devices import Device
from ortpatch.measure.job import Job, Readings, Reply, Tally, added
from ortpatch.ort.binary import Binary
from ortpatch.support.errors import NotObservableError, OrtpatchError
from ortpatch.workloads.benchmark_cases import BenchmarkCase, KnownAnswer
from ortpatch.workloads.sessions import SEARCH, SessionSpec

# cuDNN's heuristic mode for each value of ORT's cudnn_conv_algo_search.
_CUDNN_MODES = {"HEURISTIC": "A", "EXHAUSTIVE": "B", "DEFAULT": "FALLBACK"}


def sample(
    device: Device,
    binary: Binary,
    case: BenchmarkCase,
    on_cpu: bool = False,
    breakdown: bool = False,
    is_first: bool = True,
) -> Sample:
    job = launch.prepare_ort(replace(device, env=device.env | case.env), binary)
    if case.answers:
        return _conformance_sample(job, case)
    reply = launch.run_sessions(job, case.session_specs, on_cpu, breakdown)
    readings = _joined(reply.readings)
    if readings.error:
        computes_shapes = case.source == "model" and case.depends_on_values
        raise failures.explained(case.workload, readings.error, not job.computes, computes_shapes)
    shapes_recur = case.pattern in ("alternating", "recurring", RECORDED)
    new_shape = _new_shape_in_warm_up(readings) if shapes_recur else None
    left_on_cpu = []
    if not on_cpu:
        left_on_cpu = _left_on_cpu(job, case, readings, is_first)
        in_every_run = case.source == "model" and not case.depends_on_values
        _require_evidence(reply, readings, in_every_run, may_skip_cudnn=not case.convolutions)
        if case.pattern != "fixed" and case.always_plans and not new_shape:
            _require_a_new_shape(added(readings.runs))
        _require_heuristic_mode(case, binary, readings.search_modes)
    timing = {name: getattr(readings, name) for name in Timing.model_fields}
    return _sample(
        job,
        reply,
        search_modes=readings.search_modes,
        startup=_totals(added(readings.startup)),
        new_shape=new_shape,
        left_on_cpu=left_on_cpu,
        timing=timing if job.computes else None,
    )


def _left_on_cpu(job: Job, case: BenchmarkCase, readings: Readings, is_first: bool) -> list[str]:
    """Asking ORT takes another process. So it is asked only if the counts leave room for such a convolution,
    and after the first sample only if nothing at all went to cuDNN."""
    executions = max(run.executions for run in (*readings.warmup, *readings.runs))
    if (executions and not is_first) or not _may_have_left_one(case, executions):
        return []
    spec = case.session_specs[0]
    if case.described:  # A replay has only what cuDNN ran.
        spec = replace(spec, model=str(case.described.path), outputs=case.described.outputs)
    operators = placement.left_on_cpu(job, spec)
    if operators and not (executions or case.attention):
        raise OrtpatchError(
            f"No convolution went to cuDNN. {placement.in_words(operators)}",
            "Check that the CUDA provider supports the model's convolutions, types and opset.",
        )
    return operators


def _may_have_left_one(case: BenchmarkCase, executions: int) -> bool:
    if case.described:
        convolutions = len(case.described.all_convolutions)
        may_loop = case.described.has_subgraphs
    else:
        convolutions = case.convolutions or 0
        may_loop = max(case.session_specs[0].turns, default=1) > 1
    # Attention and loops add executions, which could make up for a missing convolution.
    return convolutions > 0 and (executions < convolutions or case.attention > 0 or may_loop)


def _require_heuristic_mode(case: BenchmarkCase, binary: Binary, modes: list[str]) -> None:
    wanted = _CUDNN_MODES.get(case.options.get(SEARCH, ""))
    if not wanted or not modes or wanted in modes:
        return
    if binary.speed == "fastest" and wanted == "B" and "A" in modes:  # That level is meant to do so.
        return
    raise OrtpatchError(
        f"{SEARCH}={case.options[SEARCH]} did not reach cuDNN, which was asked for mode "
        f"{', '.join(modes)} in place of {wanted}."
    )


def _totals(tally: Tally) -> Totals:
    return Totals.of(tally.queries, tally.plans, tally.attention_queries, tally.attention_plans)


def _new_shape_in_warm_up(readings: Readings) -> Totals | None:
    """The most that a new shape cost. A build that keeps plans for recurring shapes meets a new one only as
    it warms up. The first run does not count, as it holds what ORT does only once."""
    later = readings.warmup[1:]
    if not any(run.plans for run in later):
        return None
    greatest = [max(counts) for counts in zip(*later, strict=True)]
    return _totals(Tally(*greatest))


def _joined(sessions: list[Readings]) -> Readings:
    """A recorded model may have had several sessions. Lists run on, and totals add up."""
    whole = replace(sessions[0])
    for more in sessions[1:]:
        for name, value in vars(whole).items():
            other = getattr(more, name)
            if name == "cudnn_ms":
                value = {phase: value.get(phase, 0) + other.get(phase, 0) for phase in value | other}
            elif name in ("error", "host_mb", "gpu_mb", "search_modes", "warmup"):
                value = other or value
            else:
                value = value + other
            setattr(whole, name, value)
    return whole


def _conformance_sample(job: Job, case: BenchmarkCase) -> Sample:
    gpu = machine.gpu() if job.computes else None
    cases, runnable = [], []
    for answer, spec in zip(case.answers, case.session_specs, strict=True):
        why_not = answer.limit(gpu.arch if gpu else None)
        if why_not:
            cases.append(ConformanceCase(name=answer.name, status="skipped", detail=why_not))
        else:
            runnable.append((answer, spec))
    reply = launch.run_sessions(job, [spec for _, spec in runnable])
    succeeded = [readings for readings in reply.readings if not readings.error]
    if succeeded:
        _require_evidence(reply, succeeded[0])
    for (answer, spec), readings in zip(runnable, reply.readings, strict=True):
        cases.append(_judge(answer, spec, readings))
    modes = sorted({mode for readings in reply.readings for mode in readings.search_modes})
    return _sample(job, reply, cases=cases, search_modes=modes)


def _sample(job: Job, reply: Reply, **rest: Any) -> Sample:
    runs = [run for readings in reply.readings for run in readings.runs]
    in_all = added(runs)
    fingerprints = [output for readings in reply.readings for output in readings.outputs]
    return Sample(
        queries=[run.queries for run in runs],
        plans=[run.plans for run in runs],
        attention=_totals(in_all).attention,
        searches=in_all.searches,
        libraries=reply.libraries if job.computes else [],
        outputs=[Output(**output._asdict()) for output in fingerprints if output.shapes],
        **rest,
    )


def _judge(answer: KnownAnswer, spec: SessionSpec, readings: Readings) -> ConformanceCase:
    if readings.error:
        return ConformanceCase(name=answer.name, status="fail", detail=failures.gist(readings.error))
    ran = min(run.executions for run in readings.runs)
    if ran < len(spec.outputs):
        return ConformanceCase(
            name=answer.name, status="fail", detail=f"cuDNN ran {ran} of {len(spec.outputs)} nodes"
        )
    return answer.judge(readings.kept) if readings.kept else ConformanceCase(name=answer.name, status="ran")


def _require_evidence(
    reply: Reply, readings: Readings, in_every_run: bool = True, may_skip_cudnn: bool = False
) -> None:
    if not reply.live:
        raise NotObservableError(
            "The counter saw no query at all, not even the one at start-up, so queries are not observable.",
            "The build may carry a CUDA runtime of its own; use one that links libcudart.",
        )
    reached_cuda = [run.executions or (may_skip_cudnn and run.launches) for run in readings.runs]
    if in_every_run and all(reached_cuda):
        return
    if not in_every_run and (any(reached_cuda) or added(readings.startup).plans):
        return
    if may_skip_cudnn:
        raise OrtpatchError(
            "The model's attention did not run on CUDA, so a count would mean nothing.",
            "A lean build has no attention. Use a full one.",
        )
    raise OrtpatchError(
        "No convolution went to cuDNN, so a count would mean nothing.",
        "Check that the CUDA provider supports the model's convolutions and types.",
    )


def _require_a_new_shape(measured: Tally) -> None:
    if not (measured.plans or measured.queries or measured.searches):
        raise NotObservableError(
            "No convolution built a plan for a new shape, so a zero would say nothing of this build.",
            "Vary a dimension that reaches a Conv, or try --optimization basic. "
            "ORT before 1.20 builds no plans, and needs no repair.",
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
