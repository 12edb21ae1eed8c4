"""Puts a repair into an installed ORT, replaces it with another, and takes it out again.

One rename of the provider decides each. Before and after it, the ORT loads and can be uninstalled."""

import os
from pathlib import Path

from pydantic import Field, ValidationError

from ortpatch.formats.provenance import Provenance
from ortpatch.ort import elf, provenance, repair_files, sbom
from ortpatch.ort.binary import Binary
from ortpatch.ort.installed import Install
from ortpatch.ort.record_files import RecordFile
from ortpatch.ort.repair_files import HELPER, JOURNAL, NOTICE, ORIGINAL
from ortpatch.ort.swapping import Swapper
from ortpatch.support import outputs
from ortpatch.support.errors import InputError, OrtpatchError
from ortpatch.support.files import digest, remove
from ortpatch.support.records import Versioned


class Journal(Versioned):
    """It is there for as long as the repair can be undone."""

    original_sha256: str
    repaired_sha256: str
    # The earlier bytes of each RECORD as Latin-1, by its path from the provider's folder.
    record_files: dict[str, str] = Field(alias="ledgers")
    replaced_sha256: str = ""  # Of the repair before this one, which stays if a run is killed.
    repaired_bytes: int = 0


class InPlace:
    """Its caller holds the folder's lock to change it."""

    def __init__(self, install: Install) -> None:
        self._provider, self._folder = install.provider, install.provider.parent
        self._original, self._journal_file = self._folder / ORIGINAL, self._folder / JOURNAL
        self._files = Swapper(self._folder, install.record_files)

    def can_undo(self) -> bool:
        journal = self._journal()
        return bool(journal and self._is_ours(journal) and self._has_original(journal))

    def recover(self) -> None:
        """Clears up after a killed run, another ORT that was copied over ours, or damage to our provider."""
        journal = self._journal()
        if journal and self._digest() not in (journal.repaired_sha256, journal.replaced_sha256):
            self.undo()
        elif not journal and self._is_left_over():
            for path in self._added():
                remove(path)
            self._settle()
        elif self._files.is_unfinished:
            self._settle()
        remove(self._files.partial)

    def install(self, repaired: Binary) -> None:
        """Call `recover` first. A repair that is there works until the provider is renamed."""
        assert repaired.library_id
        is_first = not self._has_repair()
        own = self._folder / repair_files.own_name(repaired.library_id)
        for path in self._added() if is_first else ():  # What is there is not ours.
            outputs.move_aside(path)
        journal = self._next_journal(repaired) if is_first or self._journal_file.exists() else None
        try:
            self._files.announce([own, *self._added()])
            if journal:
                self._files.put(self._journal_file, journal.model_dump_json().encode(), self._provider)
            if is_first:
                self._files.link(self._original, self._provider)
            self._put_repair(repaired, own)
            self._settle()
        except BaseException:
            if is_first:
                self.undo()
            raise

    def _put_repair(self, repaired: Binary, own: Path) -> None:
        helper, made = self._folder / HELPER, provenance.read(repaired)
        assert made
        for path in (own, self._provider, helper) if helper.exists() else (own, helper, self._provider):
            self._files.put(path, repaired.provider.with_name(path.name), self._provider)
        for earlier in set(repair_files.helpers_in(self._folder)) - {own, helper}:
            remove(earlier)
        self._files.put(
            self._folder / NOTICE, repaired.provider.with_name(NOTICE).read_bytes(), self._provider
        )
        for path in self._described_in():
            self._files.put(path, (provenance if path.name == provenance.FILE else sbom).dump(made), path)
        self._files.put(self._folder / provenance.FILE, provenance.dump(made), self._provider)

    def drop_backup(self) -> None:
        if self._journal_file.exists():
            self._files.announce([])
            remove(self._original)
            remove(self._journal_file)
            self._settle()

    def undo(self) -> bool:
        """Returns whether the provider was ours. Finishes whatever an interrupted call left."""
        if not (journal := self._journal()):
            self.recover()
            return False
        if (is_ours := self._is_ours(journal)) and not self._has_original(journal):
            raise OrtpatchError(
                f"{self._original}, the unrepaired provider, is gone or was changed.",
                f"Install the package in {self._folder} again.",
            )
        if not is_ours and self._has_repair():
            raise InputError(
                f"{self._provider} has a repair, but is not the provider that --install put there.",
                f"Install its package again, or delete {ORIGINAL} and {JOURNAL} beside it.",
            )
        record_files = [
            one for one in self._files.record_files if one.name_of(self._journal_file) in one.names()
        ]
        files, earlier = (
            Swapper(self._folder, record_files),
            {one: self._earlier(one, journal) for one in record_files},
        )
        for record_file, content in earlier.items():
            if self._without_ours(record_file, record_file.file.read_bytes()) != self._without_ours(
                record_file, content
            ):
                outputs.keep_copy(record_file.file, self._folder)
        files.announce([])
        remove(self._folder / provenance.FILE)
        if is_ours:
            self._original.replace(self._provider)
        for path in set(self._added()) - {self._journal_file}:
            remove(path)
        for record_file, content in earlier.items():
            still = dict.fromkeys(map(record_file.name_of, (files.partial, self._journal_file)))
            files.rewrite(record_file, record_file.changed(content, still))
        remove(self._journal_file)
        remove(files.partial)
        for record_file, content in earlier.items():
            files.rewrite(record_file, content)
        return is_ours

    def _next_journal(self, repaired: Binary) -> Journal:
        journal, present = self._journal(), digest(self._provider)
        texts = {
            self._key(one): self._earlier(one, journal).decode("latin-1") for one in self._files.record_files
        }
        return Journal(
            original_sha256=journal.original_sha256 if journal else present,
            repaired_sha256=repaired.provider_sha256,
            record_files=texts,
            replaced_sha256=present if journal else "",
            repaired_bytes=repaired.provider.stat().st_size,
        )

    def _earlier(self, record_file: RecordFile, journal: Journal | None) -> bytes:
        kept = journal.record_files if journal else {}
        found = (text for name, text in kept.items() if (self._folder / name).resolve() == record_file.file)
        return next((text.encode("latin-1") for text in found), None) or record_file.file.read_bytes()

    def _key(self, record_file: RecordFile) -> str:
        return os.path.relpath(record_file.file, self._folder.resolve())

    def _without_ours(self, record_file: RecordFile, content: bytes) -> list[bytes]:
        ours = [self._provider, self._files.partial, *self._added()]
        return record_file.changed(content, {}, [*map(record_file.name_of, ours)]).splitlines()

    def _added(self) -> list[Path]:
        """Every file of ours that is, or is listed as being, beside the provider."""
        listed = (Path(name).name for record_file in self._files.record_files for name in record_file.names())
        helpers = [
            *filter(repair_files.is_helper, listed),
            *(path.name for path in repair_files.helpers_in(self._folder)),
        ]
        names = dict.fromkeys([HELPER, *helpers, NOTICE, provenance.FILE, ORIGINAL, JOURNAL])
        return [self._folder / name for name in names]

    def _described_in(self) -> list[Path]:
        """Where a wheel that came with a repair describes it."""
        if self._journal_file.exists():  # Then it came with none.
            return []
        infos = [record_file.file.parent for record_file in self._files.record_files]
        return [
            info / name for info in infos for name in (provenance.FILE, sbom.FILE) if (info / name).exists()
        ]

    def _settle(self) -> None:
        plain = [self._original, self._journal_file]
        changed = [self._provider, *self._described_in()] if self._has_repair() else []
        self._files.settle([*changed, *(path for path in self._added() if path not in plain)], plain)

    def _has_repair(self) -> bool:
        return bool(repair_files.repair_of(elf.linkage(self._provider).imports)[0])

    def _digest(self) -> str | None:
        return digest(self._provider) if self._provider.exists() else None

    def _is_ours(self, journal: Journal) -> bool:
        """Ours may have been lost, damaged or stripped. Another ORT's is whole, and has other code."""
        if (present := self._digest()) == journal.original_sha256:
            return False
        if present in (None, journal.repaired_sha256, journal.replaced_sha256):
            return True
        if elf.is_cut_short(self._provider) or self._provider.stat().st_size == journal.repaired_bytes:
            return True
        is_comparable = self._has_repair() and self._has_original(journal)
        return is_comparable and elf.code_digest(self._provider) == elf.code_digest(self._original)

    def _is_left_over(self) -> bool:
        """Whether the files beside an unrepaired provider are those of a repair that it replaced."""
        try:
            library = Provenance.model_validate_json((self._folder / provenance.FILE).read_bytes()).library
        except (OSError, ValidationError):
            return False
        helpers = repair_files.helpers_in(self._folder)
        return (
            bool(library and all(digest(one) == library.sha256 for one in helpers)) and not self._has_repair()
        )

    def _has_original(self, journal: Journal) -> bool:
        return self._original.is_file() and digest(self._original) == journal.original_sha256

    def _journal(self) -> Journal | None:
        file, cure = self._journal_file, f"Install the package in {self._folder} again."
        return Journal.from_file(file, "the journal of --install", cure) if file.exists() else None
