"""Writes a tree's changes into its own folder: all of them, or none."""

import os
import shutil
import stat
from contextlib import ExitStack, suppress
from pathlib import Path

from ortpatch.source.trees import File, Tree
from ortpatch.support import progress
from ortpatch.support.files import temporary_beside


def write(tree: Tree) -> None:
    """Each new file, and a copy of each old one, is ready before the first rename."""
    if not tree.changes:
        return
    # Deletions come first, since a folder may take a file's place, or a file a folder's.
    names = sorted(tree.changes, key=lambda name: (bool(tree.changes[name]), name))
    with temporary_beside(tree.root / "ortpatch") as stage, ExitStack() as undo:
        stage.mkdir()
        for number, name in enumerate(names):
            _prepare(tree, name, stage / f"new{number}", stage / f"old{number}")
        for number, name in enumerate(names):
            path = tree.root / name
            new = stage / f"new{number}"
            old = stage / f"old{number}"
            if tree.changes[name]:
                _make_folder(path.parent, undo)
                undo.callback(_put_back, old, path, new)
                new.replace(path)
            else:
                undo.callback(_put_back, old, path, path)
                path.unlink(missing_ok=True)
                _remove_empty_folders(path.parent, tree.root, undo)
        undo.pop_all()


def _prepare(tree: Tree, name: str, new: Path, old: Path) -> None:
    """Writes the new file to `new` and a copy of the old one to `old`, with the old one's owner and mode."""
    path = tree.root / name
    file = tree.changes[name]
    before = Tree(root=tree.root).file(name)
    # A file that is new takes the owner of the nearest folder that exists.
    like = path.lstat() if before else next(folder for folder in path.parents if folder.is_dir()).stat()
    if before:
        shutil.copy2(path, old, follow_symlinks=False)
        _copy_owner(old, like)
    if not file:
        return
    file.create(new)
    if not _copy_owner(new, like) and before:
        progress.note(f"{name} now belongs to you, as only root can give it back to its owner.")
    if before and "link" not in (before.kind, file.kind):
        new.chmod(_mode(stat.S_IMODE(like.st_mode), before, file))


def _mode(old: int, before: File, after: File) -> int:
    if before.kind == after.kind:
        return old
    if after.kind == "executable":
        return old | (old & 0o444) >> 2  # Whoever may read it may run it.
    return old & ~0o111


def _copy_owner(path: Path, like: os.stat_result) -> bool:
    """Gives it the owner and the group of `like`, as far as this user may. True if it has the owner."""
    for owner in (like.st_uid, -1):
        with suppress(OSError):
            os.lchown(path, owner, like.st_gid)
            break
    return path.lstat().st_uid == like.st_uid


def _put_back(old: Path, path: Path, still_there_if_untouched: Path) -> None:
    """Undoes one rename or deletion. It is registered first, so that step may never have happened."""
    if os.path.lexists(still_there_if_untouched):
        return
    if os.path.lexists(old):
        old.replace(path)
    else:
        path.unlink(missing_ok=True)


def _make_folder(folder: Path, undo: ExitStack) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent, undo)
        folder.mkdir()
        undo.callback(folder.rmdir)
        _copy_owner(folder, folder.parent.stat())


def _remove_empty_folders(folder: Path, root: Path, undo: ExitStack) -> None:
    with suppress(OSError):  # It holds something.
        while folder != root:
            folder.rmdir()
            undo.callback(_make_folder, folder, ExitStack())
            folder = folder.parent
