"""Writes a copy of a binary whose provider takes some of its imports from a library beside it."""

import re
from collections.abc import Iterable
from pathlib import Path

from ortpatch.cache.store import Store
from ortpatch.formats.provenance import PatchRecord, Provenance
from ortpatch.hotfixes.library import Helper, Library, refusal
from ortpatch.ort import binary as binaries
from ortpatch.ort import elf, patchelf, provenance, repack, repair_files
from ortpatch.ort.binary import Binary
from ortpatch.support import resources
from ortpatch.support.files import digest, key_of
from ortpatch.version import __version__

_BESIDE = "$ORIGIN"


def key(helper: Helper, binary: Binary) -> str:
    return key_of(helper.library.name, __version__, binary.provider_sha256, digest(helper.file))[:10]


def apply(store: Store, helper: Helper, binary: Binary, folder: Path) -> Path:
    """Writes the repaired copy into `folder`."""
    repaired = folder / binaries.PROVIDER
    _redirect(helper, binary.provider, repaired)
    inner = binary.provider.relative_to(binary.root)
    replaced = (
        binary.provider.resolve().relative_to(binary.root.resolve()) if _is_relative_link(binary) else inner
    )
    earlier = [*repair_files.helpers_in(binary.provider.parent), *binary.provider.parent.glob(".ortpatch-*")]
    beside: dict[str, Path | bytes | None] = dict.fromkeys(path.name for path in earlier)
    beside |= dict.fromkeys(_needed(helper.library), helper.file)
    beside[repair_files.NOTICE] = resources.LICENCE.read_bytes()
    # $ORIGIN depends on the name that is opened.
    files = {str(path.with_name(name)): beside[name] for path in (inner, replaced) for name in beside}
    record = _provenance(store, helper, binary, repaired)
    copy = repack.repack(binary.source, folder, {str(replaced): repaired, **files}, record, str(inner.parent))
    repaired.unlink()
    return copy


def _provenance(store: Store, helper: Helper, binary: Binary, repaired: Path) -> Provenance:
    earlier = provenance.read(binary)
    if earlier and earlier.library and not binary.repair:
        earlier = None  # Another ORT was copied over the one that it describes.
    if earlier:
        fields = earlier.model_dump()
    else:
        given = store.digest(binary.source) if binary.source.is_file() else binary.provider_sha256
        fields = {
            "ort_commit": binaries.ort_commit(binary),
            "upstream_sha256": None if binary.repair else given,
        }
    fields |= {
        "ortpatch": __version__,
        "key": key(helper, binary),
        "route": "hotfix",
        "ort_version": binaries.ort_version(binary) or "unknown",
        "patches": [
            *(patch for patch in (earlier.patches if earlier else []) if not patch.is_hotfix),
            PatchRecord(name=helper.library.name, sha256=digest(helper.file), status="applies"),
        ],
        "toolchain": fields.get("toolchain", {}) | {"cc": helper.compiler, "patchelf": patchelf.version()},
        "base_sha256": binary.provider_sha256,
        "provider_sha256": digest(repaired),
    }
    return Provenance.model_validate(fields)


def _is_relative_link(binary: Binary) -> bool:
    """Whether the provider's chain of links will lead, in a copy, to that copy's own file."""
    path = binary.provider
    while path.is_symlink():
        if path.readlink().is_absolute():
            return False
        path = path.parent / path.readlink()
    return path.resolve().is_relative_to(binary.root.resolve())


def _needed(library: Library) -> list[str]:
    """The first file answers to both names. The second is opened if another ORT took the first name."""
    return [repair_files.HELPER, repair_files.own_name(library.id)]


def _redirect(helper: Helper, provider: Path, output: Path) -> None:
    before, listing, library = elf.linkage(provider), output.with_name("renames"), helper.library
    if _newest_glibc(elf.linkage(helper.file).imports.values()) > _newest_glibc(before.imports.values()):
        raise refusal("would need a newer glibc than it does now")
    renames = {
        name: library.prefix + first
        for name in before.imports
        if (first := repair_files.unrepaired(name)) != name or name in library.replaces
    }
    stale = [name for name in before.needed if repair_files.is_helper(name)]
    # A set-group-ID program may use $ORIGIN in a run path, and not in a dependency's name. Unlike a new
    # DT_RUNPATH, a DT_RPATH leaves the program's own in force.
    runpath = before.runpath + [_BESIDE] * (_BESIDE not in before.runpath)
    edits = ["--set-rpath", ":".join(runpath), *["--force-rpath"] * (not before.has_runpath_tag)]
    edits += ["--page-size", str(library.platform.largest_page)]
    edits += [word for name in renames for word in ("--clear-symbol-version", name)]
    edits += [word for name in stale for word in ("--remove-needed", name)]
    edits += [word for name in _needed(library) for word in ("--add-needed", name)]
    listing.write_text("".join(f"{old} {new}\n" for old, new in renames.items()))
    patchelf.run(*edits, "--rename-dynamic-symbols", listing, "--output", output, provider)
    listing.unlink()
    output.chmod(0o755)
    kept = {name: version for name, version in before.imports.items() if name not in renames}
    expected = before._replace(
        needed=[*_needed(library), *(name for name in before.needed if name not in stale)],
        imports=kept | dict.fromkeys(renames.values()),
        runpath=runpath,
    )
    if elf.linkage(output) != expected or elf.code_digest(output) != elf.code_digest(provider):
        raise refusal("did not come out of patchelf as expected")
    if min(map(elf.largest_page, (output, helper.file))) < (page := elf.largest_page(provider)):
        raise refusal(f"would no longer load where pages are {page >> 10} KiB")
    if elf.asks_for_executable_stack(helper.file) or (
        elf.asks_for_executable_stack(output) and not elf.asks_for_executable_stack(provider)
    ):
        raise refusal("would ask for an executable stack, which glibc refuses from 2.41 on")


def _newest_glibc(versions: Iterable[str | None]) -> tuple[int, ...]:
    matches = (re.fullmatch(r"GLIBC_([\d.]+)", version or "") for version in versions)
    return max((tuple(map(int, match[1].split("."))) for match in matches if match), default=())
