"""Runs builds against workloads, in interleaved rounds. A build that fails does not stop the rest."""

import datetime
import itertools
import os
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from ortpatch import catalogue
from ortpatch.formats.levels import SPEED_VARIABLE
from ortpatch.formats.results import BuildRecord, Invocation, Results, Sample
from ortpatch.host import machine
from ortpatch.matrix import admission, build_kinds, limits
from ortpatch.matrix.outcomes import Outcome, Variant, result_of
from ortpatch.matrix.resuming import Kept, keeping
from ortpatch.matrix.selection import Builds, Workloads
from ortpatch.measure import devices, on_cpu, sampling
from ortpatch.measure.devices import Device
from ortpatch.ort.binary import Binary, open_binary
from ortpatch.project import Project
from ortpatch.support import process, progress
from ortpatch.support.errors import InputError, OrtpatchError, refuse_flags
from ortpatch.support.files import key_of
from ortpatch.support.redact import redact
from ortpatch.version import __version__
from ortpatch.workloads.benchmark_cases import BenchmarkCase
from ortpatch.workloads.feeds import UnsizedError
from ortpatch.workloads.sessions import ATTENTION_VARIABLE

TIMED_ROUNDS = 5
_CHOOSES_LIBRARIES = ("LD_", "CUDA", "CUDNN", "ORT_", SPEED_VARIABLE)


@dataclass(frozen=True)
class Request:
    builds: Builds
    workloads: Workloads
    device: Device
    command: str = ""
    rounds: int | None = None
    cpu: bool = False
    breakdown: bool = False
    # On the command line a bad file is bad input; in a matrix, it is one failed build.
    refuse_bad_binaries: bool = False
    opened: dict[str, Binary] = field(default_factory=dict)  # Builds that the caller has found already.
    cases: list[BenchmarkCase] = field(default_factory=list)  # Beside those of the workloads.

    @property
    def rounds_of_each(self) -> int:
        return self.rounds or (TIMED_ROUNDS if self.device.computes else 1)


class Slot(NamedTuple):
    """One process to run."""

    case: BenchmarkCase
    variant: Variant
    round: int
    control: bool
    order: int


Measured = dict[tuple[str, Variant], Outcome]


def run(project: Project, request: Request) -> Results:
    started = datetime.datetime.now(datetime.UTC)
    cases = _cases(project, request) + request.cases
    records, ready, failures = {}, {}, {}
    for name in admission.missing_first(project, request.builds):
        settings = request.builds[name]
        record = BuildRecord(name=name, **settings.model_dump(include={"expect", "max_plans", "baseline"}))
        try:
            binary = request.opened.get(name) or open_binary(
                project.store, build_kinds.obtain(project, settings)
            )
            record, ready[name] = admission.admit(project, request.device, binary, record), binary
        except OrtpatchError as error:
            if isinstance(error, InputError) and request.refuse_bad_binaries:
                raise
            failures[name] = error
            progress.note(f"{name}: {error.cause}")
        records[name] = record
    if ready and not request.device.computes:
        cases = on_cpu.traced(project.index, next(iter(ready.values())), cases)
    passed_over = _passed_over(request, records.values())
    host = machine.described()
    variables = {name: value for name, value in os.environ.items() if name.startswith(_CHOOSES_LIBRARIES)}
    work = (request.device.name, request.breakdown, [case.key for case in cases], list(request.builds))
    with keeping(project.store, key_of(__version__, host, variables, work)) as kept:
        measured = _measure(request, list(_slots(request, cases, list(ready), passed_over)), ready, kept)
    invocation = Invocation(
        id=f"{started:%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}",
        started=f"{started:%Y-%m-%d %H:%M} UTC",
        command=redact(request.command),
        ortpatch=__version__,
        device=request.device.name,
        stands_for="" if request.device.computes else devices.STANDS_FOR,
        attention_setting=os.environ.get(ATTENTION_VARIABLE, ""),
        machine=host,
        builds=[records[name] for name in request.builds],
    )
    results = []
    for case in cases:
        for variant in _variants(request, case, list(ready)[:1], list(request.builds)):
            if (variant.build, case.workload) not in passed_over:
                found = failures.get(variant.build) or measured[case.key, variant]
                own_kernels = measured.get((case.key, variant._replace(own_kernels=True)), [])
                results.append(result_of(invocation, case, variant, found, own_kernels))
    return Results(results=results, invocations=[invocation])


