"""YAML as plain data in which every scalar is text and every place keeps its line."""

from pathlib import Path
from typing import Literal

import yaml

from ortpatch.support.errors import InputError

MAX_BYTES = 256 << 10
MAX_VALUES = 50_000  # After aliases are expanded.
MAX_DEPTH = 20
_SYNTAX_CURE = (
    "Check the indentation and the brackets. Put a space after each key's colon, "
    "and quotes around a value that holds any of , [ ] { } ? #"
)

Place = tuple[str | int, ...]
# How a key came to have no value: `{key}`, `key:` or `key: ~`. YAML reads all three as null.
Absence = Literal["no colon", "blank", "null"]


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.problems: list[tuple[int, str]] = []  # Each with its line.
        self.absences: dict[Place, Absence] = {}
        self._lines: dict[Place, int] = {}
        self._values = 0
        roots = _roots(path)
        if len(roots) > 1:
            line = roots[1].start_mark.line + 1
            raise _error(path, line, "this is a second document", "Remove the --- above.")
        if not roots or not isinstance(roots[0], yaml.MappingNode):
            cause = "the file is not a mapping" if roots else "the file is empty"
            raise _error(
                path, 1, cause, "Start with:\n  builds:\n    1.28: {release: 1.28.0, expect: regressed}"
            )
        self.data = self._convert(roots[0], ())

    def line(self, place: Place) -> int:
        """A missing key has none, so its parent's is taken."""
        while place and place not in self._lines:
            place = place[:-1]
        return self._lines.get(place, 1)

    def complain(self, place: Place, text: str) -> None:
        self.problems.append((self.line(place), text))

    def raise_problems(self) -> None:
        if self.problems:
            raise InputError(
                "\n".join(f"{self.path}:{line}: {text}" for line, text in sorted(set(self.problems)))
            )

    def _convert(self, node: yaml.Node, place: Place, depth: int = 0) -> object:
        self._values += 1
        if self._values > MAX_VALUES or depth > MAX_DEPTH:
            cause = f"the file expands past {MAX_VALUES} values or {MAX_DEPTH} levels"
            raise _error(
                self.path, node.start_mark.line + 1, cause, "Check for an alias that repeats itself."
            )
        self._lines.setdefault(place, node.start_mark.line + 1)
        if node.tag.startswith("!"):
            self.complain(
                place, f"YAML reads {node.tag[:70]} as a tag, which ortpatch has none of; remove it"
            )
        if isinstance(node, yaml.SequenceNode):
            return [
                self._convert(item, (*place, number), depth + 1) for number, item in enumerate(node.value)
            ]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place, depth + 1)
        return None if node.tag.endswith(":null") else node.value.strip()

    def _mapping(self, node: yaml.MappingNode, place: Place, depth: int) -> dict[str, object]:
        merged: dict[str, object] = {}  # By YAML's `<<`. A key that is written out overrides these.
        written: dict[str, object] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if key.tag.endswith(":merge"):
                earlier = merged
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    inherited = self._convert(source, place, depth)
                    if not isinstance(inherited, dict):
                        raise _error(self.path, line, "<< takes a mapping", "Point its alias at one.")
                    merged = inherited | merged
                    # YAML readers disagree on which of two `<<` wins.
                    if any(earlier.get(name, item) != item for name, item in inherited.items()):
                        self.problems.append((line, "<< is repeated; write one, like <<: [*first, *second]"))
            elif not isinstance(key, yaml.ScalarNode):
                self.problems.append((line, "a key must be plain text"))
            else:
                name = key.value.strip()
                if name in written:
                    first_line = self._lines[*place, name]
                    self.problems.append((line, f"{name!r} is repeated; it is on line {first_line} too"))
                else:
                    self._lines[*place, name] = line
                    written[name] = self._convert(value, (*place, name), depth)
                    if written[name] is None:
                        self.absences[*place, name] = _absence(key, value)
        return merged | written


def _absence(key: yaml.Node, value: yaml.Node) -> Absence:
    if value.value:
        return "null"
    # PyYAML puts an empty value right after its colon, or else at whatever follows the key.
    between = str(key.end_mark.buffer)[key.end_mark.pointer : value.start_mark.pointer]
    return "blank" if between.lstrip().startswith(":") else "no colon"


def top_keys(path: Path) -> set[str]:
    """The top-level keys of any YAML file, even one that is no matrix file of ours."""
    mappings = (root.value for root in _roots(path) if isinstance(root, yaml.MappingNode))
    # With no space after it, the colon of `remotes:{index: x}` is part of the key.
    return {str(key.value).partition(":")[0].strip() for mapping in mappings for key, _ in mapping}


class _Decoder(yaml.reader.Reader):
    """PyYAML's reader, used only to decode UTF-8 or UTF-16."""

    def check_printable(self, data: str) -> None:
        """This would refuse the Ctrl-Z that `_roots` is about to strip. The loader checks the text later."""


def _roots(path: Path) -> list[yaml.Node]:
    if not path.is_file():
        raise InputError(f"There is no matrix file at {path}.", "Correct --file, or leave it out.")
    if path.stat().st_size > MAX_BYTES:
        raise _error(path, 1, f"the file is larger than the limit of {MAX_BYTES >> 10} KB", "Split it.")
    raw = path.read_bytes()
    text = ""
    try:
        text = _Decoder(raw).buffer.removesuffix("\0").lstrip("\ufeff")  # The reader adds that NUL.
        # Text pasted from a web page has no-break spaces, and some old editors end a file with Ctrl-Z.
        text = text.replace("\u00a0", " ").rstrip("\x1a")
        return list(yaml.compose_all(text, yaml.SafeLoader))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if "'\\t'" in str(error.problem):
            raise _error(path, line, "YAML does not allow a tab here", "Use spaces.") from None
        if error.context_mark and "simple key" in str(error.context):  # The problem's mark is a later line.
            line = error.context_mark.line + 1
        cause = " ".join(filter(None, (error.context, error.problem)))
        raise _error(path, line, cause, _SYNTAX_CURE) from None
    except yaml.reader.ReaderError as error:
        # If decoding failed there is no text, and the position counts bytes.
        line = 1 + (text.count("\n", 0, error.position) if text else raw.count(b"\n", 0, error.position))
        raise _error(path, line, f"this is not plain text ({error.reason})", "Save it as UTF-8.") from None
    except (RecursionError, ValueError, OverflowError):
        raise _error(
            path, 1, "the file is nested too deeply, or holds a bad escape", "Simplify it."
        ) from None


def _error(path: Path, line: int, cause: str, cure: str) -> InputError:
    return InputError(f"{path}:{line}: {cause}.", cure)
