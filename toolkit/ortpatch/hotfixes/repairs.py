"""Changes to a provider that need no compile of ORT. A new one is a module here, listed in `REPAIRS`."""

from typing import Protocol

from ortpatch.formats.levels import Level
from ortpatch.hotfixes import query_cache
from ortpatch.hotfixes.library import Library
from ortpatch.hotfixes.speed import SpeedRepair
from ortpatch.measure.behaviour import Behaviour
from ortpatch.ort.binary import Binary


class Repair(Protocol):
    def needed(self, counts: Behaviour) -> bool: ...

    def library(self, binary: Binary) -> Library:
        """What this provider needs. Raises if it cannot be repaired."""

    def prove(self, before: Behaviour, after: Behaviour) -> str:
        """What the counts show. Raises if the repair did not work."""


# By level. Each includes those before it.
REPAIRS: dict[Level, Repair] = {
    "queries": query_cache,
    "fast": SpeedRepair("fast"),
    "fastest": SpeedRepair("fastest"),
}