def _cases(project: Project, request: Request) -> list[BenchmarkCase]:
    """Checks all that can be checked before anything long starts."""
    if not request.device.computes:
        refuse_flags("only a GPU gives times", {"--cpu": request.cpu, "--breakdown": request.breakdown})
    limits.require_within(len(request.builds), request.workloads, request.rounds_of_each)
    admission.check_names(project, request.builds, {*catalogue.BUILT_IN, *request.workloads})
    try:
        return [
            case for named in request.workloads.items() for case in catalogue.cases(project.store, *named)
        ]
    except UnsizedError as unsized:
        error: InputError = unsized
        for settings in (settings for settings in request.builds.values() if not settings.compiled):
            with suppress(OrtpatchError):
                ort = open_binary(project.store, build_kinds.obtain(project, settings))
                error = on_cpu.with_suggestion(project.index, ort, unsized)
                break
        raise error from None


def _passed_over(request: Request, builds: Iterable[BuildRecord]) -> set[tuple[str, str]]:
    """Each lean build, with each built-in workload that it lacks the operators for."""
    lean = [build.name for build in builds if build.provenance and build.provenance.profile == "lean"]
    beyond = [name for name, given in request.workloads.items() if catalogue.kind(name, given).needs_contrib]
    for build, workload in (pairs := list(itertools.product(lean, beyond))):
        progress.note(f"{build} is a lean build, so it does not run the workload {workload}.")
    return set(pairs)


def _variants(request: Request, case: BenchmarkCase, first: list[str], names: list[str]) -> list[Variant]:
    return [
        *map(Variant, names),
        *(Variant(name, True) for name in first if request.cpu and not case.answers),
    ]


def _slots(
    request: Request, cases: list[BenchmarkCase], ready: list[str], passed_over: set[tuple[str, str]]
) -> Iterator[Slot]:
    timed = request.device.computes
    for case in cases:
        names = [name for name in ready if (name, case.workload) not in passed_over]
        baselines = {request.builds[name].baseline for name in names}
        lineup = [(variant, False) for variant in _variants(request, case, ready[:1], names)]
        if case.attention and case.pattern != "alternating":
            lineup += [(Variant(name, own_kernels=True), False) for name in names]
        lineup += [(Variant(name), True) for name in names if timed and name in baselines]
        rounds = 1 if case.answers else request.rounds_of_each
        for number in range(rounds if lineup else 0):
            shift = number % len(lineup)  # So that no build always runs first.
            for place, (variant, control) in enumerate(lineup[shift:] + lineup[:shift]):
                yield Slot(case, variant, number, control, number * len(lineup) + place)


def _measure(request: Request, slots: list[Slot], ready: dict[str, Binary], kept: Kept) -> Measured:
    samples: dict[tuple[str, Variant], list[Sample]] = defaultdict(list)
    errors: dict[tuple[str, Variant], OrtpatchError] = {}

    def take(slot: Slot) -> None:
        case, variant, number, control, order = slot
        place, binary = (case.key, variant), ready[variant.build]
        if variant.own_kernels:
            case = replace(case, env=case.env | {ATTENTION_VARIABLE: "0"})
        fresh = partial(
            sampling.sample, request.device, binary, case, variant.on_cpu, request.breakdown, number == 0
        )
        try:
            if place not in errors:
                sample = kept([place, binary.provider_sha256, binary.root, number, control], fresh)
                samples[place].append(
                    sample.model_copy(update={"round": number, "control": control, "order": order})
                )
        except OrtpatchError as error:
            errors[place] = error

    # Counts do not disturb each other; times do.
    threads = 1 if request.device.computes else min(machine.cores(), 8)
    with process.pool(threads) as pool, progress.step(f"Measuring on the {request.device.name} device"):
        for done, _ in enumerate(pool.map(take, slots), 1):
            progress.advance(done / len(slots), f"{done} of {len(slots)} processes")
    return {**{place: sorted(found, key=lambda s: s.order) for place, found in samples.items()}, **errors}
