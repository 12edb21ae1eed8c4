"""The samples of a run that has not finished, so that the same command resumes it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from ortpatch.cache.store import Store
from ortpatch.formats.results import Sample
from ortpatch.support import progress
from ortpatch.support.files import key_of, remove, write_text
from ortpatch.support.printable import plural


@dataclass(frozen=True)
class Journal:
    folder: Path

    def sample(self, identity: object, measure: Callable[[], Sample]) -> Sample:
        """The sample that an interrupted run stored under this identity, or else a new one."""
        file = self.folder / f"{key_of(identity)}.json"
        with suppress(FileNotFoundError, ValidationError):
            return Sample.model_validate_json(file.read_bytes())
        sample = measure()
        write_text(file, sample.model_dump_json())
        return sample


@contextmanager
def open_journal(store: Store, key: str) -> Iterator[Journal]:
    """The journal is removed when the block ends normally, so a finished run is measured afresh next time."""
    folder = store.path("journals", key)
    with store.lock("journals", key):
        done = len(list(folder.glob("*.json")))
        if done:
            progress.note(f"Resuming an interrupted run, which had finished {plural(done, 'sample')}.")
        yield Journal(folder)
        remove(folder)
