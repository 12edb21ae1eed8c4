"""Measures opened binaries on benchmark cases, in interleaved rounds. One failure does not stop the rest."""

import datetime
import os
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from ortpatch.formats.levels import SPEED_VARIABLE
from ortpatch.formats.results import Invocation, Machine, Result, Results, Sample
from ortpatch.host import machine
from ortpatch.matrix.admission import Admitted, Build, Failed
from ortpatch.matrix.outcomes import Outcome, Variant, result_of
from ortpatch.matrix.resuming import Journal, open_journal
from ortpatch.measure import cpu_answers, devices, on_cpu, sampling
from ortpatch.measure.devices import Device
from ortpatch.measure.job import CHOICE_CACHE_VARIABLE
from ortpatch.project import Project
from ortpatch.support import process, progress
from ortpatch.support.errors import OrtpatchError
from ortpatch.support.files import key_of
from ortpatch.version import __version__
from ortpatch.workloads.benchmark_cases import BenchmarkCase
from ortpatch.workloads.sessions import ATTENTION_VARIABLE

TIMED_ROUNDS = 5
# Ample for a process of conformance cases, which keeps all of its sessions.
_GPU_BYTES, _HOST_BYTES = 8 << 30, 4 << 30
# Variables with these prefixes choose the libraries that a worker loads, or change what they do.
_VARIABLE_PREFIXES = ("LD_", "CUDA", "CUDNN", "ORT_", SPEED_VARIABLE, CHOICE_CACHE_VARIABLE)


@dataclass(frozen=True)
class Method:
    """How a run measures."""

    device: Device
    rounds: int  # Processes for each variant of each benchmark case.
    cpu: bool = False  # Also time the first build on the CPU.
    control: bool = True  # Run each baseline twice in a round.
    breakdown: bool = False  # Time each phase of cuDNN's work.
    command: str = ""  # What the report shows under "To reproduce".
    started: datetime.datetime = field(default_factory=lambda: datetime.datetime.now(datetime.UTC))


class _Slot(NamedTuple):
    """One process to run."""

    case: BenchmarkCase
    variant: Variant
    round: int
    control: bool  # A baseline's second process in its round, which shows how noisy the machine is.
    order: int


_Outcomes = dict[tuple[str, Variant], Outcome]  # By the key of the benchmark case, and the variant.


def count_for(device: Device, timed_rounds: int = TIMED_ROUNDS) -> int:
    """How many rounds to run. Rounds average out the noise in times, and the null device gives none."""
    return timed_rounds if device.computes else 1


def measure(
    project: Project, method: Method, builds: Sequence[Build], cases: Sequence[BenchmarkCase]
) -> Results:
    """Gives a result for each build and case. Those of a `Failed` build carry its error."""
    admitted = [build for build in builds if isinstance(build, Admitted)]
    if admitted and not method.device.computes:
        cases = on_cpu.traced(project.index, admitted[0].binary, cases)
    _note_skipped(admitted, cases)
    host = machine.described()
    with (
        open_journal(project.store, _resume_key(method, host, builds, cases)) as journal,
        _with_cpu_answers(project, method, admitted, cases) as cases,
    ):
        slots = [slot for case in cases for slot in _slots(method, admitted, case)]
        outcomes = _run_slots(method, admitted, slots, journal)
    invocation = _invocation(method, host, builds)
    return Results(results=_results(invocation, method, builds, cases, outcomes), invocations=[invocation])


@contextmanager
def _with_cpu_answers(
    project: Project, method: Method, admitted: Sequence[Admitted], cases: Sequence[BenchmarkCase]
) -> Iterator[Sequence[BenchmarkCase]]:
    """Outputs that may be rounded differently are judged against the CPU's. Attention's always may."""
    if not (admitted and method.device.computes):
        yield cases
        return
    records = {build.record.name: build.record for build in admitted}
    may_round = any(r.may_round_unlike(records.get(r.baseline or "", r)) for r in records.values())
    needy = [case for case in cases if not case.answers and (may_round or case.attention)]
    # A lean build lacks operators, so another one answers if there is one.
    answering = min(admitted, key=lambda build: any(_skips(build, case) for case in needy))
    with cpu_answers.answered(project.index, answering.binary, needy) as answered:
        yield [answered.get(case.key, case) for case in cases]


def _skips(build: Build, case: BenchmarkCase) -> bool:
    """A lean build is compiled without the contrib operators."""
    claims = build.record.provenance
    return case.needs_contrib and claims is not None and claims.profile == "lean"


def _note_skipped(admitted: Sequence[Admitted], cases: Sequence[BenchmarkCase]) -> None:
    for build in admitted:
        for workload in dict.fromkeys(case.workload for case in cases if _skips(build, case)):
            progress.note(f"{build.record.name} is a lean build, so it does not run the workload {workload}.")


def _cpu_build(method: Method, admitted: Sequence[Admitted], case: BenchmarkCase) -> Admitted | None:
    """The build that --cpu times on this case. Cases with known answers are not timed."""
    if method.cpu and admitted and not case.answers:
        return admitted[0]
    return None


