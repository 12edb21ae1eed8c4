"""Makes one result of the processes that a build ran for one benchmark case."""

from typing import NamedTuple

from ortpatch.formats.results import Counts, Invocation, Result, Sample, Status
from ortpatch.measure import placement, sampling
from ortpatch.support.errors import ConflictError, NotObservableError, OrtpatchError, UnavailableError
from ortpatch.workloads import conformance
from ortpatch.workloads.benchmark_cases import BenchmarkCase
from ortpatch.workloads.sessions import ATTENTION_VARIABLE, bars_tf32

Outcome = list[Sample] | OrtpatchError


class Variant(NamedTuple):
    """One way to run a build on a benchmark case."""

    build: str
    on_cpu: bool = False
    own_kernels: bool = False  # Attention runs on ORT's own kernels, and not on cuDNN's.


def result_of(
    invocation: Invocation, case: BenchmarkCase, variant: Variant, outcome: Outcome, own_kernels: Outcome
) -> Result:
    """`own_kernels` is the outcome of the same build and case with attention kept away from cuDNN."""
    result = Result(
        run=invocation.id,
        build=variant.build,
        workload=case.workload,
        pattern=case.pattern,
        options=case.options,
        optimization=case.session_specs[0].optimization,
        deterministic=case.session_specs[0].deterministic,
        device="cpu" if variant.on_cpu else invocation.device,
        status="ok",
        runs=sum(len(spec.turns or spec.runs) for spec in case.session_specs),
        convolutions=case.convolutions,
        attention_nodes=case.attention,
        model_sha256=case.model_sha256,
        shapes=case.shapes,
        source=case.source,
        sessions=case.sessions,
    )
    if isinstance(outcome, OrtpatchError):
        is_conflict = isinstance(outcome, ConflictError)
        failure = {"status": _status(outcome), "message": str(outcome), "conflict": is_conflict}
        return result.model_copy(update=failure)
    samples = outcome
    remarks = [sampling.library_mix(samples[0].libraries), placement.in_words(samples[0].left_on_cpu)]
    fields: dict[str, object] = {"samples": samples, "message": " ".join(filter(None, remarks))}
    if variant.on_cpu:
        return result.model_copy(update=fields)
    if isinstance(own_kernels, OrtpatchError):  # Only the extra variant failed, so the result is still "ok".
        remarks.append(f"With {ATTENTION_VARIABLE}=0 it failed. {own_kernels.cause}")
        fields["message"] = " ".join(filter(None, remarks))
    else:
        fields["own_kernels"] = own_kernels
    if case.session_specs[0].cpu_answers:
        fields["tolerance"] = conformance.tolerance_of(case.dtype, tf32=not bars_tf32(case.options))
    convolutions = _largest([sample.totals.of_convolutions for sample in samples])
    attention = _largest([sample.attention for sample in samples if sample.attention])
    counts = {
        "queries": convolutions.queries + attention.queries,
        "plans": convolutions.plans + attention.plans,
        "attention": attention,
        "searches": max(sample.searches for sample in samples),
        "startup": samples[0].startup,
    }
    return result.model_copy(update=fields | counts)


def _largest(of_processes: list[Counts]) -> Counts:
    """A result gives the largest count of any process, so that a zero in it is true of all of them."""
    return Counts(
        queries=max((counts.queries for counts in of_processes), default=0),
        plans=max((counts.plans for counts in of_processes), default=0),
    )


def _status(error: OrtpatchError) -> Status:
    if isinstance(error, NotObservableError):
        return "not-observable"
    return "unavailable" if isinstance(error, UnavailableError) else "error"
