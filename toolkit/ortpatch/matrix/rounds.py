"""Runs builds against workloads, in interleaved rounds. A build that fails does not stop the rest."""

import datetime
import uuid
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from ortpatch import __version__, process, progress
from ortpatch.builds.project import Project
from ortpatch.errors import InputError, NotObservableError, OrtpatchError, UnavailableError
from ortpatch.files import key_of
from ortpatch.host import machine
from ortpatch.matrix import admission, journal
from ortpatch.matrix.selection import Builds, Workloads
from ortpatch.matrix.setting import environment, this_machine
from ortpatch.measure import conformance, sampling
from ortpatch.measure.devices import Device
from ortpatch.records import Binary
from ortpatch.redact import redact
from ortpatch.results import CONFORMANCE, BuildRecord, Result, Results, Run, Sample, Status
from ortpatch.workloads import catalogue
from ortpatch.workloads.catalogue import Cell

TIMED_ROUNDS = 5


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


class Entrant(NamedTuple):
    build: str
    on_cpu: bool = False


class Slot(NamedTuple):
    """One process to run. No cell means the conformance check."""

    cell: Cell | None
    entrant: Entrant
    round: int
    control: bool
    order: int


Measured = dict[tuple[str, Entrant], list[Sample] | OrtpatchError]


def run(project: Project, request: Request) -> Results:
    started = datetime.datetime.now(datetime.UTC)
    cells = _cells(project, request)
    records, ready, failures = {}, {}, {}
    for name in admission.missing_first(project, request.builds):
        settings = request.builds[name]
        record = BuildRecord(name=name, **settings.model_dump(include={"expect", "max_plans", "baseline"}))
        try:
            record, ready[name] = admission.admit(project, request.device, settings, record)
        except OrtpatchError as error:
            if isinstance(error, InputError) and request.refuse_bad_binaries:
                raise
            failures[name] = error
            progress.note(f"{name}: {error.cause}")
        records[name] = record
    host = this_machine()
    key = key_of(
        __version__,
        host,
        environment(),
        request.device.name,
        request.breakdown,
        [cell and cell.key for cell in cells],
        list(request.builds),
    )
    with journal.keeping(project.store, key) as kept:
        measured = _measure(request, list(_slots(request, cells, list(ready))), ready, kept)
    invocation = Run(
        id=f"{started:%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}",
        started=f"{started:%Y-%m-%d %H:%M} UTC",
        command=redact(request.command),
        ortpatch=__version__,
        device=request.device.name,
        machine=host,
        builds=[records[name] for name in request.builds],
    )
    results = []
    for cell in cells:
        for entrant in _entrants(request, cell, list(ready)[:1], list(request.builds)):
            found = failures.get(entrant.build) or measured[_cell_id(cell), entrant]
            results.append(_result(invocation, cell, entrant, found))
    return Results(results=results, invocations=[invocation])


def _cells(project: Project, request: Request) -> list[Cell | None]:
    """Checks all that can be checked before anything long starts."""
    if request.cpu and request.device.name == "null":
        raise InputError(
            "--cpu is a baseline for times, and the null device gives none.", "Use it with a GPU."
        )
    admission.check_names(
        project, request.builds, {*catalogue.NAMES, *project.matrix.workloads, *request.workloads}
    )
    cells: list[Cell | None] = []
    for name, workload in request.workloads.items():
        cells += [None] if name == CONFORMANCE else catalogue.cells(project.store, name, workload)
    for cell in filter(None, cells):
        sampling.require_runnable(cell, request.device)
    return cells


def _cell_id(cell: Cell | None) -> str:
    return cell.key if cell else CONFORMANCE


def _entrants(request: Request, cell: Cell | None, on_cpu: list[str], names: list[str]) -> list[Entrant]:
    return [*map(Entrant, names), *(Entrant(name, True) for name in on_cpu if request.cpu and cell)]


def _slots(request: Request, cells: list[Cell | None], names: list[str]) -> Iterator[Slot]:
    timed = request.device.name != "null"
    baselines = {request.builds[name].baseline for name in names}
    for cell in cells:
        lineup = [(entrant, False) for entrant in _entrants(request, cell, names[:1], names)]
        lineup += [(Entrant(name), True) for name in names if timed and name in baselines]
        rounds = (request.rounds or (TIMED_ROUNDS if timed else 1)) if cell else 1
        for number in range(rounds if lineup else 0):
            shift = number % len(lineup)  # So that no build always runs first.
            for place, (entrant, control) in enumerate(lineup[shift:] + lineup[:shift]):
                yield Slot(cell, entrant, number, control, number * len(lineup) + place)


def _measure(
    request: Request, slots: list[Slot], ready: dict[str, Binary], kept: journal.Journal
) -> Measured:
    samples: dict[tuple[str, Entrant], list[Sample]] = defaultdict(list)
    errors: dict[tuple[str, Entrant], OrtpatchError] = {}

    def take(slot: Slot) -> None:
        place, binary = (_cell_id(slot.cell), slot.entrant), ready[slot.entrant.build]

        def fresh() -> Sample:
            if slot.cell:
                return sampling.sample(
                    request.device, binary, slot.cell, slot.entrant.on_cpu, request.breakdown
                )
            return conformance.sample(request.device, binary)

        if place in errors:
            return
        try:
            sample = kept.sample(
                [place, binary.provider_sha256, binary.root, slot.round, slot.control], fresh
            )
        except OrtpatchError as error:
            errors[place] = error
            return
        samples[place].append(
            sample.model_copy(update={"round": slot.round, "control": slot.control, "order": slot.order})
        )

    # Counts do not disturb each other; times do.
    pool = ThreadPoolExecutor(min(machine.cores(), 8) if request.device.name == "null" else 1)
    try:
        with progress.step(f"Measuring on the {request.device.name} device"):
            for done, _ in enumerate(pool.map(take, slots), 1):
                progress.advance(done / len(slots), f"{done} of {len(slots)} processes")
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        process.stop_all()
    return {**{place: sorted(found, key=lambda s: s.order) for place, found in samples.items()}, **errors}


def _status(error: OrtpatchError) -> Status:
    if isinstance(error, NotObservableError):
        return "not-observable"
    return "unavailable" if isinstance(error, UnavailableError) else "error"


def _result(
    invocation: Run, cell: Cell | None, entrant: Entrant, found: list[Sample] | OrtpatchError
) -> Result:
    result = Result(
        run=invocation.id,
        build=entrant.build,
        workload=cell.workload if cell else CONFORMANCE,
        pattern=cell.pattern if cell else "cases",
        options=cell.trial.options if cell else {},
        optimization=cell.trial.optimization if cell else "basic",
        deterministic=cell.trial.deterministic if cell else False,
        device="cpu" if entrant.on_cpu else invocation.device,
        status="ok",
        runs=len(cell.trial.runs) if cell else conformance.RUNS,
        convolutions=cell.model.convolutions if cell else None,
    )
    if isinstance(found, OrtpatchError):
        return result.model_copy(update={"status": _status(found), "message": redact(str(found))})
    # The most in any process, so that a zero holds for all of them.
    counts = {name: max(sum(getattr(sample, name)) for sample in found) for name in ("queries", "plans")}
    message = sampling.library_mix(found[0].libraries)
    return result.model_copy(
        update={"samples": found, "message": message, **({} if entrant.on_cpu else counts)}
    )
