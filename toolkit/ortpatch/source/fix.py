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
_OF = r"\s*(?:\.|->)\s*"
_CALL = re.compile(rf"{_OF}{CALL}\s*\((?!\s*(0|-\s*\d+)\s*\))")  # The frontend takes those values for unset.
_CREATION = re.compile(
    rf"\b(\w+(?:{_OF}\w+)*)\s*=[^;{{}}=]*\bgraph::Graph\b[\s>]*\([^;]*;|\bgraph::Graph\s+(\w+)\s*(?:\{{\}})?;"
)
_CONSTRUCTION = r"(?:\bnew\s+|\bmake_\w+\s*<\s*)[\w:]*graph::Graph\b|\bgraph::Graph\s+\w+\s*[={(]"
_QUERYING = re.compile(rf"{_OF}(?:check_support|build_plans?\w*|build)\s*\(")


class Reading(NamedTuple):
    present: bool | None  # None if reading cannot tell.
    why: str = ""  # Continues a sentence that starts with the file's name.


def in_tree(tree: Tree, files: Iterable[str] = FILES) -> Reading:
    readings = {PurePosixPath(name).name: read(tree.text(name)) for name in files}
    return _worst(Reading(present, f"{name} {why}") for name, (present, why) in readings.items())


def read(text: str) -> Reading:
    code = cpp.live_code(text)
    graphs = list(_CREATION.finditer(code))
    # A function that this file never calls counts only where it does all of the file's work on graphs.
    functions = {cpp.function_around(code, found.start()) for found in (*graphs, *_QUERYING.finditer(code))}
    graphs = [made for made in graphs if len(functions) == 1 or cpp.may_run(code, made.start())]
    if not graphs:
        return Reading(None, "makes no graph in a way that ortpatch can follow")
    readings = [_follow(code, made) for made in graphs]
    # A graph may also be made in a way that was not followed.
    names = "|".join(map(_name, graphs))
    for other in re.finditer(rf"{_CONSTRUCTION}|\b({names})\s*(=(?!=|\s*nullptr)|\.reset\(\s*\w)", code):
        is_followed = any(made.start() <= other.start() < made.end() for made in graphs)
        if not is_followed and (len(functions) == 1 or cpp.may_run(code, other.start())):
            readings.append(Reading(None, "also makes a graph in a way that ortpatch cannot follow"))
    return _worst(readings)


def _name(made: re.Match[str]) -> str:
    """A pattern for the expression that holds the graph."""
    return r"\s*".join(map(re.escape, re.findall(r"\w+|\.|->", made[1] or made[2])))


def _worst(readings: Iterable[Reading]) -> Reading:
    """One graph without the fix is enough for the fault."""
    return min(readings, key=lambda reading: (False, None, True).index(reading.present))


def _follow(code: str, made: re.Match[str]) -> Reading:
    function = cpp.function_around(code, made.start())

    def is_beside(found: re.Match[str]) -> bool:
        return cpp.function_around(code, found.start()) == function

    deadline = next((q.start() for q in _QUERYING.finditer(code, made.end()) if is_beside(q)), None)
    stretch = code[made.end() : deadline]
    graph = _name(made)
    aliases = re.findall(rf"(\w+)\s*=\s*\*?\s*{graph}(?:\.get\(\))?\s*;", stretch)
    graph = f"(?:{'|'.join([graph, *aliases])})"
    handed_on = re.search(rf"[(,]\s*[*&]?\s*{graph}(\.get\(\))?\s*[,)]", stretch)
    for call in _CALL.finditer(stretch[: handed_on.start() if handed_on else None]):
        start = cpp.statement_start(stretch, call.start())
        # A statement of the graph's own, on the straight path from where it is made.
        receiver = rf"\s*{graph}({_OF}graph)?({_OF}set_\w+\s*\([^;]*\))?"
        if re.fullmatch(receiver, stretch[start : call.start()]) and cpp.runs_straight(stretch[:start]):
            return Reading(True, f"calls {CALL} on each graph as it is made")
    for call in _CALL.finditer(code):
        is_in_time = deadline is None or call.start() < deadline
        if is_in_time if is_beside(call) else cpp.may_run(code, call.start()):
            return Reading(None, f"calls {CALL} where reading cannot tell whether it runs in time")
    if deadline and handed_on:
        return Reading(None, f"hands its graph to other code, which may call {CALL}")
    return Reading(False, f"has no call of {CALL} that runs before check_support")
