"""Gets dependencies in place of CMake, so that a build can be repeated offline."""

import re
import shutil
from collections.abc import Mapping
from fnmatch import fnmatch
from pathlib import Path

from ortpatch.config.settings import DependencySettings
from ortpatch.fetch import archives
from ortpatch.source import origin, patchfile, pin, series, vendored
from ortpatch.source.locations import Locations
from ortpatch.source.trees import Pinned, Tree
from ortpatch.support import progress
from ortpatch.support.errors import ConflictError, InputError, OrtpatchError, suggest
from ortpatch.support.files import digest, key_of

# What every CUDA wheel for Linux uses. Any other archive is fetched only when CMake asks for it.
_ALWAYS_USED = re.compile(
    "abseil_cpp|cudnn_frontend|cutlass|date|dlpack|eigen|flatbuffers|json|microsoft_gsl|mp11|onnx|protobuf|"
    "pybind11|pytorch_cpuinfo|re2|safeint"
)
_SUPPLY = "Supply each with --dependency NAME=ARCHIVE, or under `dependencies` in the matrix file."


def gather(
    locations: Locations, ort: Tree, supplied: Mapping[str, DependencySettings], fetch_others: bool
) -> tuple[dict[str, Tree], dict[str, Pinned]]:
    """The supplied trees, and the archive of each pin. Every problem is reported at once."""
    pins = pin.read(ort)
    unknown = sorted(supplied.keys() - pins.keys())
    if unknown:
        raise InputError(f"{pin.DEPS} has no dependency {unknown[0]!r}.", suggest(unknown[0], pins))
    trees = {}
    pinned = {}
    problems = []
    for name, url, sha1 in pins.values():
        pinned[name] = Pinned(url=url, sha1=sha1)
        settings = supplied.get(name)
        try:
            if settings and settings.archive:
                pinned[name] = _supplied_archive(name, settings.archive)
            elif settings:
                trees[name] = supply(locations, ort, name, settings)
            elif fetch_others and _ALWAYS_USED.fullmatch(name):
                pinned[name] = Pinned(url=url, sha1=sha1, file=locations.archive(url, sha1))
        except (InputError, ConflictError):
            raise
        except OrtpatchError as error:
            problems.append(f"  {name}: {error.cause}")
    if problems:
        raise OrtpatchError("\n".join(["These dependencies could not be had:", *problems]), _SUPPLY)
    return trees, pinned


def fetch(locations: Locations, name: str, pinned: Pinned, allowed: bool) -> Path:
    """An archive that CMake has asked for."""
    if not allowed:
        raise OrtpatchError(f"This build needs {name}, and its source has `fetch_others: false`.", _SUPPLY)
    try:
        return locations.archive(pinned.url, pinned.sha1)
    except OrtpatchError as error:
        raise OrtpatchError(f"This build also needs {name}. {error.cause}", _SUPPLY) from None


def _supplied_archive(name: str, archive: Path) -> Pinned:
    if not archive.is_file():
        raise InputError(f"There is no archive {archive} for {name}.", "Correct its path.")
    archives.holds(archive, "/")  # Reads it through, and refuses what is damaged or no archive.
    return Pinned(url=str(archive), sha1=digest(archive, "sha1"), file=archive)


def unpacked(locations: Locations, archive: Path) -> Tree:
    store = locations.index.store
    folder = store.entry(
        "trees", key_of(store.digest(archive)), lambda folder: archives.extract(archive, folder)
    )
    return Tree(root=archives.without_wrapper(folder))


def identity(locations: Locations, settings: DependencySettings) -> object:
    """Everything about a supplied dependency that can change a build."""
    patches = [patch.sha256 for patch in patchfile.load(settings.patches, locations.folder)]
    store = locations.index.store
    content: object = None  # `settings` has the hashes of `archives`, but only the path of these two.
    if settings.archive and settings.archive.is_file():
        content = store.digest(settings.archive)
    elif settings.folder and settings.folder.is_dir():
        content = store.folder_contents(settings.folder)
    return [settings, patches, content]


def supply(locations: Locations, ort: Tree, name: str, settings: DependencySettings) -> Tree:
    """A dependency that is given as a folder or as `archives`, with ORT's patches and the user's."""

    def fill(folder: Path) -> None:
        staging = folder / "all"
        staging.mkdir()
        for archive in settings.archives:
            archives.extract(locations.archive(archive.url, archive.sha256), staging, wanted)
        top = staging / settings.subdir if settings.subdir else archives.without_wrapper(staging)
        if not top.is_dir() or not top.resolve().is_relative_to(staging):
            raise InputError(
                f"The archive for {name} has no folder {settings.subdir}.", "Correct its `subdir`."
            )
        top.rename(folder / "tree")
        shutil.rmtree(staging, ignore_errors=True)

    def wanted(member: str) -> bool:
        return any(fnmatch(member, pattern) for pattern in settings.only or ["*"])

    if settings.folder:
        root = settings.folder / settings.subdir
        if settings.only:
            progress.idle_key(f"`only` of {name}", "it chooses among the members of `archives`")
        if not root.is_dir():
            raise InputError(f"There is no folder {root} for {name}.", "Correct its path.")
    else:
        key = key_of(settings.archives, settings.subdir, settings.only)
        root = locations.index.store.entry("trees", key, fill) / "tree"
    tree = Tree(root=root)
    for patch in settings.ort_patches:
        patched = vendored.apply(tree, vendored.read(ort, patch))
        if not patched:
            raise ConflictError(
                f"ORT's {patch} does not apply to this {name}.", "Supply the version that ORT pins."
            )
        tree = patched
    tree, outcomes = series.classify(
        tree, origin.version(ort), patchfile.load(settings.patches, locations.folder)
    )
    series.require_usable(outcomes)
    return tree
