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


class StandIn(NamedTuple):
    """Linking to one gives the library's imports their version, so they bind to that soname and no other."""

    soname: str
    functions: Collection[str]
    version: str = ""  # NVIDIA's versions are its sonames.


@dataclass(frozen=True)
class Library:
    level: Level
    platform: Platform
    files: Collection[str]  # Of `native/shipped`.
    defines: dict[str, object]
    links: list[StandIn]
    replaces: Collection[str]  # Imports of the provider.

    @property
    def name(self) -> str:
        return hotfix_name(self.level)

    @cached_property
    def source(self) -> str:
        """Its modules, as one file, so no two may use the same static name."""
        return "\n".join(resources.native_source(f"shipped/{file}") for file in self.files)

    @cached_property
    def id(self) -> str:
        """Known without a compiler, so that any machine can tell whether a repair has this library."""
        return key_of(__version__, self.source, self.defines)[: repair_files.ID_LENGTH]

    @property
    def prefix(self) -> str:
        return repair_files.prefix(self.level, self.id)


class Helper(NamedTuple):
    """A library that has been compiled."""

    library: Library
    file: Path
    compiler: str


def compiled(index: Index, library: Library) -> Helper:
    defines = library.defines | {"PREFIX": library.prefix, "VERSION": f'"{__version__}"'}
    flags = [f"-D{name}={value}" for name, value in defines.items()]
    flags += ["-fvisibility=hidden", "-fno-stack-protector", "-U_FORTIFY_SOURCE"]
    for soname, functions, version in library.links:
        source = "\n".join(f"int {name}(void) {{ return 0; }}" for name in sorted(functions))
        flags.append(
            str(compilers.library(index, library.platform, soname, source, version=version or soname))
        )
    name = repair_files.own_name(library.id)
    return Helper(library, *compilers.portable_library(index, library.platform, name, library.source, flags))


def refusal(why: str) -> CheckFailedError:
    return CheckFailedError(
        f"The hotfix cannot repair this provider: it {why}. Nothing was written.",
        "Compile a patched one: `ortpatch build` with --patch set-sm-version,set-sm-version-attention "
        "for the queries, or --patch fast for the plans of convolutions too.",
    )
