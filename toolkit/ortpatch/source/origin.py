"""Where a source tree comes from: a ref, a clone, a folder, an archive or a named source."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ortpatch.cache.store import Store
from ortpatch.config.settings import DEFAULT_REF, GitRemote, SourceSettings
from ortpatch.fetch import archives
from ortpatch.source import checkout
from ortpatch.source.locations import Locations
from ortpatch.source.trees import Tree
from ortpatch.support import progress
from ortpatch.support.errors import InputError, suggest
from ortpatch.support.files import key_of
from ortpatch.support.paths import with_home
from ortpatch.support.redact import redact

T = TypeVar("T")
_URL = re.compile(r"\w[\w+]*://|[\w.-]+@[\w.-]+:")


@dataclass(frozen=True)
class Origin:
    label: str  # For the user.
    place: str  # Stays the same when a branch moves or a folder is edited, so that objects are reused.
    key: str  # Changes whenever the content does.
    commit: str | None
    root: Callable[[], Path]  # Deferred: a build that is cached needs only the key.
    settings: SourceSettings | None = None

    def tree(self) -> Tree:
        root = self.root()
        require_ort(root, self.label)
        return Tree(root=root)


def require_ort(folder: Path, label: str) -> None:
    if not (folder / "VERSION_NUMBER").is_file():
        raise InputError(
            f"{label} is not ORT's source: it has no VERSION_NUMBER.", "Give the top of an ORT tree."
        )


def version(tree: Tree) -> str:
    return tree.text("VERSION_NUMBER").strip()


def may_exist(locations: Locations, source: str) -> bool:
    """As far as can be told without fetching it."""
    return source in locations.matrix.sources or bool(_URL.match(source)) or locations.path(source).exists()


def locate(locations: Locations, ref: str | None, source: str | None) -> Origin:
    store = locations.index.store
    source = source and with_home(source)
    path = locations.folder / (source or "")
    named = locations.matrix.sources.get(source or "")
    if source and (named or path.is_file()):
        if ref:
            raise InputError(f"{source} is an archive, so it has no ref {ref}.", "Leave the ref out.")
        if named:
            archive = named.archive
            return _archive(
                store, source, archive.sha256, lambda: locations.archive(archive.url, archive.sha256), named
            )
        sha256 = store.digest(path)
        # A copy of a named source's archive gets that source's settings.
        same = next(
            (known for known in locations.matrix.sources.values() if known.archive.sha256 == sha256), None
        )
        return _archive(store, path.name, sha256, lambda: path, same)
    if source and path.is_dir() and not ref:
        require_ort(path, source)
        key = key_of(store.folder_contents(path))
        return Origin(path.resolve().name, str(path.resolve()), key, checkout.head(path), lambda: path)
    wanted = ref or DEFAULT_REF
    commit, _ = with_commit(locations, wanted, source, lambda commit: None)

    def export() -> Path:
        return with_commit(locations, wanted, source, lambda _: checkout.export(store, commit))[1]

    label = wanted
    if source:
        repository = path.resolve().name if path.is_dir() else redact(source)
        label = f"{wanted} of {repository}"
    return Origin(label, f"{source} {wanted}", commit, commit, export)


def with_commit(locations: Locations, ref: str, source: str | None, use: Callable[[str], T]) -> tuple[str, T]:
    """Fetches `ref` and hands its commit to `use`, once more if that finds the cache damaged."""
    remotes = locations.matrix.remotes.git
    known = {**checkout.KNOWN_COMMITS, **locations.matrix.remotes.commits}
    if source:
        if not (locations.folder / source).is_dir() and not _URL.match(source):
            raise InputError(
                f"{source} is not a folder, an archive, a URL or a named source.",
                suggest(source, locations.matrix.sources),
            )
        remotes = [GitRemote(url=source)]
    remotes = [_with_absolute_path(locations, remote) for remote in remotes]

    def attempt() -> tuple[str, T]:
        # A source that the user names may be a fork with tags of its own.
        commit = checkout.resolve(locations.index.store, remotes, ref, {} if source else known)
        if known.get(ref, commit) != commit:
            progress.note(f"{ref} is {commit[:10]} in this source, but {known[ref][:10]} upstream.")
        return commit, use(commit)

    try:
        return attempt()
    except checkout.DamagedRepositoryError:
        return attempt()


def _with_absolute_path(locations: Locations, remote: GitRemote) -> GitRemote:
    """git runs in the cache, where a relative path to a clone would lead nowhere."""
    path = locations.path(remote.url)
    return remote.model_copy(update={"url": str(path)}) if path.is_dir() else remote


def _archive(
    store: Store, label: str, sha256: str, file: Callable[[], Path], settings: SourceSettings | None
) -> Origin:
    def fill(folder: Path) -> None:
        archive = file()
        with progress.step(f"Unpacking {label}"):
            archives.extract(archive, folder)

    def root() -> Path:
        return archives.without_wrapper(store.entry("trees", key_of(sha256), fill))

    return Origin(label, sha256, sha256, settings.commit if settings else None, root, settings)
