"""The dependencies that CMake unpacks and patches in a build tree.

CMake never applies an edited patch again, and runs a longer list of patches over files that are patched
already. So each configuring starts from the archives, and files that come out the same get their old
times back, so that nothing compiles again for them.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ortpatch.support.files import digest, remove, walk, write_text

_SOURCES = "_deps/*-src"
_SOURCES_AND_STAMPS = (_SOURCES, "_deps/*-subbuild", "_deps/*-tmp", "CMakeFiles/fc-*")
_TIMES = "ortpatch-times.json"


@contextmanager
def afresh(build: Path) -> Iterator[None]:
    """Removes the unpacked dependencies before a run of CMake, and settles their times after it."""
    for pattern in _SOURCES_AND_STAMPS:
        for path in list(build.glob(pattern)):
            remove(path)
    started = time.time()
    yield
    _settle_times(build, started)


def _settle_times(build: Path, started: float) -> None:
    before: dict[str, list[str]] = {}  # Each file's hash and time.
    with suppress(FileNotFoundError, ValueError):
        before = json.loads((build / _TIMES).read_bytes())
    after = {}
    for file in _files(build):
        name = str(file.relative_to(build))
        content = digest(file)
        old_content, old_time = before.get(name, ["", ""])
        if content == old_content:
            os.utime(file, ns=(int(old_time), int(old_time)))
        elif file.stat().st_mtime < started:
            # It changed, but has the archive's time, so ninja could take older objects for up to date.
            os.utime(file)
        after[name] = [content, str(file.stat().st_mtime_ns)]
    write_text(build / _TIMES, json.dumps(after))


def _files(build: Path) -> Iterator[Path]:
    for folder in build.glob(_SOURCES):
        yield from (Path(entry.path) for _, entry in walk(folder) if entry.is_file(follow_symlinks=False))