def _slots(method: Method, admitted: Sequence[Admitted], case: BenchmarkCase) -> Iterator[_Slot]:
    """The processes of one benchmark case, in the order in which they run."""
    names = [build.record.name for build in admitted if not _skips(build, case)]
    variants = [Variant(name) for name in names]
    cpu_build = _cpu_build(method, admitted, case)
    if cpu_build:
        variants.append(Variant(cpu_build.record.name, on_cpu=True))
    if case.attention and case.pattern not in ("alternating", "recurring"):
        variants += [Variant(name, own_kernels=True) for name in names]
    lineup = [(variant, False) for variant in variants]  # Each with whether it is a control.
    if method.device.computes and method.control:
        baselines = {build.record.baseline for build in admitted if not _skips(build, case)}
        lineup += [(Variant(name), True) for name in names if name in baselines]
    if not lineup:
        return
    for number in range(1 if case.answers else method.rounds):
        shift = number % len(lineup)  # So that no build always runs first.
        for place, (variant, control) in enumerate(lineup[shift:] + lineup[:shift]):
            yield _Slot(case, variant, number, control, order=number * len(lineup) + place)


def _resume_key(
    method: Method, host: Machine, builds: Sequence[Build], cases: Sequence[BenchmarkCase]
) -> str:
    """If any of these changes, an interrupted run's samples cannot be compared with new ones."""
    variables = {name: value for name, value in os.environ.items() if name.startswith(_VARIABLE_PREFIXES)}
    names = [build.record.name for build in builds]
    work = (method.device.name, method.breakdown, [case.key for case in cases], names)
    return key_of(__version__, host, variables, work)


def _run_slots(
    method: Method, admitted: Sequence[Admitted], slots: Sequence[_Slot], journal: Journal
) -> _Outcomes:
    binaries = {build.record.name: build.binary for build in admitted}
    samples: dict[tuple[str, Variant], list[Sample]] = defaultdict(list)
    errors: dict[tuple[str, Variant], OrtpatchError] = {}

    def run(slot: _Slot) -> None:
        key = (slot.case.key, slot.variant)
        if key in errors:  # It failed in an earlier round.
            return
        binary = binaries[slot.variant.build]
        case = slot.case
        if slot.variant.own_kernels:
            case = replace(case, env=case.env | {ATTENTION_VARIABLE: "0"})
        is_first = slot.round == 0
        take_sample = partial(
            sampling.sample, method.device, binary, case, slot.variant.on_cpu, method.breakdown, is_first
        )
        identity = [key, binary.provider_sha256, binary.root, slot.round, slot.control]
        identity.append(bool(case.session_specs[0].cpu_answers))  # The CPU may have failed only that time.
        try:
            sample = journal.sample(identity, take_sample)
        except OrtpatchError as error:
            errors[key] = error
        else:
            position = {"round": slot.round, "control": slot.control, "order": slot.order}
            samples[key].append(sample.model_copy(update=position))

    # Processes that run at once would disturb each other's times, but not each other's counts or outputs.
    timed: list[_Slot] = []
    untimed: list[_Slot] = []
    for slot in slots:
        is_timed = method.device.computes and not slot.case.answers
        (timed if is_timed else untimed).append(slot)
    done = 0
    with progress.step(f"Measuring on the {method.device.name} device"):
        for batch, threads in ((untimed, _processes_at_once(method.device)), (timed, 1)):
            with process.pool(threads) as pool:
                for _ in pool.map(run, batch):
                    done += 1
                    progress.advance(done / len(slots), f"{done} of {len(slots)} processes")
    for of_one_variant in samples.values():
        of_one_variant.sort(key=lambda sample: sample.order)
    return {**samples, **errors}


def _processes_at_once(device: Device) -> int:
    most = min(machine.cores(), 8)
    if device.computes:
        most = min(most, machine.free_gpu_memory() // _GPU_BYTES, machine.available_memory() // _HOST_BYTES)
    return max(most, 1)


def _invocation(method: Method, host: Machine, builds: Sequence[Build]) -> Invocation:
    return Invocation(
        id=f"{method.started:%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}",
        started=f"{method.started:%Y-%m-%d %H:%M} UTC",
        command=method.command,
        ortpatch=__version__,
        device=method.device.name,
        stands_for="" if method.device.computes else devices.STANDS_FOR,
        attention_setting=os.environ.get(ATTENTION_VARIABLE, ""),
        machine=host,
        builds=[build.record for build in builds],
    )


def _results(
    invocation: Invocation,
    method: Method,
    builds: Sequence[Build],
    cases: Sequence[BenchmarkCase],
    outcomes: _Outcomes,
) -> list[Result]:
    admitted = [build for build in builds if isinstance(build, Admitted)]
    results = []
    for case in cases:
        rows = [(build, Variant(build.record.name)) for build in builds]
        cpu_build = _cpu_build(method, admitted, case)
        if cpu_build:
            rows.append((cpu_build, Variant(cpu_build.record.name, on_cpu=True)))
        for build, variant in rows:
            if _skips(build, case):
                continue
            outcome = build.error if isinstance(build, Failed) else outcomes[case.key, variant]
            own_kernels = outcomes.get((case.key, variant._replace(own_kernels=True)), [])
            results.append(result_of(invocation, case, variant, outcome, own_kernels))
    return results
