"""Counts and times the planning of any program and its children, with `native/counters/preload.c`."""

import os
import struct
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import Field

from ortpatch.fetch.index import Index
from ortpatch.formats.levels import Level
from ortpatch.formats.results import Counts, Totals
from ortpatch.measure import devices, planning_time
from ortpatch.measure.launch import native_library
from ortpatch.measure.planning_time import PlanningTime
from ortpatch.ort import overwriting, query_cost, repair_files
from ortpatch.ort.binary import Binary
from ortpatch.recording.sessions import CUDA, SessionNote
from ortpatch.recording.watching import SURVIVORS, Message, search_path, watching
from ortpatch.support import platforms
from ortpatch.support.errors import NotObservableError
from ortpatch.support.printable import plural
from ortpatch.support.records import Record

_TIMELINE = f"2Q{8 << 15}x"  # `struct timeline` in timeline.h, with its ring skipped.
_TOTALS = struct.Struct(f"12Q4096s128s16s{_TIMELINE * 3}")  # `struct totals` in preload.c.
_MAX_NOTES = 10_000
_UNTRUSTED = (
    "The null device computes nothing. If what the program runs depends on computed values, such as a "
    "branch, a duration or a detector's boxes, these figures cannot be trusted."
)
_CURE_FOR_PYTHON = "Use `ortpatch record`, or count on a GPU, without --null."
_CURE_FOR_OTHERS = (
    "Count on a GPU, without --null, which also says what a repair would gain. "
    "Or run the program's model alone, with `ortpatch bench --model`."
)
_UNCOUNTED = (
    "A process of the program loaded ORT and was not counted. It must keep the LD_PRELOAD and the "
    "ORTPATCH_COUNT_FILE that it inherits."
)


class Settings(Record):
    """What was in force in some sessions on CUDA, of the settings that bear on planning."""

    sessions: int
    options: dict[str, str]
    variables: dict[str, str]  # Of the environment.

    def in_words(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in (self.options | self.variables).items())
        return f"{plural(self.sessions, 'session')} ran on CUDA with {settings or 'the default options'}."


class Count(Record):
    device: str
    observable: bool
    # The wall time in which some thread was planning a convolution, without each process's first graph.
    # These five are None on the null device, and if no CUDA provider of ORT's was seen.
    planning_s: float | None
    planning_share: float | None  # Of `wall_ms`, from 0 to 1.
    planning_thread_s: float | None  # `planning_s`, but added up over threads and processes.
    attention_planning_s: float | None
    first_graphs_s: float | None
    hotfix: Level | None  # The level that was in force.
    calls: int | None  # What the program asked.
    queries: int | None  # What reached CUDA.
    plans: int | None  # None if no CUDA provider of ORT's was seen.
    attention: Counts | None  # Attention's share of `queries` and `plans`.
    # Only the agent can tell these two apart, so they are known only for Python programs.
    # Start-up is the making of each session, and its first run.
    startup: Totals | None
    shape_changes: Totals | None
    settings: list[Settings]
    query_ms: float | None
    query_cost: str  # What a query costs, where their time was not measured.
    wall_ms: float | None
    warnings: list[str]
    exit_status: int
    answer: list[str] = Field(exclude=True)  # The figures of planning in words, with the next step.

    def in_words(self) -> str:
        warnings = (f"warning: {warning}" for warning in self.warnings)
        return "\n".join([*self.answer, *self._findings(), *warnings])

    def _findings(self) -> Iterator[str]:
        if not self.observable:
            yield (
                "Not observable: no query was seen. The program may have fallen back to the CPU, may link "
                "CUDA statically, or may run through a launcher that drops LD_PRELOAD (sudo, docker)."
            )
            return
        text = f"{plural(self.calls or 0, 'call')} to cudaGetDeviceProperties; {self.queries:,} reached CUDA"
        if self.query_ms is None or self.wall_ms is None:
            yield f"{text} (counts only, on the null device, which stands for {devices.STANDS_FOR})."
            if self._may_query_on_new_shapes():
                yield self.query_cost
        else:
            yield f"{text} and took {self.query_ms:,.1f} ms of {self.wall_ms:,.0f} ms."
        if self.startup and self.shape_changes:
            for title, counts in (("At start-up", self.startup), ("On changes of shape", self.shape_changes)):
                yield f"{title}: {_in_words(counts)}.{_share_of(counts.attention)}"
        elif self.plans is not None:
            yield (
                f"ORT built {plural(self.plans, 'cuDNN plan')}.{_share_of(self.attention)} "
                "Start-up cannot be told from the rest here."
            )
        for settings in self.settings:
            yield settings.in_words()

    def _may_query_on_new_shapes(self) -> bool:
        if self.shape_changes:
            return self.shape_changes.queries > 0
        return (self.queries or 0) > 1  # Every ORT makes one as it starts, even a repaired one.


