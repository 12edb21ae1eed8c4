"""Reads whether a file gives each of its frontend graphs the SM version before the frontend asks for it."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from ortpatch.source import cpp
from ortpatch.source.trees import Tree

CALL = "set_sm_version"
FILES = tuple(f"onnxruntime/core/providers/cuda/nn/{name}.cc" for name in ("conv", "conv_transpose"))
ATTENTION_FILE = "onnxruntime/contrib_ops/cuda/bert/cudnn_fmha/cudnn_flash_attention.cc"
# Matches the member access in `a.b` and `a->b`.
_DOT = r"\s*(?:\.|->)\s*"
# The frontend takes 0 and negative versions for unset, so a call with one of those does not count.
_CALL = re.compile(rf"{_DOT}{CALL}\s*\((?!\s*(0|-\s*\d+)\s*\))")
# The ways of making a graph that can be followed: `name = ...graph::Graph...(...);` and `graph::Graph name;`.
_CREATION = re.compile(
    rf"\b(\w+(?:{_DOT}\w+)*)\s*=[^;{{}}=]*\bgraph::Graph\b[\s>]*\([^;]*;|\bgraph::Graph\s+(\w+)\s*(?:\{{\}})?;"
)
# Any way of making one.
_CONSTRUCTION = r"(?:\bnew\s+|\bmake_\w+\s*<\s*)[\w:]*graph::Graph\b|\bgraph::Graph\s+\w+\s*[={(]"
# The methods in which the frontend queries the device, unless it has the SM version by then.
_QUERYING = re.compile(rf"{_DOT}(?:check_support|build_plans?\w*|build)\s*\(")
_MOST_USES = 100  # Each is held against every other, so the time grows with their square.


class Reading(NamedTuple):
    present: bool | None  # None if reading cannot tell.
    why: str = ""  # Continues a sentence that starts with the file's name.


def in_tree(tree: Tree, files: Iterable[str] = FILES) -> Reading:
    readings = {PurePosixPath(name).name: read(tree.text(name)) for name in files}
    return _worst(Reading(present, f"{name} {why}") for name, (present, why) in readings.items())


def read(text: str) -> Reading:
    # Long comments leave long blanks, and a pattern that starts with a blank takes their square in time.
    code = re.sub(r"\s+", lambda blank: "\n" if "\n" in blank[0] else " ", cpp.live_code(text))
    graphs = list(_CREATION.finditer(code))
    uses = [*graphs, *_QUERYING.finditer(code)]
    if len(uses) + code.count(CALL) > _MOST_USES:
        return Reading(None, "works on graphs in more places than ortpatch follows")
    functions = {cpp.function_around(code, match.start()) for match in uses}

    def counts(match: re.Match[str]) -> bool:
        # A function that this file never calls counts only where it does all of the file's work on graphs.
        return len(functions) == 1 or cpp.may_run(code, match.start())

    graphs = [made for made in graphs if counts(made)]
    if not graphs:
        return Reading(None, "makes no graph in a way that ortpatch can follow")
    readings = [_follow(code, made) for made in graphs]
    # A graph may also be made in a way that was not followed.
    names = "|".join(map(_name, graphs))
    for other in re.finditer(rf"{_CONSTRUCTION}|\b({names})\s*(=(?!=|\s*nullptr)|\.reset\(\s*\w)", code):
        is_followed = any(made.start() <= other.start() < made.end() for made in graphs)
        if not is_followed and counts(other):
            readings.append(Reading(None, "also makes a graph in a way that ortpatch cannot follow"))
    return _worst(readings)


def _name(made: re.Match[str]) -> str:
    """A pattern for the expression that holds the graph."""
    return r"\s*".join(map(re.escape, re.findall(r"\w+|\.|->", made[1] or made[2])))


def _worst(readings: Iterable[Reading]) -> Reading:
    """One graph without the fix is enough for the fault."""
    return min(readings, key=lambda reading: (False, None, True).index(reading.present))


def _follow(code: str, made: re.Match[str]) -> Reading:
    """Follows one graph from where it is made to the first method that would query the device."""
    function = cpp.function_around(code, made.start())

    def in_same_function(match: re.Match[str]) -> bool:
        return cpp.function_around(code, match.start()) == function

    deadline = next((q.start() for q in _QUERYING.finditer(code, made.end()) if in_same_function(q)), None)
    stretch = code[made.end() : deadline]
    graph = _name(made)
    aliases = re.findall(rf"\b(\w+)\s*=\s*\*?\s*{graph}(?:\.get\(\))?\s*;", stretch)
    graph = f"(?:{'|'.join([graph, *aliases])})"
    handed_on = re.search(rf"[(,]\s*[*&]?\s*{graph}(\.get\(\))?\s*[,)]", stretch)
    for call in _CALL.finditer(stretch[: handed_on.start() if handed_on else None]):
        start = cpp.statement_start(stretch, call.start())
        # A statement of the graph's own, on the straight path from where it is made.
        receiver = rf"\s*{graph}({_DOT}graph)?({_DOT}set_\w+\s*\([^;]*\))?"
        if re.fullmatch(receiver, stretch[start : call.start()]) and cpp.runs_straight(stretch[:start]):
            return Reading(True, f"calls {CALL} on each graph as it is made")
    for call in _CALL.finditer(code):
        if in_same_function(call):
            may_be_in_time = deadline is None or call.start() < deadline
        else:
            may_be_in_time = cpp.may_run(code, call.start())
        if may_be_in_time:
            return Reading(None, f"calls {CALL} where reading cannot tell whether it runs in time")
    if deadline and handed_on:
        return Reading(None, f"hands its graph to other code, which may call {CALL}")
    return Reading(False, f"has no call of {CALL} that runs before check_support")
