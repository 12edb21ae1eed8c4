"""Changes to a provider that need no compile of ORT. A new one is a module here, listed in `REPAIRS`."""

from typing import Protocol

from ortpatch.fetch.index import Index
from ortpatch.records import Behaviour, Binary
from ortpatch.wheels.repairs import query_cache
from ortpatch.wheels.repairs.rewriting import Rewrite


class Repair(Protocol):
    NAME: str

    def needed(self, counts: Behaviour) -> bool: ...

    def present(self, binary: Binary) -> bool: ...

    def rewrite(self, index: Index, binary: Binary) -> Rewrite:
        """What to change in this provider. Raises if it cannot be repaired."""

    def prove(self, before: Behaviour, after: Behaviour) -> str:
        """What the counts show. Raises if the repair did not work."""


REPAIRS: dict[str, Repair] = {query_cache.NAME: query_cache}
