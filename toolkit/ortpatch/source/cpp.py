"""Just enough reading of C++ to tell code that is compiled from code that is not."""

import re
from functools import lru_cache

_COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]*|/\*.*?\*/|R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|(?<![0-9a-fA-F])'(?:\\.|[^'\\\n])*'""",
    re.DOTALL,
)
_CONDITIONAL = re.compile(r"\s*#\s*(if|ifdef|ifndef|elif|else|endif)\b(.*)")
_CONSTANTS = {"0": False, "false": False, "1": True, "true": True, "": True}
_STATEMENT_END = re.compile(r"[;{}]|^[^\S\n]*#.*$", re.MULTILINE)
_DEEPEST_FUNCTION = 50  # In namespaces and classes.
_CONTROL = re.compile(r"\b(if|for|while|switch|catch|try|do|else|namespace|class|struct|extern)\b")


def live_code(text: str) -> str:
    """Without comments, literals, and branches such as `#if 0`. Other conditions stay, with their lines."""
    code = _COMMENT_OR_LITERAL.sub(" ", re.sub(r"\\\r?\n", "", text))
    lines = []
    # A list for each open #if, with an item for each of its branches so far: True if that branch is
    # compiled, False if it is not, and None if that depends on a macro.
    nesting: list[list[bool | None]] = []
    for line in code.splitlines():
        directive = _CONDITIONAL.match(line)
        if directive and directive[1].startswith("if"):
            nesting.append([])
        if directive and nesting:
            branches = nesting[-1]
            if directive[1] == "endif":
                nesting.pop()
            else:
                branches.append(False if True in branches else _value(directive[1], directive[2]))
            # A directive stays only if its #if depends on a macro, and is not itself in dead code.
            enclosing = [outer for outer in nesting if outer is not branches]
            is_kept = None in branches and all(outer[-1] is not False for outer in enclosing)
        else:
            is_kept = all(branches[-1] is not False for branches in nesting)
        if is_kept:
            lines.append(line)
    return "\n".join(lines)


def _value(directive: str, condition: str) -> bool | None:
    condition = re.sub(r"[\s()]", "", condition)
    if directive in ("ifdef", "ifndef"):
        return None
    if condition.startswith("0&&") and "||" not in condition:
        return False
    return _CONSTANTS.get(condition)  # An #else has the empty condition.


def statement_start(code: str, position: int) -> int:
    """Where the statement that holds `position` starts."""
    last_mark = max(0, *(code.rfind(mark, 0, position) for mark in ";{}"))
    its_line = code.rfind("\n", 0, last_mark) + 1  # The mark may be part of a directive.
    ends = [match.end() for match in _STATEMENT_END.finditer(code, its_line, position)]
    return ends[-1] if ends else 0


@lru_cache(maxsize=1000)
def function_around(code: str, position: int) -> tuple[str, int] | None:
    """The name of the function whose body holds `position`, and where that body starts."""
    opened: list[int] = []
    for brace in re.finditer("[{}]", code[:position]):
        if brace[0] == "{":
            opened.append(brace.start())
        elif opened:
            opened.pop()
    for start in opened[:_DEEPEST_FUNCTION]:
        heading = re.sub(r"\btemplate\s*<[^>]*>", "", code[statement_start(code, start) : start])
        name = re.search(r"\b(\w+)\s*\(", heading)
        if name and not _CONTROL.search(heading[: name.end()]):
            return name[1], start
    return None


def runs_straight(code: str) -> bool:
    """Whether the end of this stretch is in the block, and under the conditions, that its start is in."""
    braces = re.findall("[{}]", code)
    directives = re.findall(r"#\s*(if|el|endif)", code)
    return _is_balanced(braces, "{", "}") and _is_balanced(directives, "if", "endif")


def _is_balanced(tokens: list[str], opening: str, closing: str) -> bool:
    """Any other token, such as an #else, must lie between an opening one and its closing one."""
    depth = 0
    for token in tokens:
        if token == opening:
            depth += 1
        elif depth == 0:
            return False
        elif token == closing:
            depth -= 1
    return depth == 0


def may_run(code: str, position: int) -> bool:
    """False inside a function that no other function or macro of this file names."""
    function = function_around(code, position)
    if not function or re.search(rf"#\s*define.*\b{function[0]}\b", code):
        return True
    mentions = re.finditer(rf"\b{function[0]}\b", code)
    return any(function_around(code, mention.start()) not in (None, function) for mention in mentions)
