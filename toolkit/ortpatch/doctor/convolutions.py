"""Checks a model's convolutions one by one against the CPU, at the shapes that they met.

That tells a small fault from rounding even where the whole model magnifies both."""

from dataclasses import replace
from typing import NamedTuple

from ortpatch.config.settings import WorkloadSettings
from ortpatch.doctor.acceptance_checks import Subject
from ortpatch.formats.results import Check
from ortpatch.measure import failures, launch, on_cpu
from ortpatch.measure.failures import RunFailedError
from ortpatch.ort.binary import Binary
from ortpatch.recording import benchmark_cases, schema
from ortpatch.recording.one_by_one import InFloat32, OneByOne
from ortpatch.recording.schema import Convolution, Node, Trace
from ortpatch.report import yardstick
from ortpatch.report.acceptance import of_convolutions
from ortpatch.support.errors import NotObservableError, OrtpatchError
from ortpatch.workloads import conformance
from ortpatch.workloads.benchmark_cases import BenchmarkCase
from ortpatch.workloads.sessions import bars_tf32
from ortpatch.workloads.tensors import Array


class _Work(NamedTuple):
    nodes: list[Node]
    opset: int
    traces: list[Trace]


def check(name: str, settings: WorkloadSettings, case: BenchmarkCase, subject: Subject) -> Check:
    """`case` is one of the workload with this name and these settings."""
    if not subject.device.computes:
        status, detail = "skipped", "The null device gives no outputs."
    else:
        try:
            status, detail = _judge(subject, case, _work(subject, name, settings, case))
        except OrtpatchError as error:
            status, detail = "skipped", f"They could not be run apart. {error.cause}"
    return Check(name=of_convolutions(case.workload), status=status, detail=detail)


def _work(subject: Subject, name: str, settings: WorkloadSettings, case: BenchmarkCase) -> _Work:
    if settings.recording:
        model, sessions = benchmark_cases.labelled(name, schema.read(settings.recording))[case.workload]
        runs = dict.fromkeys(run for session in sessions for run in session.runs)
        return _Work(model.nodes, model.opset, [model.calls(run) for run in runs])
    instrumented, (traces,) = on_cpu.traces(subject.project.index, subject.stock, [case])
    return _Work(instrumented.nodes, instrumented.opset, traces)


def _judge(subject: Subject, case: BenchmarkCase, work: _Work) -> tuple[str, str]:
    """The status and the detail."""
    if not any(isinstance(work.nodes[call.node], Convolution) for trace in work.traces for call in trace):
        return "skipped", "It ran no convolution."
    seed = case.session_specs[0].seed
    replay = OneByOne(*work, seed)
    answers = _outputs(subject, subject.stock, case, InFloat32(*work, seed))
    tf32 = not bars_tf32(case.options)
    limits = {number: conformance.tolerance_of(work.nodes[number].dtype, tf32) for number in replay.used}
    try:
        errors = replay.errors(_outputs(subject, subject.repaired, case, replay), answers)
    except RunFailedError as error:
        _outputs(subject, subject.stock, case, replay)  # If stock fails too, the repair is not to blame.
        return "fail", f"Stock runs them, and the repair does not. {error.cause}"

    # Stock is slow, so it runs only if its errors can matter.
    if any(errors[number] > limits[number] for number in errors):
        try:
            of_stock = replay.errors(_outputs(subject, subject.stock, case, replay), answers)
        except OrtpatchError as error:
            return "unproved", f"Some exceed their tolerance, and stock could not run them. {error.cause}"
        limits = {number: yardstick.limit(of_stock[number], limits[number]) for number in limits}
        wrong = [number for number in errors if errors[number] > limits[number]]
        if wrong:
            worst = max(wrong, key=errors.__getitem__)
            return "fail", (
                f"{len(wrong)} of {len(errors)} are wrong. The worst is {replay.in_words(worst)}, "
                f"whose error is {errors[worst]:.1e}, against stock's {of_stock[worst]:.1e}."
            )
        if max(errors.values()) >= yardstick.FAR_OFF:
            return "skipped", "Stock is far from the CPU's answer too."
    return "pass", f"All {len(errors)} pass. The largest error is {max(errors.values()):.1e}."


def _outputs(subject: Subject, ort: Binary, case: BenchmarkCase, replay: OneByOne) -> list[Array]:
    like = replace(case.session_specs[0], keep_outputs=True)
    session_specs = replay.session_specs(subject.project.store, like, warmup=0)
    job = launch.prepare_ort(replace(subject.device, env=subject.device.env | case.env), ort)
    is_answer = isinstance(replay, InFloat32)
    (readings,) = launch.run_sessions(job, session_specs, on_cpu=is_answer).readings
    if readings.error:
        raise RunFailedError(failures.gist(readings.error))
    if not is_answer and not all(run.executions for run in readings.runs):
        raise NotObservableError("They did not go to cuDNN.")
    return readings.kept
