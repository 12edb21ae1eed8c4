"""Makes one result of the processes that a build ran for one benchmark case."""

from collections.abc import Iterable
from typing import NamedTuple

from ortpatch.formats.results import Counts, Invocation, Result, Sample, Status
from ortpatch.measure import placement, sampling
from ortpatch.support.errors import ConflictError, NotObservableError, OrtpatchError, UnavailableError
from ortpatch.workloads.benchmark_cases import BenchmarkCase
from ortpatch.workloads.sessions import ATTENTION_VARIABLE

Outcome = list[Sample] | OrtpatchError


class Variant(NamedTuple):
    build: str
    on_cpu: bool = False
    own_kernels: bool = False  # Its attention is kept from cuDNN.


def result_of(
    invocation: Invocation, case: BenchmarkCase, variant: Variant, found: Outcome, own_kernels: Outcome
) -> Result:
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
    if isinstance(found, OrtpatchError):
        why = {"status": _status(found), "message": str(found), "conflict": isinstance(found, ConflictError)}
        return result.model_copy(update=why)
    said = [sampling.library_mix(found[0].libraries), placement.in_words(found[0].left_on_cpu)]
    whole: dict[str, object] = {"samples": found, "message": " ".join(filter(None, said))}
    if variant.on_cpu:
        return result.model_copy(update=whole)
    if isinstance(own_kernels, OrtpatchError):  # The build as it is was measured, and that stands.
        whole["message"] = f"With {ATTENTION_VARIABLE}=0 it failed. {own_kernels.cause}"
    else:
        whole["own_kernels"] = own_kernels
    convolutions = _most(sample.totals.of_convolutions for sample in found)
    attention = _most(sample.attention for sample in found if sample.attention)
    counts = {
        "queries": convolutions.queries + attention.queries,
        "plans": convolutions.plans + attention.plans,
        "attention": attention,
        "searches": max(sample.searches for sample in found),
        "startup": found[0].startup,
    }
    return result.model_copy(update=whole | counts)


def _most(of_processes: Iterable[Counts]) -> Counts:
    """So that a zero holds for all of them."""
    found = [Counts(queries=0, plans=0), *of_processes]
    return Counts(queries=max(c.queries for c in found), plans=max(c.plans for c in found))


def _status(error: OrtpatchError) -> Status:
    if isinstance(error, NotObservableError):
        return "not-observable"
    return "unavailable" if isinstance(error, UnavailableError) else "error"
