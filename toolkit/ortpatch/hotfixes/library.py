"""The library that a repair adds: what it is made from, and making it."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ortpatch.fetch.index import Index
from ortpatch.formats.levels import Level, hotfix_name
from ortpatch.host import compilers
from ortpatch.ort import repair_files
from ortpatch.support import resources
from ortpatch.support.errors import CheckFailedError
from ortpatch.support.files import key_of
from ortpatch.support.platforms import Platform
from ortpatch.version import __version__


class LinkStub(NamedTuple):
    """A link stub: empty functions under a real library's soname.

    Linking to it gives our imports that library's symbol version, so the loader binds them to no other."""

    soname: str
    functions: Collection[str]
    version: str = ""  # By default the soname, which is how NVIDIA names its symbol versions.


@dataclass(frozen=True)
class Library:
    level: Level
    platform: Platform
    files: Collection[str]  # The .c files of `native/shipped`.
    defines: dict[str, object]
    links: list[LinkStub]
    replaces: Collection[str]  # The provider's imports that are redirected to it.

    @property
    def name(self) -> str:
        return hotfix_name(self.level)

    @cached_property
    def id(self) -> str:
        """Known without a compiler, so that any machine can tell whether a repair has this library."""
        source = translation_unit(self.files)
        return key_of(__version__, source, resources.native_includes(source), self.defines)[
            : repair_files.ID_LENGTH
        ]

    @property
    def prefix(self) -> str:
        return repair_files.prefix(self.level, self.id)


class Helper(NamedTuple):
    """A library that has been compiled."""

    library: Library
    file: Path
    compiler: str


def translation_unit(files: Collection[str]) -> str:
    """C source that includes each of these files of `native/shipped`, so no two may share a static name.

    Zig takes 40% longer to compile them one by one, and a first install waits for it."""
    return "".join(f'#include "shipped/{file}"\n' for file in files)


def compiled(index: Index, library: Library) -> Helper:
    defines = library.defines | {"PREFIX": library.prefix, "VERSION": f'"{__version__}"'}
    flags = [f"-D{name}={value}" for name, value in defines.items()]
    flags += ["-fvisibility=hidden", "-fno-stack-protector", "-U_FORTIFY_SOURCE"]
    for soname, functions, version in library.links:
        stub_source = "\n".join(f"int {name}(void) {{ return 0; }}" for name in sorted(functions))
        stub = compilers.library(index, library.platform, soname, stub_source, version=version or soname)
        flags.append(str(stub))
    file, compiler = compilers.portable_library(
        index, library.platform, repair_files.name_with_id(library.id), translation_unit(library.files), flags
    )
    return Helper(library, file, compiler)


def refusal(why: str) -> CheckFailedError:
    return CheckFailedError(
        f"The hotfix cannot repair this provider: it {why}. Nothing was written.",
        "Compile a patched one: `ortpatch build` with --patch set-sm-version,set-sm-version-attention "
        "for the queries, or --patch fast for the plans of convolutions too.",
    )
