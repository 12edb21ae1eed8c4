"""Writes a copy of a binary whose provider takes some of its imports from a library beside it."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ortpatch import elf, resources
from ortpatch.errors import CheckFailedError
from ortpatch.fetch.index import Index
from ortpatch.files import digest, key_of
from ortpatch.host import compilers
from ortpatch.records import Binary, PatchRecord, Provenance
from ortpatch.version import __version__
from ortpatch.wheels import binary as binaries
from ortpatch.wheels import provenance, repack
from ortpatch.wheels.patchelf import patchelf

# Build scripts that copy `libonnxruntime*` take it along. A later repair replaces it.
HELPER = "libonnxruntime_providers_cuda_hotfix.so"
_UNTOUCHED_SECTIONS = (".text", ".rodata", ".nv_fatbin", ".data")


class Rewrite(NamedTuple):
    name: str
    helper: Path
    renames: dict[str, str]  # Each import, and the helper's function that takes its place.

    def key(self, binary: Binary) -> str:
        return key_of(self.name, __version__, binary.provider_sha256, digest(self.helper))[:10]


def refusal(why: str) -> CheckFailedError:
    return CheckFailedError(
        f"The hotfix cannot repair this provider: it {why}. Nothing was written.",
        "Compile a patched one: `ortpatch build` with --patch set-sm-version,set-sm-version-attention "
        "for the queries, or --patch fast for the plans of convolutions too.",
    )


def stand_in(index: Index, soname: str, functions: Iterable[str], version: str = "") -> Path:
    """Linking to it gives a helper's imports their version, so they bind to this library and no other."""
    source = "\n".join(f"int {name}(void) {{ return 0; }}" for name in sorted(functions))
    # NVIDIA's versions are its sonames.
    return compilers.library(index, soname, source, version=version or soname)


def helper(
    index: Index, files: Iterable[str], defines: Mapping[str, object], stand_ins: Iterable[Path]
) -> Path:
    """Compiled from those files of `native/shipped`."""
    source = tuple(resources.native_source(f"shipped/{file}") for file in files)
    flags = [f"-D{name}={value}" for name, value in defines.items()] + [f'-DVERSION="{__version__}"']
    flags += ["-fvisibility=hidden", "-fno-stack-protector", "-U_FORTIFY_SOURCE", *map(str, stand_ins)]
    return compilers.portable_library(index, HELPER, source, flags)


def apply(rewrite: Rewrite, source: Path, binary: Binary, folder: Path) -> Path:
    """Writes the repaired copy of `source` into `folder`."""
    repaired = folder / binaries.PROVIDER
    _redirect(rewrite, binary.provider, repaired)
    real = binary.provider.resolve()
    inner = binary.provider.relative_to(binary.root)
    replaced = real.relative_to(binary.root.resolve()) if _is_relative_link(binary) else inner
    earlier, old_helper = provenance.read(binary), binary.provider.with_name(HELPER)
    superseded = digest(old_helper) if old_helper.is_file() else None
    fields = earlier.model_dump() if earlier else {"ort_commit": binaries.ort_commit(binary)}
    fields |= {
        "ortpatch": __version__,
        "key": rewrite.key(binary),
        "route": "hotfix",
        "ort_version": binaries.ort_version(binary) or "unknown",
        "patches": [
            *(patch for patch in (earlier.patches if earlier else []) if patch.sha256 != superseded),
            PatchRecord(name=rewrite.name, sha256=digest(rewrite.helper), status="applies"),
        ],
        "base_sha256": binary.provider_sha256,
        "provider_sha256": digest(repaired),
    }
    # $ORIGIN depends on the name that is opened.
    helpers = {str(path.with_name(rewrite.helper.name)): rewrite.helper for path in (inner, replaced)}
    replacements = {str(replaced): repaired, **helpers}
    copy = repack.repack(source, folder, replacements, Provenance.model_validate(fields), str(inner.parent))
    repaired.unlink()
    return copy


def _is_relative_link(binary: Binary) -> bool:
    """Whether the provider's chain of links will lead, in a copy, to that copy's own file."""
    path = binary.provider
    while path.is_symlink():
        if path.readlink().is_absolute():
            return False
        path = path.parent / path.readlink()
    return path.resolve().is_relative_to(binary.root.resolve())


def _redirect(rewrite: Rewrite, provider: Path, output: Path) -> None:
    before, renames = elf.linkage(provider), output.with_name("renames")
    if _newest_glibc(elf.linkage(rewrite.helper).imports.values()) > _newest_glibc(before.imports.values()):
        raise refusal("would need a newer glibc than it does now")
    renames.write_text("".join(f"{old} {new}\n" for old, new in rewrite.renames.items()))
    # A run path would change how every other library is found; a dependency with $ORIGIN does not.
    added = [name for name in [f"$ORIGIN/{rewrite.helper.name}"] if name not in before.needed]
    edits = [word for name in rewrite.renames for word in ("--clear-symbol-version", name)]
    edits += [word for name in added for word in ("--add-needed", name)]
    patchelf(*edits, "--rename-dynamic-symbols", renames, "--output", output, provider)
    renames.unlink()
    output.chmod(0o755)
    kept = {name: version for name, version in before.imports.items() if name not in rewrite.renames}
    expected = ([*added, *before.needed], kept | dict.fromkeys(rewrite.renames.values()), before.runpath)
    if elf.linkage(output) != expected or _code_digest(output) != _code_digest(provider):
        raise refusal("did not come out of patchelf as expected")


def _newest_glibc(versions: Iterable[str | None]) -> tuple[int, ...]:
    matches = (re.fullmatch(r"GLIBC_([\d.]+)", version or "") for version in versions)
    return max((tuple(map(int, match[1].split("."))) for match in matches if match), default=())


def _code_digest(library: Path) -> bytes:
    content = hashlib.sha256()
    with library.open("rb") as file:
        for section in _UNTOUCHED_SECTIONS:
            start, end = elf.section_span(library, section)
            file.seek(start)
            for position in range(start, end, 1 << 20):
                content.update(file.read(min(1 << 20, end - position)))
    return content.digest()
