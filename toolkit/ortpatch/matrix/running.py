"""Runs builds against workloads, in interleaved rounds. A build that fails does not stop the rest."""

import datetime
import platform
import re
import uuid
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ortpatch import __version__
from ortpatch.bench import conformance, launch, measure, workloads
from ortpatch.bench.devices import Device
from ortpatch.bench.workloads import Cell
from ortpatch.core import host, progress
from ortpatch.core.errors import InputError, NotObservableError, OrtpatchError, UnavailableError, suggest
from ortpatch.core.files import key_of
from ortpatch.core.records import Binary
from ortpatch.core.redact import redact
from ortpatch.core.results import CONFORMANCE, BuildRecord, Machine, Result, Results, Run, Sample, Status
from ortpatch.core.settings import BuildSettings
from ortpatch.matrix import builds, journal
from ortpatch.matrix.project import Project
from ortpatch.matrix.selection import Builds, Workloads
from ortpatch.wheels import binary as binaries
from ortpatch.wheels import provenance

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
    refuse_bad_binaries: bool = (
        False  # On the command line a bad file is bad input; in a matrix, one failed build.
    )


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
    cells = _cells(project, request)
    records, ready, failures = [], {}, {}
    for name, settings in request.builds.items():
        record = BuildRecord(name=name, **settings.model_dump(include={"expect", "max_plans", "baseline"}))
        try:
            record, ready[name] = _obtain(project, request.device, settings, record)
        except OrtpatchError as error:
            if isinstance(error, InputError) and request.refuse_bad_binaries:
                raise
            failures[name] = error
            progress.note(f"{name}: {error.cause}")
        records.append(record)
    machine = this_machine()
    key = key_of(
        __version__,
        machine,
        request.device.name,
        request.breakdown,
        [cell and cell.key for cell in cells],
        list(request.builds),
    )
    with journal.keeping(project.store, key) as kept:
        measured = _measure(request, list(_slots(request, cells, list(ready))), ready, kept)
    started = datetime.datetime.now(datetime.UTC)
    invocation = Run(
        id=f"{started:%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}",
        started=f"{started:%Y-%m-%d %H:%M} UTC",
        command=redact(request.command),
        ortpatch=__version__,
        device=request.device.name,
        machine=machine,
        builds=records,
    )
    results = []
    for cell in cells:
        for entrant in _entrants(request, cell, list(ready)[:1], list(request.builds)):
            found = failures.get(entrant.build) or measured[_cell_id(cell), entrant]
            results.append(_result(invocation, cell, entrant, found))
    return Results(results=results, invocations=[invocation])


def this_machine() -> Machine:
    gpu = host.gpu()
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return Machine(
        id=key_of(platform.node(), gpu)[:8],
        system=f"Linux {platform.release()}, {' '.join(platform.libc_ver())}",
        cpu=f"{model[1] if model else platform.machine()}, {host.cores()} cores",
        python=platform.python_version(),
        gpu=gpu.name if gpu else None,
        driver=gpu.driver if gpu else None,
    )


def _cells(project: Project, request: Request) -> list[Cell | None]:
    """Checks all that can be checked before anything long starts."""
    if request.cpu and request.device.name == "null":
        raise InputError(
            "--cpu is a baseline for times, and the null device gives none.", "Use it with a GPU."
        )
    known = {*workloads.NAMES, *project.matrix.workloads, *request.workloads}
    for name, settings in request.builds.items():
        for unknown in settings.max_plans.keys() - known:
            raise InputError(f"max_plans of {name} names no workload {unknown!r}.", suggest(unknown, known))
    cells: list[Cell | None] = []
    for name, workload in request.workloads.items():
        cells += [None] if name == CONFORMANCE else workloads.cells(project.store, name, workload)
    for cell in filter(None, cells):
        measure.require_runnable(cell, request.device)
    return cells


def _obtain(
    project: Project, device: Device, settings: BuildSettings, record: BuildRecord
) -> tuple[BuildRecord, Binary]:
    path = builds.obtain(project, settings)
    binary = binaries.open_binary(project.store, path)
    claims, gpu = provenance.read(binary), host.gpu() if device.name == "gpu" else None
    if claims and claims.provider_sha256 != binary.provider_sha256:
        raise OrtpatchError(
            f"The provider in {path.name} was changed after it was made.", "Make or install it again."
        )
    if (
        gpu
        and claims
        and claims.architectures
        and not any(_runs_on(arch, gpu.arch) for arch in claims.architectures)
    ):
        raise OrtpatchError(f"{path.name} has no code for this GPU.", f"Build it with --arch {gpu.arch}.")
    launch.prepare_ort(device, binary)  # Whatever the workers share is made once, before they start.
    sha256 = binary.provider_sha256 if path.is_dir() else project.store.digest(path)
    return record.model_copy(update={"file": path.name, "sha256": sha256, "provenance": claims}), binary


def _runs_on(code: int, gpu: int) -> bool:
    return code // 10 == gpu // 10 and code <= gpu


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
                return measure.sample(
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
    pool = ThreadPoolExecutor(min(host.cores(), 8) if request.device.name == "null" else 1)
    try:
        with progress.step(f"Measuring on the {request.device.name} device"):
            for done, _ in enumerate(pool.map(take, slots), 1):
                progress.advance(done / len(slots), f"{done} of {len(slots)} processes")
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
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
        device="cpu" if entrant.on_cpu else invocation.device,
        status="ok",
        runs=len(cell.trial.runs) if cell else conformance.RUNS,
        convolutions=cell.model.convolutions if cell else None,
    )
    if isinstance(found, OrtpatchError):
        return result.model_copy(update={"status": _status(found), "message": redact(str(found))})
    # The most in any process, so that a zero holds for all of them.
    counts = {name: max(sum(getattr(sample, name)) for sample in found) for name in ("queries", "plans")}
    message = measure.library_mix(found[0].libraries)
    return result.model_copy(
        update={"samples": found, "message": message, **({} if entrant.on_cpu else counts)}
    )
