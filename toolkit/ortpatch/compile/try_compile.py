"""Tries an nvcc on this machine and this source, so that a mismatch shows in seconds."""

import re
import tempfile
from pathlib import Path

from ortpatch.cache.store import Store
from ortpatch.compile import environment, steps
from ortpatch.compile.own_toolkit import NEW_IN_GLIBC
from ortpatch.host import compilers
from ortpatch.source.mirror import mirror
from ortpatch.source.trees import Tree
from ortpatch.support import process
from ortpatch.support.errors import DiskFullError, OrtpatchError

_TINY_PROGRAM = """#include <string>
__global__ void kernel() {}
int main() { kernel<<<1, 1>>>(); }
"""
_WITH_ABSEIL = '#include "absl/container/flat_hash_map.h"\nint main() {}\n'


class MismatchError(OrtpatchError):
    """This nvcc cannot compile here. Another may."""


def working_gcc(home: Path, version: str, arch: int) -> int | None:
    """None if the default C++ compiler works, or else the newest GCC on PATH that this nvcc takes."""
    for gcc in (None, *compilers.other_gccs()):
        errors = _compile(home, gcc, _TINY_PROGRAM, f"-arch=sm_{arch}")
        if not errors:
            return gcc
        if "unsupported GNU version" not in errors:
            break
    newest = re.search(r"gcc versions later than (\d+)", errors)
    if newest:
        raise MismatchError(
            f"nvcc {version} takes GCC {newest[1]} at most, and this is {compilers.cxx_version()}.",
            f"Install g++-{newest[1]}. If it has another name, set CC and CXX to it.",
        )
    clash = re.search(rf"exception specification.*\b({NEW_IN_GLIBC})\b", errors)
    if clash:
        raise MismatchError(
            f"nvcc {version} is older than this machine's glibc, and clashes with its {clash[1]}."
        )
    raise MismatchError(
        f"nvcc {version} with C++ compiler {compilers.cxx_version(gcc)} cannot build a tiny program.\n"
        + steps.first_error(errors.splitlines(keepends=True)),
        "Set CC and CXX to a GCC that this nvcc supports.",
    )


def require_abseil(store: Store, home: Path, version: str, gcc: int | None, abseil: Tree) -> None:
    """nvcc 13.3 cannot parse Abseil 20250814, unless ORT has patched that."""
    with tempfile.TemporaryDirectory(prefix="ortpatch-") as folder:
        mirror(store, abseil, Path(folder))
        errors = _compile(home, gcc, _WITH_ABSEIL, "-std=c++17", f"-I{folder}", "-c")
    if errors:
        first = steps.first_error(errors.splitlines(keepends=True)).splitlines()[0]
        raise MismatchError(f"nvcc {version} fails on this source's Abseil.\n{first}")


def _compile(home: Path, gcc: int | None, program: str, *flags: str) -> str:
    """The compiler's output if it fails, and otherwise nothing."""
    with tempfile.TemporaryDirectory(prefix="ortpatch-") as scratch:
        Path(scratch, "tiny.cu").write_text(program)
        # nvcc pastes its own path into shell commands unquoted, and would fail on a space in it.
        Path(scratch, "cuda").symlink_to(home)
        command = [f"{scratch}/cuda/bin/nvcc", "-ccbin", compilers.cxx_program(gcc), *flags, "tiny.cu"]
        finished = process.run(command, cwd=Path(scratch), env=environment.for_tools())
    if "No space left on device" in finished.stdout:
        raise DiskFullError("nvcc could not build a tiny program.")
    if not finished.returncode:
        return ""
    return finished.stdout or f"nvcc exited with status {finished.returncode}."
