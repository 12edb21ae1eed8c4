"""Gets every dependency before CMake starts, so that a build can be repeated offline."""

import re
import shutil
from collections.abc import Mapping
from fnmatch import fnmatch
from pathlib import Path

from ortpatch.core import archives
from ortpatch.core.errors import CheckFailedError, InputError, OrtpatchError, suggest
from ortpatch.core.files import key_of
from ortpatch.core.records import File, Tree
from ortpatch.core.settings import DependencySettings
from ortpatch.source import origin, patchfile, pin, series, vendored
from ortpatch.source.locations import Locations

# For other systems, other providers or tests. Anything unknown is fetched.
_UNUSED = re.compile(
    r"coremltools|dawn|directx_headers|composable_kernel|kleidiai.*|onnx_tensorrt|tensorboard|extensions|"
    r"google_benchmark|googletest|googlexnnpack|microsoft_wil|mimalloc|cxxopts|vulkan_headers|"
    r"protoc_(win.*|mac.*|linux_x86|linux_aarch64)"
)


def gather(
    locations: Locations, ort: Tree, supplied: Mapping[str, DependencySettings], fetch_others: bool
) -> tuple[Tree, dict[str, Tree], dict[str, Path]]:
    """ORT with its pins moved to local files, the supplied trees, and the pinned archives.

    Every problem is reported at once. CMake still checks each archive's hash.
    """
    pins = pin.read(ort)
    if unknown := sorted(supplied.keys() - pins.keys()):
        raise InputError(f"{pin.DEPS} has no dependency {unknown[0]!r}.", suggest(unknown[0], pins))
    trees, files, problems = {}, {}, []
    for name, pinned in pins.items():
        try:
            if name in supplied:
                trees[name] = supply(locations, ort, name, supplied[name])
            elif fetch_others and not _UNUSED.fullmatch(name):
                files[name] = locations.archive(pinned.url, pinned.sha1)
        except (InputError, CheckFailedError):
            raise
        except OrtpatchError as error:
            problems.append(f"  {name}: {error.cause}")
    if problems:
        raise OrtpatchError(
            "\n".join(["These dependencies could not be had:", *problems]),
            "Supply each with --dependency NAME=FOLDER, or under `dependencies` in the matrix file.",
        )
    # A dependency that was left out fails by name if CMake wants it, and never goes to the network.
    local = [
        p._replace(url=str(files.get(p.name, f"/not-fetched-by-ortpatch/{p.name}"))) for p in pins.values()
    ]
    return ort.changed({pin.DEPS: File(content=pin.render(local))}), trees, files


def unpacked(locations: Locations, archive: Path) -> Tree:
    store = locations.index.store
    folder = store.entry(
        "trees", key_of(store.digest(archive)), lambda folder: archives.extract(archive, folder)
    )
    return Tree(root=archives.without_wrapper(folder))


def identity(locations: Locations, settings: DependencySettings) -> object:
    """Everything about a supplied dependency that can change a build."""
    folder = settings.folder if settings.folder and settings.folder.is_dir() else None
    patches = [patch.sha256 for patch in patchfile.load(settings.patches, locations.folder)]
    return [settings, patches, locations.index.store.folder_contents(folder) if folder else None]


def supply(locations: Locations, ort: Tree, name: str, settings: DependencySettings) -> Tree:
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
        if not root.is_dir():
            raise InputError(f"There is no folder {root} for {name}.", "Correct its path.")
    else:
        key = key_of(settings.archives, settings.subdir, settings.only)
        root = locations.index.store.entry("trees", key, fill) / "tree"
    tree = Tree(root=root)
    for patch in settings.ort_patches:
        patched = vendored.apply(tree, vendored.read(ort, patch))
        if not patched:
            raise CheckFailedError(
                f"ORT's {patch} does not apply to this {name}.", "Supply the version that ORT pins."
            )
        tree = patched
    tree, found = series.classify(
        tree, origin.version(ort), patchfile.load(settings.patches, locations.folder)
    )
    series.require_usable(found)
    return tree
