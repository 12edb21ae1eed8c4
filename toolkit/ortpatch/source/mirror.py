"""Makes a folder match a patched tree."""

import shutil
from pathlib import Path

from ortpatch.cache.store import Store
from ortpatch.source.trees import File, Tree
from ortpatch.support.files import remove


def mirror(store: Store, tree: Tree, destination: Path) -> None:
    """Files that are right already keep their times, so a build compiles only what differs."""
    destination.mkdir(parents=True, exist_ok=True)
    unchanged = {
        n: content for n, content in store.folder_contents(tree.root).items() if n not in tree.changes
    }
    changed = {name: file for name, file in tree.changes.items() if file}
    present = store.folder_contents(destination)
    for name in present.keys() - unchanged.keys() - changed.keys():
        (destination / name).unlink()
    for name, content in unchanged.items():
        source, target = tree.root / name, destination / name
        if present.get(name) != content or (source.lstat().st_mode ^ target.lstat().st_mode) & 0o100:
            remove(target)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target, follow_symlinks=False)
    for name, file in changed.items():
        if File.at(destination / name) != file:
            remove(destination / name)
            file.create(destination / name)


def is_mirror(store: Store, tree: Tree, folder: Path) -> bool:
    """Whether it has the files of the tree, and no others."""
    present, wanted = (
        {name: content for name, content in store.folder_contents(root).items() if name not in tree.changes}
        for root in (folder, tree.root)
    )
    return present == wanted and all(File.at(folder / name) == file for name, file in tree.changes.items())
