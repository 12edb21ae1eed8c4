"""Makes a folder match a patched tree."""

import shutil
import stat
from pathlib import Path

from ortpatch.cache.store import Store
from ortpatch.source.trees import File, Tree
from ortpatch.support.files import remove


def mirror(store: Store, tree: Tree, destination: Path) -> None:
    """Files that are right already keep their times, so a build compiles only what differs."""
    destination.mkdir(parents=True, exist_ok=True)
    unchanged = _unpatched_contents(store, tree, tree.root)
    changed = {name: file for name, file in tree.changes.items() if file}
    present = store.folder_contents(destination)
    for name in present.keys() - unchanged.keys() - changed.keys():
        (destination / name).unlink()
    for name, content in unchanged.items():
        source = tree.root / name
        target = destination / name
        if present.get(name) != content or _is_executable(source) != _is_executable(target):
            remove(target)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target, follow_symlinks=False)
    for name, file in changed.items():
        if File.at(destination / name) != file:
            remove(destination / name)
            file.create(destination / name)


def is_mirror(store: Store, tree: Tree, folder: Path) -> bool:
    """Whether it has the files of the tree, and no others."""
    if _unpatched_contents(store, tree, folder) != _unpatched_contents(store, tree, tree.root):
        return False
    return all(File.at(folder / name) == file for name, file in tree.changes.items())


def _unpatched_contents(store: Store, tree: Tree, folder: Path) -> dict[str, str]:
    """The hash of each file in `folder` that the tree's patches do not touch."""
    return {
        name: sha256 for name, sha256 in store.folder_contents(folder).items() if name not in tree.changes
    }


def _is_executable(path: Path) -> bool:
    return bool(path.lstat().st_mode & stat.S_IXUSR)
