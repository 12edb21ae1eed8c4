"""Puts a repair into an installed ORT, replaces it with another, and takes it out again.

Each takes effect with one rename of the provider. If the process is killed at any step before or after that,
the ORT still loads and can be uninstalled."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationError

from ortpatch.formats.provenance import Provenance
from ortpatch.ort import elf, provenance, repair_files, sbom
from ortpatch.ort.binary import Binary
from ortpatch.ort.installed import Install
from ortpatch.ort.record_files import RecordFile
from ortpatch.ort.repair_files import HELPER, JOURNAL, NOTICE, ORIGINAL
from ortpatch.ort.swapping import Swapper
from ortpatch.support import outputs
from ortpatch.support.errors import DiskFullError, InputError, OrtpatchError, as_ours
from ortpatch.support.files import digest, remove
from ortpatch.support.records import Versioned

_PathText = Annotated[str, Field(pattern=r"^[^\x00]*$")]
_Latin1 = Annotated[str, Field(pattern=r"^[\x00-\xff]*$")]


class Journal(Versioned):
    """What --undo needs. It lies beside the provider for as long as the repair can be undone."""

    original_sha256: str
    repaired_sha256: str
    # The earlier bytes of each RECORD as Latin-1, by its path from the provider's folder.
    record_files: dict[_PathText, _Latin1] = Field(alias="ledgers")
    replaced_sha256: str = ""  # Of the repair before this one, which stays if a run is killed.
    repaired_bytes: int = 0  # The size by which our provider is known once its bytes are damaged.


class InPlace:
    """The repair of one install. To change it, the caller must hold `swapping.locked` on its folder."""

    def __init__(self, install: Install) -> None:
        self._provider = install.provider
        self._folder = install.provider.parent
        self._original = self._folder / ORIGINAL
        self._journal_file = self._folder / JOURNAL
        self._files = Swapper(self._folder, install.record_files)
        self._hashes = install.hashes

    def can_undo(self) -> bool:
        journal = self._journal()
        return bool(journal and self._is_ours(journal) and self._has_original(journal))

    def recover(self) -> None:
        """Clears up after a killed run, another ORT that was copied over ours, or damage to our provider."""
        journal = self._journal()
        if journal and self._provider_sha256() not in (journal.repaired_sha256, journal.replaced_sha256):
            self.undo()
        elif not journal and self._is_left_over():
            for path in self._added():
                remove(path)
            self._settle()
        elif self._files.is_unfinished:
            self._settle()
        remove(self._files.partial)

    def swap_in(self, repaired: Binary) -> None:
        """Call `recover` first. A repair that is there works until the provider is renamed."""
        assert repaired.library_id
        is_first = not self._has_repair()
        helper_by_id = self._folder / repair_files.name_with_id(repaired.library_id)
        if is_first:  # With no repair there, a file under one of our names is the user's.
            for path in self._added():
                outputs.move_aside(path)
        journal = self._next_journal(repaired) if is_first or self._journal_file.exists() else None
        try:
            self._files.announce([helper_by_id, *self._added()])
            if journal:
                self._files.put(self._journal_file, journal.model_dump_json().encode(), self._provider)
            if is_first:
                self._files.link(self._original, self._provider)
            self._put_repair(repaired, helper_by_id)
            self._settle()
        except BaseException:
            if is_first:
                self.undo()
            raise

    def _put_repair(self, repaired: Binary, helper_by_id: Path) -> None:
        record = provenance.read(repaired)
        assert record
        helper = self._folder / HELPER
        # The provider must load after every step. It needs a file of each helper's name, and an earlier
        # repair's provider may need the earlier library under the plain name until it is replaced itself.
        if helper.exists():
            order = (helper_by_id, self._provider, helper)
        else:
            order = (helper_by_id, helper, self._provider)
        for path in order:
            self._files.put(path, repaired.provider.with_name(path.name), self._provider)
        for earlier in set(repair_files.helpers_in(self._folder)) - {helper_by_id, helper}:
            remove(earlier)
        notice = repaired.provider.with_name(NOTICE).read_bytes()
        self._files.put(self._folder / NOTICE, notice, self._provider)
        for path in self._described_in():
            content = provenance.dump(record) if path.name == provenance.FILE else sbom.dump(record)
            self._files.put(path, content, path)
        self._files.put(self._folder / provenance.FILE, provenance.dump(record), self._provider)

    def drop_backup(self) -> None:
        if self._journal_file.exists():
            self._files.announce([])
            remove(self._original)
            remove(self._journal_file)
            self._settle()

    def undo(self) -> bool:
        """Returns whether the provider was ours. Finishes whatever an interrupted call left."""
        journal = self._journal()
        if not journal:
            self.recover()
            return False
        is_ours = self._is_ours(journal)
        if is_ours and not self._has_original(journal):
            raise OrtpatchError(
                f"{self._original}, the unrepaired provider, is gone or was changed.",
                f"Install the package in {self._folder} again.",
            )
        if not is_ours and self._has_repair():
            raise InputError(
                f"{self._provider} has a repair, but is not the provider that --install put there.",
                f"Install its package again, or delete {ORIGINAL} and {JOURNAL} beside it.",
            )
        # These steps need no space and free the most, so on a full disk they make room for the rest. After a
        # kill, the journal beside an unrepaired provider tells `recover` to finish.
        if is_ours:
            self._original.replace(self._provider)
        for path in set(self._added()) - {self._journal_file}:
            remove(path)
        try:
            with as_ours():
                self._restore_record_files(journal)
        except DiskFullError as error:
            raise OrtpatchError(
                f"{self._provider} has no repair now, but the disk is too full to restore its RECORD.",
                "Free 1 MB, and run `ortpatch hotfix --undo` again. A program that has ORT loaded keeps the "
                "repaired provider on the disk until it ends.",
            ) from error
        return is_ours

    def _restore_record_files(self, journal: Journal) -> None:
        """The last step of `undo`, which takes the journal along."""
        # A RECORD that does not list the journal was written by a later installation, and is left as it is.
        earlier = {
            record_file: self._earlier(record_file, journal)
            for record_file in self._files.record_files
            if record_file.lists(self._journal_file)
        }
        for record_file, content in earlier.items():
            present = record_file.file.read_bytes()
            if self._without_ours(record_file, present) != self._without_ours(record_file, content):
                outputs.keep_copy(record_file.file, self._folder)
        files = Swapper(self._folder, list(earlier))
        files.announce([])
        # Each RECORD is restored in two steps, so that it lists these two files for as long as they exist.
        for record_file, content in earlier.items():
            remaining = {record_file.name_of(path): None for path in (files.partial, self._journal_file)}
            files.rewrite(record_file, record_file.changed(content, remaining))
        remove(self._journal_file)
        remove(files.partial)
        for record_file, content in earlier.items():
            files.rewrite(record_file, content)

    def _next_journal(self, repaired: Binary) -> Journal:
        journal = self._journal()
        present = self._hashes.learn(self._provider)
        texts = {
            self._key(record_file): self._earlier(record_file, journal).decode("latin-1")
            for record_file in self._files.record_files
        }
        return Journal(
            original_sha256=journal.original_sha256 if journal else present,
            repaired_sha256=repaired.provider_sha256,
            record_files=texts,
            replaced_sha256=present if journal else "",
            repaired_bytes=repaired.provider.stat().st_size,
        )

    def _earlier(self, record_file: RecordFile, journal: Journal | None) -> bytes:
        """Its bytes from before the first repair."""
        kept = journal.record_files if journal else {}
        for name, text in kept.items():
            if text and (self._folder / name).resolve() == record_file.file:
                return text.encode("latin-1")
        return record_file.file.read_bytes()

    def _key(self, record_file: RecordFile) -> str:
        return os.path.relpath(record_file.file, self._folder.resolve())

    def _without_ours(self, record_file: RecordFile, content: bytes) -> list[bytes]:
        ours = [self._provider, self._files.partial, *self._added()]
        return record_file.changed(content, {}, [*map(record_file.name_of, ours)]).splitlines()

    def _added(self) -> list[Path]:
        """Every file of ours that is, or is listed as being, beside the provider."""
        helpers: list[str] = []
        for record_file in self._files.record_files:
            helpers += [Path(name).name for name in record_file.names() if repair_files.is_helper(name)]
        helpers += [path.name for path in repair_files.helpers_in(self._folder)]
        names = dict.fromkeys([HELPER, *helpers, NOTICE, provenance.FILE, ORIGINAL, JOURNAL])
        return [self._folder / name for name in names]

    def _described_in(self) -> list[Path]:
        """The files in `.dist-info` that describe the repair, if the wheel came with one."""
        if self._journal_file.exists():  # A journal is started only for an ORT that came unrepaired.
            return []
        files = []
        for record_file in self._files.record_files:
            files += [record_file.file.parent / name for name in (provenance.FILE, sbom.FILE)]
        return [file for file in files if file.exists()]

    def _settle(self) -> None:
        """Makes each RECORD true of our files, as they are now."""
        unhashed = [self._original, self._journal_file]
        hashed = []
        if self._has_repair():
            self._hashes.learn(self._provider)  # Once, for every RECORD and for the check in place.
            hashed = [self._provider, *self._described_in()]
        hashed += [path for path in self._added() if path not in unhashed]
        self._files.settle(hashed, unhashed, self._hashes.of)

    def _has_repair(self) -> bool:
        level, _ = repair_files.repair_of(elf.linkage(self._provider).imports)
        return level is not None

    def _provider_sha256(self) -> str | None:
        return self._hashes.learn(self._provider) if self._provider.exists() else None

    def _is_ours(self, journal: Journal) -> bool:
        """Whether the provider is the one that we put there, even if lost, damaged or stripped since.

        Another ORT's provider that was copied over ours is whole and has other code, and must be kept.
        """
        present = self._provider_sha256()
        if present == journal.original_sha256:
            return False
        if present in (None, journal.repaired_sha256, journal.replaced_sha256):
            return True
        if elf.is_cut_short(self._provider) or self._provider.stat().st_size == journal.repaired_bytes:
            return True
        is_comparable = self._has_repair() and self._has_original(journal)
        return is_comparable and elf.have_same_code(self._provider, self._original)

    def _is_left_over(self) -> bool:
        """Whether the files beside an unrepaired provider are those of a repair that it replaced."""
        try:
            library = Provenance.model_validate_json((self._folder / provenance.FILE).read_bytes()).library
        except (OSError, ValidationError):
            return False
        helpers = repair_files.helpers_in(self._folder)
        if not library or any(digest(helper) != library.sha256 for helper in helpers):
            return False
        return not self._has_repair()

    def _has_original(self, journal: Journal) -> bool:
        return self._original.is_file() and self._hashes.learn(self._original) == journal.original_sha256

    def _journal(self) -> Journal | None:
        if not self._journal_file.exists():
            return None
        cure = f"Install the package in {self._folder} again."
        return Journal.from_file(self._journal_file, "the journal of --install", cure)