def _in_words(counts: Counts) -> str:
    return f"{plural(counts.queries, 'query', 'queries')} and {plural(counts.plans, 'cuDNN plan')}"


def _share_of(attention: Counts | None) -> str:
    return f" Of those, attention has {_in_words(attention)}." if attention and attention.plans else ""


class _Counted(NamedTuple):
    """What the preloaded counter wrote down."""

    calls: int
    query_ms: float
    in_all: Totals
    startup: Totals
    shape_changes: Totals
    unfiled_plans: int  # They were built where no agent told start-up from the rest.
    provider: Path | None  # ORT's CUDA provider, if one was seen.
    hotfix: Level | None
    planning: PlanningTime


def count(
    index: Index, command: Sequence[str], use_cache: bool, null_for: Binary | None, quiet: bool
) -> Count:
    notes: list[SessionNote] = []
    has_unmarked_runs = threading.Event()

    def hear(message: Message) -> None:
        if message.fields["kind"] != "session":
            has_unmarked_runs.set()
        elif len(notes) < _MAX_NOTES:
            notes.append(SessionNote.model_validate(message.fields))

    with watching() as watch:
        totals_file = watch.shared_file("totals", struct.pack("Q", use_cache).ljust(_TOTALS.size, b"\0"))
        env = {"ORTPATCH_COUNT_FILE": str(totals_file)}
        preloaded = [watch.shared_library(native_library(index, platforms.this(), "preload"))]
        if null_for and null_for.cuda_major:
            # The RPATH of a conda environment or a frozen application wins over LD_LIBRARY_PATH, and would
            # bring in the real CUDA. So the null libraries are preloaded too.
            null_libraries = devices.null_libraries(index, null_for.provider, null_for.cuda_major)
            preloaded += [watch.shared_library(file) for file in sorted(null_libraries.iterdir())]
            env["LD_LIBRARY_PATH"] = search_path(preloaded[0].parent, os.environ.get("LD_LIBRARY_PATH"))
        env["LD_PRELOAD"] = search_path(os.environ.get("LD_PRELOAD"), *preloaded)
        started = time.perf_counter()
        status = watch.run(command, env, hear, quiet, mark=preloaded[0])
        counted = _read_totals(totals_file)
        wall_s = time.perf_counter() - started  # After that, since a survivor may still be planning.
        all_runs_are_marked = not (has_unmarked_runs.is_set() or watch.has_missed or counted.unfiled_plans)

    warnings = list(dict.fromkeys(_warnings_about_sessions(notes)))
    if null_for:
        warnings += _warnings_about_null(index, null_for, counted.provider, notes)
    if watch.has_unwatched:
        warnings.append(_UNCOUNTED)
    if watch.has_survivors:
        warnings.append(SURVIVORS)
    is_timed = counted.calls > 0 and not null_for
    knows_startup = counted.provider and all_runs_are_marked and any(CUDA in note.active for note in notes)
    planning = counted.planning if is_timed and _was_planning_seen(counted) else None
    return Count(
        device="null" if null_for else "gpu",
        observable=counted.calls > 0,
        planning_s=planning.convolutions_s if planning else None,
        planning_share=planning.convolutions_s / wall_s if planning else None,
        planning_thread_s=planning.thread_s if planning else None,
        attention_planning_s=planning.attention_s if planning else None,
        first_graphs_s=planning.first_graphs_s if planning else None,
        hotfix=counted.hotfix,
        calls=counted.calls or None,
        queries=counted.in_all.queries if counted.calls else None,
        plans=counted.in_all.plans if counted.provider else None,
        attention=counted.in_all.attention if counted.provider else None,
        startup=counted.startup if knows_startup else None,
        shape_changes=counted.shape_changes if knows_startup else None,
        settings=_settings(notes),
        query_ms=counted.query_ms if is_timed else None,
        query_cost=query_cost.in_words(null_for.cuda_major) if null_for else "",
        wall_ms=wall_s * 1e3 if is_timed else None,
        warnings=warnings,
        exit_status=status,
        answer=planning_time.in_words(planning, wall_s, counted.hotfix, counted.provider) if planning else [],
    )


