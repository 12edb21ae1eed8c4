"""From an origin to everything that a compile reads: patched ORT, the frontend and the dependencies."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ortpatch.config.settings import DependencySettings, SourceSettings
from ortpatch.formats.provenance import PatchRecord
from ortpatch.source import dependencies, frontend, origin, pin, series, vendored
from ortpatch.source.locations import Locations
from ortpatch.source.patchfile import FRONTEND, ORT, Patch
from ortpatch.source.trees import Pinned, Sources, Tree
from ortpatch.support import progress
from ortpatch.support.errors import ConflictError, InputError

# The folders of cmake/patches that are not named as in deps.txt.
_PATCH_FOLDERS = {"abseil_cpp": "abseil", "microsoft_gsl": "gsl", "pytorch_cpuinfo": "cpuinfo"}
_ABSEIL = "abseil_cpp"
APPLIES_IN_PART = "applies in part"


@dataclass(frozen=True)
class Prepared:
    sources: Sources
    frontend: str | None
    patches: list[series.Classification]
    ort_frontend_patches: list[PatchRecord]
    changed: dict[str, list[str]]  # The files that the patches write, by their target.


def split(patches: Sequence[Patch]) -> tuple[list[Patch], list[Patch]]:
    """Patches to ORT, and patches to the frontend."""
    for patch in patches:
        if patch.target not in (ORT, FRONTEND):
            raise InputError(
                f"{patch.name} is a patch to {patch.target}.",
                f"List it under `dependencies: {patch.target}: patches` in the matrix file.",
            )
    return [p for p in patches if p.target == ORT], [p for p in patches if p.target == FRONTEND]


def only_frontend(patches: Sequence[Patch]) -> list[Patch]:
    to_ort, to_frontend = split(patches)
    if to_ort:
        raise InputError(
            f"{to_ort[0].name} patches ORT, not the frontend.", "Name a frontend patch with --patch."
        )
    return to_frontend


def prepare(
    locations: Locations,
    ort: Tree,
    patches: Sequence[Patch],
    frontend_override: str | None,
    supplied: Mapping[str, DependencySettings],
    named: SourceSettings | None,
) -> Prepared:
    """`named` has the settings of a source that the matrix file names."""
    to_ort, to_frontend = split(patches)
    patched, outcomes = series.classify(ort, origin.version(ort), to_ort)
    series.require_usable(outcomes)
    changed = {ORT: _edited(ort, patched)}

    if FRONTEND not in pin.read(patched) and (frontend_override or to_frontend):
        raise InputError(
            f"ORT {origin.version(ort)} does not use the cuDNN frontend.", "Choose 1.20 or later."
        )
    fetch_others = not named or named.fetch_others
    if not fetch_others and FRONTEND not in supplied:
        # The pin's URL may not be used, so the pinned version comes from the package index.
        frontend_override = frontend_override or pin.frontend_version(patched)
    if frontend_override:
        headers = frontend.headers(locations.index, frontend_override)
        supplied = {**supplied, FRONTEND: DependencySettings(folder=headers.root)}
    trees, archives = dependencies.gather(locations, patched, supplied, fetch_others)
    _note_unpatched_folders(patched, supplied)

    # We unpack and patch the frontend in place of CMake, so that the user's patches can go on top of ORT's.
    frontend_archive = _fetched(archives, FRONTEND)
    if frontend_archive:
        trees[FRONTEND] = dependencies.unpacked(locations, frontend_archive)
    version = None
    carried: list[PatchRecord] = []
    if FRONTEND in trees:
        version = frontend.version_of(trees[FRONTEND])
        if version:
            _require_frontend(version, to_ort, outcomes)
        as_in_ort, carried = carry_over(patched, trees[FRONTEND], must_apply=FRONTEND not in supplied)
        trees[FRONTEND], of_frontend = series.classify(as_in_ort, version or "", to_frontend)
        series.require_usable(of_frontend)
        outcomes += of_frontend
        changed[FRONTEND] = _edited(as_in_ort, trees[FRONTEND])

    prefixes = {name for name, settings in supplied.items() if settings.prefix}
    sources = Sources(
        ort=patched,
        dependencies={name: tree for name, tree in trees.items() if name not in prefixes},
        prefixes={name: trees[name] for name in prefixes},
        cmake=named.cmake if named else {},
        archives=archives,
        abseil=trees.get(_ABSEIL) or _pinned_abseil(locations, patched, archives),
    )
    return Prepared(sources, version, outcomes, carried, changed)


def _fetched(archives: Mapping[str, Pinned], name: str) -> Path | None:
    return archives[name].file if name in archives else None


def _pinned_abseil(locations: Locations, ort: Tree, archives: Mapping[str, Pinned]) -> Tree | None:
    """Abseil as CMake will leave it. ORT's patches decide whether some versions of nvcc can parse it."""
    archive = _fetched(archives, _ABSEIL)
    if not archive:
        return None
    tree = dependencies.unpacked(locations, archive)
    for diff in vendored.for_abseil(ort):
        tree = vendored.apply(tree, diff) or tree
    return tree


def _edited(before: Tree, after: Tree) -> list[str]:
    return sorted(name for name, file in after.changes.items() if file and file != before.file(name))


def _note_unpatched_folders(ort: Tree, supplied: Mapping[str, DependencySettings]) -> None:
    for name, settings in supplied.items():
        patches = ort.names(f"cmake/patches/{_PATCH_FOLDERS.get(name, name)}")
        if patches and settings.folder and not settings.ort_patches and name != FRONTEND:
            progress.note(
                f"ORT has patches for {name}, and CMake applies them only to an archive, not to a folder."
            )


def _require_frontend(
    version: str, patches: Sequence[Patch], outcomes: Sequence[series.Classification]
) -> None:
    """A patch may fit ORT's text, and still call what this frontend lacks."""
    for patch, outcome in zip(patches, outcomes, strict=True):
        if outcome.status == series.APPLIES and not patch.frontends.contains(version):
            raise ConflictError(
                f"{patch.name} needs cuDNN frontend {patch.frontends}, and this build has {version}.",
                "Choose another with --frontend, or leave the patch out.",
            )


def carry_over(ort: Tree, tree: Tree, must_apply: bool) -> tuple[Tree, list[PatchRecord]]:
    """Applies those of ORT's own frontend patches that fit this frontend."""
    records = []
    for name in vendored.for_frontend(ort):
        diff = vendored.read(ort, name)
        patched = vendored.apply(tree, diff)
        if not patched and must_apply:
            raise ConflictError(
                f"ORT's {name} does not apply to the frontend that it pins.", "Give --frontend."
            )
        if patched:
            status = series.APPLIES
        else:
            patched = vendored.apply(tree, vendored.for_linux(diff))
            if patched:
                status = APPLIES_IN_PART
                progress.note(f"ORT's {name} does not apply to this frontend whole. Its hunks for Linux do.")
            else:
                status = series.CONFLICTS
                progress.note(f"ORT's {name} does not apply to this frontend, and is left out.")
        records.append(PatchRecord(name=name, sha256=hashlib.sha256(diff).hexdigest(), status=status))
        tree = patched or tree
    return tree, records
