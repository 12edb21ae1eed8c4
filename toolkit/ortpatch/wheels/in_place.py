"""Puts a repair into an installed ORT, and takes it out again.

One rename of the provider decides each. Before and after it, the ORT is whole and can be uninstalled.
No file is written through, as it may be a link into an installer's cache."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from ortpatch import outputs
from ortpatch.cache.store import Store
from ortpatch.errors import InputError, OrtpatchError
from ortpatch.files import digest, key_of, remove, replacing, temporary_beside
from ortpatch.records import Binary, Versioned
from ortpatch.wheels import ledgers, provenance
from ortpatch.wheels.repairs.rewriting import HELPER

ORIGINAL, JOURNAL = ".ortpatch-original", ".ortpatch-undo.json"
_ADDED = (HELPER, provenance.FILE, ORIGINAL, JOURNAL)


class Journal(Versioned):
    original_sha256: str
    repaired_sha256: str
    ledgers: dict[str, str]  # Their earlier bytes as Latin-1, by path from the provider's folder.
    written: list[str] = []  # The SHA-256 of each as we left it, by which an edit is known.


@contextmanager
def locked(store: Store, binary: Binary) -> Iterator[None]:
    folder = binary.provider.parent
    if not os.access(folder, os.W_OK):
        raise OrtpatchError(
            f"{folder} cannot be written to.", "Run this as its owner, or write a wheel without --install."
        )
    with store.lock("installed", key_of(folder.resolve())):
        yield


def is_ours(binary: Binary) -> bool:
    """Whether the provider is one that `install` put there."""
    journal = _journal(binary.provider)
    return bool(journal and journal.repaired_sha256 == binary.provider_sha256)


def copy_as_it_was(binary: Binary, destination: Path) -> None:
    shutil.copytree(binary.root, destination, ignore=shutil.ignore_patterns(*_ADDED, binary.provider.name))
    shutil.copy(_original(binary.provider), destination / binary.provider.relative_to(binary.root))


def install(provider: Path, repaired: Binary) -> None:
    undo(provider)
    for name in _ADDED:  # What is still there is not ours.
        outputs.move_aside(provider.with_name(name))
    files = {provider.with_name(n): repaired.provider.with_name(n) for n in (HELPER, provenance.FILE)}
    files[provider] = repaired.provider
    kept = dict.fromkeys(map(provider.with_name, (ORIGINAL, JOURNAL)))
    lists = ledgers.updated(provider, {**files, **kept})
    journal = Journal(
        original_sha256=digest(provider),
        repaired_sha256=repaired.provider_sha256,
        ledgers={os.path.relpath(p, provider.parent): p.read_bytes().decode("latin-1") for p in lists},
        written=[hashlib.sha256(text.encode()).hexdigest() for text in lists.values()],
    )
    try:
        _write(provider.with_name(JOURNAL), journal.model_dump_json().encode(), provider)
        for path, text in lists.items():
            _write(path, text.encode(), path)
        _keep(provider)
        for path in map(provider.with_name, (HELPER, provider.name, provenance.FILE)):
            with replacing(path) as temporary:
                shutil.copyfile(files[path], temporary)
                shutil.copymode(provider, temporary)
    except BaseException:
        undo(provider)
        raise


def undo(provider: Path) -> bool:
    """Returns whether the provider was ours. Finishes whatever an interrupted call left."""
    if not (journal := _journal(provider)):
        return False
    if is_repaired := digest(provider) == journal.repaired_sha256:
        if digest(original := _original(provider)) != journal.original_sha256:
            raise OrtpatchError(f"{original} was changed since it was kept.", "Install ORT again.")
        remove(provider.with_name(provenance.FILE))
        original.replace(provider)
    # A provider that was installed over ours may have come with a helper of its own.
    stale = _ADDED[:-1] if digest(provider) == journal.original_sha256 else (provenance.FILE, ORIGINAL)
    for path in map(provider.with_name, stale):
        with temporary_beside(path), temporary_beside(provider):  # These sweep up after a killed run.
            remove(path)
    for name, text in journal.ledgers.items():
        if (path := provider.parent / name).is_file() and JOURNAL.encode() in path.read_bytes():
            if journal.written and digest(path) not in journal.written:
                outputs.keep_copy(path, provider.parent)
            _write(path, text.encode("latin-1"), path)
    remove(provider.with_name(JOURNAL))
    return is_repaired


def _journal(provider: Path) -> Journal | None:
    file = provider.with_name(JOURNAL)
    try:
        return Journal.model_validate_json(file.read_bytes()) if file.exists() else None
    except ValidationError:
        raise InputError(
            f"{file} is damaged, or is from a newer ortpatch.", "Upgrade ortpatch, or install ORT again."
        ) from None


def _original(provider: Path) -> Path:
    if not (original := provider.with_name(ORIGINAL)).is_file():
        raise OrtpatchError(f"{original}, the unrepaired provider, is gone.", "Install ORT again.")
    return original


def _keep(provider: Path) -> None:
    with replacing(provider.with_name(ORIGINAL)) as temporary:
        try:
            os.link(provider, temporary, follow_symlinks=False)
        except OSError:  # Not every file system has hard links.
            shutil.copy2(provider, temporary, follow_symlinks=False)


def _write(path: Path, content: bytes, like: Path) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)
        shutil.copymode(like, temporary)
