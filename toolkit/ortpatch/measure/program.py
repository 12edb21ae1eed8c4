"""Counts the queries of any program and its children, with `native/counters/preload.c`."""

import os
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from ortpatch import process
from ortpatch.errors import InputError
from ortpatch.fetch.index import Index
from ortpatch.measure.launch import native_library
from ortpatch.records import Record

_TOTALS = struct.Struct("4Q")


class Count(Record):
    device: str
    observable: bool
    calls: int | None  # What the program asked.
    queries: int | None  # What reached CUDA.
    query_ms: float | None
    wall_ms: float | None
    exit_status: int

    def in_words(self) -> str:
        if not self.observable:
            return (
                "Not observable: no query was seen. The program may have fallen back to the CPU, may link "
                "CUDA statically, or may run through a launcher that drops LD_PRELOAD (sudo, docker)."
            )
        text = f"{self.calls:,} calls to cudaGetDeviceProperties; {self.queries:,} reached CUDA"
        if self.query_ms is None or self.wall_ms is None:
            return f"{text} (null device: counts only)."
        return f"{text} and took {self.query_ms:,.1f} ms of {self.wall_ms:,.0f} ms."


def count(
    index: Index,
    command: Sequence[str],
    use_cache: bool,
    null_libraries: Path | None,
    keep_stdout_clean: bool,
) -> Count:
    # The loader splits its variables at spaces and colons, so it gets links from a folder that has neither.
    usual = tempfile.gettempdir()
    with tempfile.TemporaryDirectory(
        prefix="ortpatch-", dir="/tmp" if set(usual) & set(" :;") else usual
    ) as scratch:
        totals, preload = Path(scratch, "totals"), Path(scratch, "libortpatch_preload.so")
        totals.write_bytes(_TOTALS.pack(use_cache, 0, 0, 0))
        preload.symlink_to(native_library(index, "preload"))
        env = {**os.environ, "ORTPATCH_COUNT_FILE": str(totals)}
        env.setdefault("ORT_DISABLE_TELEMETRY", "1")
        env["LD_PRELOAD"] = ":".join(filter(None, [env.get("LD_PRELOAD"), str(preload)]))
        if null_libraries:
            Path(scratch, "null").symlink_to(null_libraries)
            env["LD_LIBRARY_PATH"] = ":".join(filter(None, [f"{scratch}/null", env.get("LD_LIBRARY_PATH")]))
        started = time.perf_counter()
        status = _run_in_foreground(command, env, keep_stdout_clean)
        wall_ms = (time.perf_counter() - started) * 1e3
        _, calls, queries, query_ns = _TOTALS.unpack(totals.read_bytes())
    timed = calls and not null_libraries
    return Count(
        device="null" if null_libraries else "gpu",
        observable=calls > 0,
        calls=calls or None,
        queries=queries if calls else None,
        query_ms=query_ns / 1e6 if timed else None,
        wall_ms=wall_ms if timed else None,
        exit_status=128 - status if status < 0 else status,
    )


def _run_in_foreground(command: Sequence[str], env: dict[str, str], keep_stdout_clean: bool) -> int:
    """The program keeps the terminal and takes Ctrl-C itself, so a stopped server is still counted."""
    if not shutil.which(command[0]):
        raise InputError(f"{command[0]} is not a program that can be run.", "Check its name, path and mode.")
    process.announce(command, env=env)
    stdout = sys.stderr.fileno() if keep_stdout_clean else None
    with subprocess.Popen(command, env=env, stdout=stdout, close_fds=False) as child:
        previous = {
            signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN),
            signal.SIGTERM: signal.signal(signal.SIGTERM, lambda number, _: child.send_signal(number)),
        }
        try:
            return child.wait()
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
