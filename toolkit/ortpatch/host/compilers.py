"""Finds the C and C++ compilers, and compiles the toolkit's small C libraries."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ortpatch.fetch.index import Index
from ortpatch.support import platforms, process, progress, resources
from ortpatch.support.errors import OrtpatchError, UnavailableError
from ortpatch.support.files import key_of
from ortpatch.support.platforms import Platform

_ZIG = "ziglang==0.14.1"
_OLDEST_GCC = 11
_NEWEST_GCC = 15  # The newest that any nvcc accepts.


def _first_installed(*commands: str) -> list[str] | None:
    for command in commands:
        words = shlex.split(command)
        if words and shutil.which(words[0]):
            return words
    return None


def cc(platform: Platform) -> list[str] | None:
    """The system's C compiler. None if there is none, or if `platform` is not this machine's."""
    if platform != platforms.this():
        return None
    return _first_installed(os.environ.get("CC", ""), "cc", "gcc", "clang")


def cxx() -> list[str]:
    wanted = os.environ.get("CXX") or "g++"
    command = _first_installed(wanted)
    if not command:
        raise UnavailableError(f"The C++ compiler {wanted} was not found.", "Install g++, or set CXX.")
    return command


def other_gccs() -> list[int]:
    """The versions that Debian and Ubuntu install beside the default one, newest first. CXX outranks them."""
    if os.environ.get("CXX"):
        return []
    return [gcc for gcc in range(_NEWEST_GCC, _OLDEST_GCC - 1, -1) if shutil.which(f"g++-{gcc}")]


def cxx_program(gcc: int | None = None) -> str:
    """That GCC, or the default compiler without a launcher such as ccache."""
    if gcc:
        return f"g++-{gcc}"
    programs = [word for word in cxx() if shutil.which(word)]
    return programs[-1]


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
    includes = resources.native_includes(source)
    key = platform.keyed(key_of(cc(platform), name, source, includes, list(flags), version))
    return index.store.file(
        "native", key, lambda to: compile_library(index, platform, to / name, source, flags, version)
    )


def portable_library(
    index: Index, platform: Platform, name: str, source: str, flags: Sequence[str]
) -> tuple[Path, str]:
    """The same bytes on any machine, from one version of Zig with its own headers and linker.
    Returns the compiler's name too."""
    key = platform.keyed(key_of(_ZIG, name, source, resources.native_includes(source), list(flags)))
    try:
        file = index.store.file(
            "native", key, lambda to: _compile(*_zig(index, platform), to / name, source, flags)
        )
    except UnavailableError as error:
        system = cc(platform)
        if not system:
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
    """Compiles a shared library, with Zig if the system has no compiler for that platform.

    `source` may include files of `native`, as "folder/file.h". `version` is given to every symbol."""
    system = cc(platform)
    if system:
        _compile(system, {}, output, source, flags, version)
    else:
        _compile(*_zig(index, platform), output, source, flags, version)


def _zig(index: Index, platform: Platform) -> tuple[list[str], process.Environment]:
    zig = index.tools("a C compiler (Zig)", [_ZIG]) / "ziglang" / "zig"
    caches = {f"ZIG_{kind}_CACHE_DIR": str(index.store.path("native", "zig")) for kind in ("GLOBAL", "LOCAL")}
    # Through these variables, the machine's own headers and libraries would get into the result.
    unset = dict.fromkeys(["CPATH", "C_INCLUDE_PATH", "LIBRARY_PATH", "ZIG_LIBC", "ZIG_LIB_DIR"])
    # Zig would spend seconds on compiling a runtime library that none of ours calls.
    command = [str(zig), "cc", "-target", f"{platform.triplet}.2.17", "-rtlib=none"]
    # If Zig finds a GCC for Arm, it turns atomics into calls to the runtime library that we leave out, even
    # under -mno-outline-atomics. So it is told to look for GCC where there is none.
    command.append(f"--gcc-toolchain={os.devnull}")
    return command, {**unset, **caches}


def _compile(
    compiler: list[str],
    env: process.Environment,
    output: Path,
    source: str,
    flags: Sequence[str],
    version: str = "",
) -> None:
    """Compiles in a folder that holds only the source and copies of the files of ours that it includes.

    So no file can go into a library without being in its key. Names are relative and there is no build id,
    so the bytes do not depend on where ortpatch or its cache is."""
    name = output.name
    inputs = {f"{name}.c": source, **resources.native_includes(source)}
    command = [*compiler, "-shared", "-fPIC", "-O2", "-s", "-Wl,--build-id=none", f"-Wl,-soname,{name}"]
    if version:
        inputs[f"{name}.map"] = f"{version} {{ global: *; }};"
        command.append(f"-Wl,--version-script={name}.map")
    with tempfile.TemporaryDirectory(dir=output.parent) as folder:
        for file, text in inputs.items():
            path = Path(folder, file)
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        process.check(
            [*command, "-I.", "-o", name, f"{name}.c", *flags],
            f"The C compiler could not build {name}.",
            "Install the C library's headers (libc6-dev), or set CC to a compiler that works.",
            cwd=Path(folder),
            env=env,
        )
        Path(folder, name).replace(output)
