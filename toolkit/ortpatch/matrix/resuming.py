"""The samples of a run that has not finished, so that the same command resumes it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from pydantic import ValidationError

from ortpatch.cache.store import Store
from ortpatch.formats.results import Sample
from ortpatch.support import progress
from ortpatch.support.files import key_of, remove, write_text

Kept = Callable[[object, Callable[[], Sample]], Sample]  # The sample of this identity, or a new one.


@contextmanager
def keeping(store: Store, key: str) -> Iterator[Kept]:
    """They outlive an interruption, and nothing else: a finished run is measured afresh."""
    folder = store.path("journals", key)

    def kept(identity: object, measure: Callable[[], Sample]) -> Sample:
        file = folder / f"{key_of(identity)}.json"
        with suppress(FileNotFoundError, ValidationError):
            return Sample.model_validate_json(file.read_bytes())
        sample = measure()
        write_text(file, sample.model_dump_json())
        return sample

    with store.lock("journals", key):
        if done := len(list(folder.glob("*.json"))):
            progress.note(f"Resuming an interrupted run, which had finished {done} sample(s).")
        yield kept
        remove(folder)
