"""Counts the queries and plans of any program and its children, with `native/counters/preload.c`."""

import operator
import os
import struct
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from ortpatch.fetch.index import Index
from ortpatch.formats.results import Counts, Totals
from ortpatch.measure import devices
from ortpatch.measure.launch import native_library
from ortpatch.ort import overwriting, query_cost
from ortpatch.ort.binary import Binary
from ortpatch.recording.watching import CUDA, SURVIVORS, Message, SessionNote, joined, watching
from ortpatch.support import platforms
from ortpatch.support.errors import NotObservableError
from ortpatch.support.records import Record

_TOTALS = struct.Struct("11Q4096s")
_MOST_NOTES = 10_000
_UNTRUSTED = (
    "The null device computes nothing. If what the program runs depends on computed values, such as a "
    "branch, a duration or a detector's boxes, these figures cannot be trusted. Use `ortpatch record`."
)


class Count(Record):
    device: str
    observable: bool
    calls: int | None  # What the program asked.
    queries: int | None  # What reached CUDA.
    plans: int | None  # None if no CUDA provider of ORT's was seen.
    attention: Counts | None  # Its part of those two.
    # These two are known for Python programs. Start-up is all but the runs after each session's first.
    startup: Totals | None
    shape_changes: Totals | None
    query_ms: float | None
    query_cost: str  # What a query costs, where their time was not measured.
    wall_ms: float | None
    warnings: list[str]
    exit_status: int

    def in_words(self) -> str:
        return "\n".join([*self._findings(), *(f"warning: {warning}" for warning in self.warnings)])

    def _findings(self) -> Iterator[str]:
        if not self.observable:
            yield (
                "Not observable: no query was seen. The program may have fallen back to the CPU, may link "
                "CUDA statically, or may run through a launcher that drops LD_PRELOAD (sudo, docker)."
            )
            return
        text = f"{self.calls:,} calls to cudaGetDeviceProperties; {self.queries:,} reached CUDA"
        if self.query_ms is None or self.wall_ms is None:
            yield f"{text} (counts only, on the null device, which stands for {devices.STANDS_FOR})."
            yield self.query_cost
        else:
            yield f"{text} and took {self.query_ms:,.1f} ms of {self.wall_ms:,.0f} ms."
        if self.startup and self.shape_changes:
            for title, counts in (("At start-up", self.startup), ("On changes of shape", self.shape_changes)):
                yield f"{title}: {_in_words(counts)}.{_share_of(counts.attention)}"
        elif self.plans is not None:
            yield (
                f"ORT built {self.plans:,} cuDNN plans.{_share_of(self.attention)} "
                "Start-up cannot be told from the rest here."
            )


def _in_words(counts: Counts) -> str:
    return f"{counts.queries:,} queries and {counts.plans:,} cuDNN plans"


def _share_of(attention: Counts | None) -> str:
    return f" Of those, attention has {_in_words(attention)}." if attention and attention.plans else ""


def count(
    index: Index, command: Sequence[str], use_cache: bool, null_for: Binary | None, quiet: bool
) -> Count:
    notes, unmarked = list[SessionNote](), threading.Event()

    def hear(message: Message) -> None:
        if message.fields["kind"] != "session":
            unmarked.set()
        elif len(notes) < _MOST_NOTES:
            notes.append(SessionNote.model_validate(message.fields))

    with watching() as watch:
        totals = watch.shared_file("totals", _TOTALS.pack(use_cache, *[0] * 10, b""))
        preloaded = [watch.library(native_library(index, platforms.this(), "preload"))]
        env = {"ORTPATCH_COUNT_FILE": str(totals)}
        if null_for and null_for.cuda_major:
            # They are preloaded too, or the CUDA of a conda environment or a frozen application would win.
            stand_ins = devices.null_libraries(index, null_for.provider, null_for.cuda_major)
            preloaded += map(watch.library, sorted(stand_ins.iterdir()))
            env["LD_LIBRARY_PATH"] = joined(preloaded[0].parent, os.environ.get("LD_LIBRARY_PATH"))
        env["LD_PRELOAD"] = joined(os.environ.get("LD_PRELOAD"), *preloaded)
        started = time.perf_counter()
        status = watch.run(command, env, hear, quiet)
        wall_ms = (time.perf_counter() - started) * 1e3
        _, calls, query_ns, *counted, path = _TOTALS.unpack(totals.read_bytes())
        is_marked = not (unmarked.is_set() or watch.has_missed)
    whole, later = counted[:4], counted[4:]
    in_all = Totals.of(*whole)
    provider = Path(os.fsdecode(path.partition(b"\0")[0])) if path[0] else None
    warnings = [
        *dict.fromkeys(_about_sessions(notes)),
        *(_about_null(index, null_for, provider, notes) if null_for else ()),
    ]
    warnings += [SURVIVORS] * watch.has_survivors
    timed = calls and not null_for
    is_split = provider and is_marked and any(CUDA in note.got for note in notes)
    return Count(
        device="null" if null_for else "gpu",
        observable=calls > 0,
        calls=calls or None,
        queries=in_all.queries if calls else None,
        plans=in_all.plans if provider else None,
        attention=in_all.attention if provider else None,
        startup=Totals.of(*map(operator.sub, whole, later)) if is_split else None,
        shape_changes=Totals.of(*later) if is_split else None,
        query_ms=query_ns / 1e6 if timed else None,
        query_cost=query_cost.in_words(null_for.cuda_major) if null_for else "",
        wall_ms=wall_ms if timed else None,
        warnings=warnings,
        exit_status=status,
    )


def _about_sessions(notes: list[SessionNote]) -> Iterator[str]:
    on_cpu = [note for note in notes if CUDA not in note.got]
    for note in notes:
        if CUDA in note.got and note.asked.get(CUDA) and not note.given.get(CUDA):
            in_force = ", ".join(f"{name}={note.got[CUDA].get(name, 'default')}" for name in note.asked[CUDA])
            yield f"A provider failed to start, so ORT dropped your CUDA options. In force: {in_force}."
    for package in dict.fromkeys(note.package for note in on_cpu):
        try:
            overwriting.require_whole(package.parent)
        except NotObservableError as error:
            yield str(error)
    if fell := sum(CUDA in note.asked for note in on_cpu):
        yield f"{fell} session(s) asked for CUDA and fell back to the CPU, so nothing of them is counted."
    if others := sum(CUDA not in note.asked for note in on_cpu):
        yield f"{others} session(s) did not ask for CUDA, so nothing of them is counted."


def _about_null(
    index: Index, target: Binary, provider: Path | None, notes: list[SessionNote]
) -> Iterator[str]:
    loaded = {n.package / "capi" / target.provider.name: f"{n.version} in {n.package}" for n in notes}
    if provider and not loaded:
        loaded[provider] = f"the one in {provider.parent}"
    for path, which in loaded.items():
        if not (path.is_file() and index.store.digest(path) == target.provider_sha256):
            yield f"The program loaded another ORT than the target: {which}. The figures are of that one."
    if provider:
        yield _UNTRUSTED
