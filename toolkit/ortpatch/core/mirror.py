"""Makes a folder match a patched tree."""

import hashlib
import shutil
from pathlib import Path

from ortpatch.core.files import remove
from ortpatch.core.records import Tree
from ortpatch.core.store import Store


def mirror(store: Store, tree: Tree, destination: Path) -> None:
    """Files that are right already keep their times, so a build compiles only what differs."""
    destination.mkdir(parents=True, exist_ok=True)
    wanted = store.folder_contents(tree.root)
    for name, content in tree.changes.items():
        wanted.pop(name, None)
        if content is not None:
            wanted[name] = hashlib.sha256(content).hexdigest()
    present = store.folder_contents(destination)
    for name in present.keys() - wanted.keys():
        (destination / name).unlink()
    for name in (name for name, content in wanted.items() if present.get(name) != content):
        target = destination / name
        remove(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        if (changed := tree.changes.get(name)) is not None:
            target.write_bytes(changed)
        else:
            shutil.copy(tree.root / name, target, follow_symlinks=False)
