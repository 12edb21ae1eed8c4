"""Finds the C and C++ compilers, and compiles the toolkit's small C libraries."""

import os
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from ortpatch.fetch.index import Index
from ortpatch.support import platforms, process, progress
from ortpatch.support.errors import OrtpatchError, UnavailableError
from ortpatch.support.files import key_of
from ortpatch.support.platforms import Platform

_ZIG = "ziglang==0.14.1"
_OLDEST_GCC = 11
_NEWEST_GCC = 15  # That any nvcc takes.


def _first(*commands: str) -> list[str] | None:
    return next((words for words in map(shlex.split, commands) if words and shutil.which(words[0])), None)


def cc(platform: Platform) -> list[str] | None:
    """The system's, which compiles only for this machine."""
    return _first(os.environ.get("CC", ""), "cc", "gcc", "clang") if platform == platforms.this() else None


def cxx() -> list[str]:
    wanted = os.environ.get("CXX") or "g++"
    if found := _first(wanted):
        return found
    raise UnavailableError(f"The C++ compiler {wanted} was not found.", "Install g++, or set CXX.")


def other_gccs() -> list[int]:
    """The versions that Debian and Ubuntu install beside the default one, newest first. CXX outranks them."""
    if os.environ.get("CXX"):
        return []
    return [gcc for gcc in range(_NEWEST_GCC, _OLDEST_GCC - 1, -1) if shutil.which(f"g++-{gcc}")]


def cxx_program(gcc: int | None = None) -> str:
    """That GCC, or the default compiler without a launcher such as ccache."""
    return f"g++-{gcc}" if gcc else next(filter(shutil.which, reversed(cxx())))


def cxx_version(gcc: int | None = None) -> str:
    version = process.check(
        [cxx_program(gcc), "-dumpfullversion", "-dumpversion"], "The C++ compiler does not run."
    )
    if int(version.partition(".")[0]) < _OLDEST_GCC:
        raise OrtpatchError(
            f"ORT needs GCC {_OLDEST_GCC} or newer, and this is {version.strip()}.",
            "Set CC and CXX to a newer one.",
        )
    return version.strip()


def library(
    index: Index, platform: Platform, name: str, source: str, flags: Sequence[str] = (), version: str = ""
) -> Path:
    """What `compile_library` makes, in the cache."""
    key = platform.keyed(key_of(cc(platform), name, source, list(flags), version))
    return index.store.file(
        "native", key, lambda to: compile_library(index, platform, to / name, source, flags, version)
    )


def portable_library(
    index: Index, platform: Platform, name: str, source: str, flags: Sequence[str]
) -> tuple[Path, str]:
    """The same bytes on any machine, from one version of Zig with its own headers and linker.
    Returns the compiler's name too."""
    try:
        file = index.store.file(
            "native",
            platform.keyed(key_of(_ZIG, name, source, list(flags))),
            lambda to: _compile(*_zig(index, platform), to / name, source, flags),
        )
    except UnavailableError as error:
        if not (system := cc(platform)):
            raise
        progress.note(
            f"{error.cause.splitlines()[0]} Using this machine's compiler, so another machine may give "
            "this repair another version and other bytes."
        )
        about = process.check([*system, "--version"], "The C compiler does not run.")
        return library(index, platform, name, source, flags), about.partition("\n")[0]
    return file, f"zig cc {_ZIG.partition('==')[2]}"


def compile_library(
    index: Index, platform: Platform, output: Path, source: str, flags: Sequence[str] = (), version: str = ""
) -> None:
    """With Zig's compiler if the system has none for that platform. Its symbols carry any `version`."""
    system = cc(platform)
    command, env = (system, {}) if system else _zig(index, platform)
    _compile(command, env, output, source, flags, version)


def _zig(index: Index, platform: Platform) -> tuple[list[str], process.Environment]:
    zig = index.tools("a C compiler (Zig)", [_ZIG]) / "ziglang" / "zig"
    caches = {f"ZIG_{kind}_CACHE_DIR": str(index.store.path("native", "zig")) for kind in ("GLOBAL", "LOCAL")}
    others = dict.fromkeys(["CPATH", "C_INCLUDE_PATH", "LIBRARY_PATH", "ZIG_LIBC", "ZIG_LIB_DIR"])
    # Zig would spend seconds on compiling a runtime library that none of ours calls.
    command = [str(zig), "cc", "-target", f"{platform.triplet}.2.17", "-rtlib=none"]
    # If it finds a GCC for Arm, it turns atomics into calls to that library, even under -mno-outline-atomics.
    command.append(f"--gcc-toolchain={os.devnull}")
    return command, {**others, **caches}


def _compile(
    compiler: list[str],
    env: process.Environment,
    output: Path,
    source: str,
    flags: Sequence[str],
    version: str = "",
) -> None:
    folder, name = output.parent, output.name
    inputs = {f"{name}.c": source, f"{name}.map": f"{version} {{ global: *; }};"}
    for file, text in inputs.items():
        (folder / file).write_text(text)
    # Relative names, and no build id, keep the bytes independent of where this runs.
    command = [*compiler, "-shared", "-fPIC", "-O2", "-s", "-Wl,--build-id=none", f"-Wl,-soname,{name}"]
    command += [f"-Wl,--version-script={name}.map"] * bool(version)
    process.check(
        [*command, "-o", name, f"{name}.c", *flags],
        f"The C compiler could not build {name}.",
        "Install the C library's headers (libc6-dev), or set CC to a compiler that works.",
        cwd=folder,
        env=env,
    )
    for file in inputs:
        (folder / file).unlink()