def _was_planning_seen(counted: _Counted) -> bool:
    """Plans that took no time were not timed, as when a preload of the user's has cuDNN's functions."""
    return counted.provider is not None and (any(counted.planning) or not counted.in_all.plans)


def _read_totals(file: Path) -> _Counted:
    fields = _TOTALS.unpack(file.read_bytes())
    _, calls, query_ns, *counts, unfiled_plans = fields[:12]
    provider, repaired_import, speed = (os.fsdecode(text.partition(b"\0")[0]) for text in fields[12:15])
    convolutions_s, thread_s, attention_s, _, first_graphs_s, _ = (ns / 1e9 for ns in fields[15:])
    level, _ = repair_files.repair_of([repaired_import])
    in_all, later = counts[:4], counts[4:]
    startup = [whole - part for whole, part in zip(in_all, later, strict=True)]
    return _Counted(
        calls=calls,
        query_ms=query_ns / 1e6,
        in_all=Totals.of(*in_all),
        startup=Totals.of(*startup),
        shape_changes=Totals.of(*later),
        unfiled_plans=unfiled_plans,
        provider=Path(provider) if provider else None,
        hotfix=repair_files.level_in_force(level, speed),
        planning=PlanningTime(convolutions_s, thread_s, attention_s, first_graphs_s),
    )


def _settings(notes: list[SessionNote]) -> list[Settings]:
    on_cuda = [note for note in notes if CUDA in note.active]
    uses = Counter((tuple(note.options.items()), tuple(note.variables.items())) for note in on_cuda)
    return [
        Settings(sessions=sessions, options=dict(options), variables=dict(variables))
        for (options, variables), sessions in uses.items()
    ]


def _warnings_about_sessions(notes: list[SessionNote]) -> Iterator[str]:
    for note in notes:
        if CUDA in note.active and note.requested.get(CUDA) and not note.passed.get(CUDA):
            active = note.active[CUDA]
            in_force = ", ".join(f"{name}={active.get(name, 'default')}" for name in note.requested[CUDA])
            yield f"A provider failed to start, so ORT dropped your CUDA options. In force: {in_force}."
        if CUDA in note.active and note.ahead_of_cuda:
            yield f"A session has {note.ahead_of_cuda[0]} ahead of CUDA, and its nodes are not counted."
    on_cpu = [note for note in notes if CUDA not in note.active]
    for package in dict.fromkeys(note.package for note in on_cpu):
        try:
            overwriting.require_whole(package.parent)
        except NotObservableError as error:
            yield str(error)
    fallen = sum(CUDA in note.requested for note in on_cpu)
    if fallen:
        yield f"{plural(fallen, 'session')} asked for CUDA and fell back to the CPU, which is not counted."
    if len(on_cpu) > fallen:
        yield f"{plural(len(on_cpu) - fallen, 'session')} did not ask for CUDA, and only CUDA is counted."


def _warnings_about_null(
    index: Index, target: Binary, provider: Path | None, notes: list[SessionNote]
) -> Iterator[str]:
    loaded = {}  # Each provider that the program may have loaded, in words.
    for note in notes:
        loaded[note.package / "capi" / target.provider.name] = f"{note.version} in {note.package}"
    if provider and not loaded:
        loaded[provider] = f"the one in {provider.parent}"
    for path, which in loaded.items():
        if not (path.is_file() and index.store.digest(path) == target.provider_sha256):
            yield f"The program loaded another ORT than the target: {which}. The figures are of that one."
    if provider:
        # `record` sees only the sessions of ORT's Python package, and those are the ones that send notes.
        yield f"{_UNTRUSTED} {_CURE_FOR_PYTHON if notes else _CURE_FOR_OTHERS}"
