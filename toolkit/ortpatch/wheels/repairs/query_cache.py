"""Repairs a provider without compiling it: its one import of the query is redirected to a cache."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from ortpatch import __version__, elf, resources
from ortpatch.errors import CheckFailedError
from ortpatch.fetch.index import Index
from ortpatch.files import digest, key_of
from ortpatch.host import compilers, cuda
from ortpatch.records import Binary, PatchRecord, Provenance
from ortpatch.wheels import binary as binaries
from ortpatch.wheels import provenance, repack
from ortpatch.wheels.patchelf import patchelf

NAME = "hotfix"
# Build scripts that copy `libonnxruntime*` take it along.
HELPER = "libonnxruntime_providers_cuda_hotfix.so"
_REPLACEMENT = "ortpatch_cached_properties_cu{major}"
_UNTOUCHED_SECTIONS = (".text", ".rodata", ".nv_fatbin", ".data")


def is_repaired(binary: Binary) -> bool:
    return _REPLACEMENT.format(major=binary.cuda_major) in elf.linkage(binary.provider).imports


def require_redirectable(binary: Binary) -> int:
    """The CUDA major version."""
    major = binary.cuda_major
    if major is None or cuda.QUERY.get(major) not in elf.linkage(binary.provider).imports:
        raise cannot_redirect("does not import the query from a shared CUDA 12 or 13 runtime")
    return major


def cannot_redirect(why: str) -> CheckFailedError:
    return CheckFailedError(
        f"The hotfix cannot repair this provider: it {why}. Nothing was written.",
        "Compile a patched one: ortpatch build --patch set-sm-version.",
    )


def helper(index: Index, major: int) -> Path:
    # Linking to a stand-in gives the import its version, so that it binds to this runtime and no other.
    stand_in = f"int {cuda.QUERY[major]}(void) {{ return 0; }}"
    runtime = compilers.library(index, cuda.runtime_soname(major), stand_in, versioned=True)
    flags = [f"-DCUDA_MAJOR={major}", "-fno-stack-protector", "-U_FORTIFY_SOURCE", str(runtime)]
    return compilers.library(index, HELPER, resources.native_source("shipped/hotfix.c"), flags)


def key(binary: Binary, cache_library: Path) -> str:
    return key_of(NAME, __version__, binary.provider_sha256, digest(cache_library))[:10]


def rewrite(source: Path, binary: Binary, cache_library: Path, folder: Path) -> Path:
    """Writes the repaired copy of `source` into `folder`."""
    repaired = folder / binaries.PROVIDER
    _redirect(binary, cache_library, repaired)
    real = binary.provider.resolve()
    inner = binary.provider.relative_to(binary.root)
    replaced = real.relative_to(binary.root.resolve()) if _is_relative_link(binary) else inner
    earlier = provenance.read(binary)
    fields = earlier.model_dump() if earlier else {"ort_commit": binaries.ort_commit(binary)}
    fields |= {
        "ortpatch": __version__,
        "key": key(binary, cache_library),
        "route": NAME,
        "ort_version": binaries.ort_version(binary) or "unknown",
        "patches": [
            *(earlier.patches if earlier else []),
            PatchRecord(name=NAME, sha256=digest(cache_library), status="applies"),
        ],
        "base_sha256": binary.provider_sha256,
        "provider_sha256": digest(repaired),
    }
    replacements = {str(replaced): repaired, str(inner.with_name(HELPER)): cache_library}
    # $ORIGIN depends on the name that is opened.
    replacements[str(replaced.with_name(HELPER))] = cache_library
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


def _redirect(binary: Binary, cache_library: Path, output: Path) -> None:
    major = require_redirectable(binary)
    query, replacement = cuda.QUERY[major], _REPLACEMENT.format(major=major)
    before = elf.linkage(binary.provider)
    if _newest_glibc(elf.linkage(cache_library).imports.values()) > _newest_glibc(before.imports.values()):
        raise cannot_redirect("would need a newer glibc than it does now")
    renames = output.with_name("renames")
    renames.write_text(f"{query} {replacement}\n")
    # A run path would change how every other library is found; a dependency with $ORIGIN does not.
    needed = f"$ORIGIN/{HELPER}"
    patchelf(
        "--clear-symbol-version",
        query,
        "--rename-dynamic-symbols",
        renames,
        "--add-needed",
        needed,
        "--output",
        output,
        binary.provider,
    )
    renames.unlink()
    output.chmod(0o755)
    imports = {name: version for name, version in before.imports.items() if name != query} | {
        replacement: None
    }
    expected = elf.Linkage([needed, *before.needed], imports, before.runpath)
    if elf.linkage(output) != expected or _code_digest(output) != _code_digest(binary.provider):
        raise cannot_redirect("did not come out of patchelf as expected")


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
