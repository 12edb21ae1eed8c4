"""Compiles the toolkit's small C libraries, with the system's compiler or else Zig's from the index."""

import os
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ortpatch import process
from ortpatch.fetch.index import Index
from ortpatch.resources import NATIVE

_ZIG = "ziglang==0.14.1"


def system_compiler() -> list[str] | None:
    for candidate in (os.environ.get("CC", ""), "cc", "gcc", "clang"):
        words = shlex.split(candidate)
        if words and shutil.which(words[0]):
            return words
    return None


@dataclass(frozen=True)
class CCompiler:
    command: list[str]
    env: dict[str, str]

    @classmethod
    def find(cls, index: Index) -> "CCompiler":
        if command := system_compiler():
            return cls(command, {})
        zig = index.tools("a C compiler (Zig)", [_ZIG]) / "ziglang" / "zig"
        scratch = str(index.store.path("native", "zig"))
        return cls(
            [str(zig), "cc", "-target", "x86_64-linux-gnu.2.17"],
            {"ZIG_GLOBAL_CACHE_DIR": scratch, "ZIG_LOCAL_CACHE_DIR": scratch},
        )

    def library(self, output: Path, source: str, flags: Sequence[str] = (), versioned: bool = False) -> Path:
        """A shared library named as `output`. If `versioned`, its symbols carry that name, as NVIDIA's do."""
        folder, name = output.parent, output.name
        inputs = {folder / f"{name}.c": source, folder / f"{name}.map": f"{name} {{ global: *; }};"}
        for path, text in inputs.items():
            path.write_text(text)
        # Relative names, and no build id, keep the bytes independent of where this runs.
        command = [
            *self.command,
            "-shared",
            "-fPIC",
            "-O2",
            "-s",
            "-Wl,--build-id=none",
            f"-Wl,-soname,{name}",
        ]
        if versioned:
            command.append(f"-Wl,--version-script={name}.map")
        process.check(
            [*command, f"-I{NATIVE}", "-o", name, f"{name}.c", *flags],
            f"The C compiler could not build {name}.",
            "Install the C library's headers (libc6-dev), or set CC to a compiler that works.",
            cwd=folder,
            env=self.env,
        )
        for path in inputs:
            path.unlink()
        return output
