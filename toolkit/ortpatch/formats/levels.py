"""The levels of the hotfix."""

from typing import Literal, get_args

Speed = Literal["fast", "fastest"]  # The levels of the speed repair.
Level = Literal["queries", Speed]  # What a hotfix repairs.
LEVELS: tuple[Level, ...] = get_args(Level)
SPEED_VARIABLE = "ORTPATCH_SPEED"


def hotfix_name(level: Level) -> str:
    return "hotfix" if level == "queries" else f"hotfix-{level}"
