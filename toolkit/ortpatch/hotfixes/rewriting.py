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
from ortpatch.support import progress, resources
from ortpatch.support.files import digest, key_of
from ortpatch.version import __version__

_BESIDE = "$ORIGIN"


def key(helper: Helper, binary: Binary) -> str:
    return key_of(helper.library.name, __version__, binary.provider_sha256, digest(helper.file))[:10]


def apply(store: Store, helper: Helper, binary: Binary, folder: Path) -> Path:
    """Writes the repaired copy into `folder`."""
    with progress.step(f"Repairing {binary.source.name}"):
        repaired = folder / binaries.PROVIDER
        _redirect(helper, binary, repaired)

        loaded = binary.provider.relative_to(binary.root)  # The name that ORT opens, which may be a link.
        replaced = loaded
        if _is_relative_link(binary):
            replaced = binary.provider.resolve().relative_to(binary.root.resolve())
        replacements: dict[str, Path | bytes | None] = {str(replaced): repaired}
        # $ORIGIN is the folder of the name that was opened, so both a link and its target need our files.
        beside = _files_beside(helper, binary.provider.parent)
        for provider in (loaded, replaced):
            for name, content in beside.items():
                replacements[str(provider.with_name(name))] = content

        record = _provenance(store, helper, binary, repaired)
        copy = repack.repack(binary.source, folder, replacements, record, str(loaded.parent))
        repaired.unlink()
    return copy


def _files_beside(helper: Helper, folder: Path) -> dict[str, Path | bytes | None]:
    """By name, what goes beside the provider. None drops a file that an earlier repair put in `folder`."""
    earlier = [*repair_files.helpers_in(folder), *folder.glob(".ortpatch-*")]
    files: dict[str, Path | bytes | None] = {path.name: None for path in earlier}
    for name in _needed(helper.library):
        files[name] = helper.file
    files[repair_files.NOTICE] = resources.LICENCE.read_bytes()
    return files


def _provenance(store: Store, helper: Helper, binary: Binary, repaired: Path) -> Provenance:
    earlier = provenance.read(binary)
    if earlier and earlier.library and not binary.repair:
        earlier = None  # Another ORT was copied over the one that it describes.
    if earlier:
        fields = earlier.model_dump()
    else:
        input_sha256 = store.digest(binary.source) if binary.source.is_file() else binary.provider_sha256
        fields = {
            "ort_commit": binaries.ort_commit(binary),
            "upstream_sha256": None if binary.repair else input_sha256,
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
    """The two copies of the library that the provider asks for.

    The first has the second's name as its soname, so the loader usually opens only that one. But it loads
    each name once, so if another repaired ORT has taken the first name, the second brings our library.
    """
    return [repair_files.HELPER, repair_files.name_with_id(library.id)]


def _redirect(helper: Helper, binary: Binary, output: Path) -> None:
    """Writes the provider with its imports renamed to the library's, and checks what patchelf made of it."""
    before = binary.linkage
    library = helper.library
    if _newest_glibc(elf.linkage(helper.file).imports.values()) > _newest_glibc(before.imports.values()):
        raise refusal("would need a newer glibc than it does now")

    renames = {}
    for name in before.imports:
        unrepaired = repair_files.unrepaired(name)
        if unrepaired != name or name in library.replaces:
            renames[name] = library.prefix + unrepaired
    stale = [name for name in before.needed if repair_files.is_helper(name)]
    # A set-group-ID program may use $ORIGIN in a run path, but not in a dependency's name.
    runpath = list(before.runpath)
    if _BESIDE not in runpath:
        runpath.append(_BESIDE)

    edits = ["--set-rpath", ":".join(runpath)]
    if not before.has_runpath_tag:
        # A new DT_RUNPATH would turn off the program's own DT_RPATH, by which conda's Python finds CUDA.
        edits.append("--force-rpath")
    edits += ["--page-size", str(library.platform.largest_page)]
    for name in renames:
        edits += ["--clear-symbol-version", name]
    for name in stale:
        edits += ["--remove-needed", name]
    for name in _needed(library):
        edits += ["--add-needed", name]
    listing = output.with_name("renames")
    listing.write_text("".join(f"{old} {new}\n" for old, new in renames.items()))
    patchelf.run(*edits, "--rename-dynamic-symbols", listing, "--output", output, binary.provider)
    listing.unlink()
    output.chmod(0o755)

    kept = {name: version for name, version in before.imports.items() if name not in renames}
    expected = before._replace(
        needed=[*_needed(library), *(name for name in before.needed if name not in stale)],
        imports=kept | dict.fromkeys(renames.values()),
        runpath=runpath,
    )
    if elf.linkage(output) != expected or not elf.have_same_code(output, binary.provider):
        raise refusal("did not come out of patchelf as expected")
    _require_loads_as_before(binary.provider, output, helper.file)


def _require_loads_as_before(original: Path, repaired: Path, helper: Path) -> None:
    page = elf.largest_page(original)
    if min(elf.largest_page(repaired), elf.largest_page(helper)) < page:
        raise refusal(f"would no longer load where pages are {page >> 10} KiB")
    if elf.asks_for_executable_stack(helper) or (
        elf.asks_for_executable_stack(repaired) and not elf.asks_for_executable_stack(original)
    ):
        raise refusal("would ask for an executable stack, which glibc refuses from 2.41 on")


def _newest_glibc(versions: Iterable[str | None]) -> tuple[int, ...]:
    newest: tuple[int, ...] = ()
    for version in versions:
        match = re.fullmatch(r"GLIBC_(\d{1,9}(?:\.\d{1,9})*)", version or "")
        if match:
            newest = max(newest, tuple(int(part) for part in match[1].split(".")))
    return newest
