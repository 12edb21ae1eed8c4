"""Classifies and applies patches. git works on copies, so a tree changes wholly or not at all."""

import difflib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath

from packaging.version import InvalidVersion, Version

from ortpatch.core import process
from ortpatch.core.errors import CheckFailedError, InputError
from ortpatch.core.files import replacing
from ortpatch.core.records import PatchRecord, Tree
from ortpatch.source.patchfile import Patch

APPLIES, PRESENT, NOT_FOR_THIS, CONFLICTS = "applies", "already present", "not for this version", "conflicts"
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
Changes = dict[str, bytes | None]


class Classification(PatchRecord):
    detail: str = ""


def classify(tree: Tree, version: str, patches: Sequence[Patch]) -> tuple[Tree, list[Classification]]:
    """The tree with every patch that applies, each on top of those before it."""
    found = []
    for patch in patches:
        with tempfile.TemporaryDirectory(prefix="ortpatch-") as scratch:
            status, detail, changes = _Attempt(tree, patch, Path(scratch)).run(version)
        tree = tree.changed(changes)
        found.append(Classification(name=patch.name, sha256=patch.sha256, status=status, detail=detail))
    return tree, found


def require_usable(found: Sequence[Classification]) -> None:
    for patch in found:
        if patch.status in (CONFLICTS, NOT_FOR_THIS):
            raise CheckFailedError(
                f"{patch.name}: {patch.status} ({patch.detail}).",
                "Leave it out, or adapt a copy of it to this source.",
            )


def write(tree: Tree) -> None:
    """Makes the changes in place. Every new file is ready before the first takes its name."""
    with ExitStack() as renames:
        for name, content in tree.changes.items():
            if content is not None:
                temporary = renames.enter_context(replacing(tree.root / name))
                temporary.write_bytes(content)
                with suppress(FileNotFoundError):
                    shutil.copymode(tree.root / name, temporary)
    for name, content in tree.changes.items():
        if content is None:
            (tree.root / name).unlink(missing_ok=True)


class _Attempt:
    def __init__(self, tree: Tree, patch: Patch, scratch: Path) -> None:
        self._tree, self._patch = tree, patch
        self._stage, self._diff = scratch / "tree", scratch / "diff"
        self._stage.mkdir()
        self._diff.write_bytes(patch.diff)

    def run(self, version: str) -> tuple[str, str, Changes]:
        targets = self._names()
        originals = {name: self._tree.read(name) for name in (*targets, *self._names("--reverse"))}
        for name, content in originals.items():
            if content is not None:
                (self._stage / name).parent.mkdir(parents=True, exist_ok=True)
                (self._stage / name).write_bytes(content.replace(b"\r\n", b"\n"))
        pending = [name for name in targets if not self._is_present(name)]
        if not pending:
            return PRESENT, "", {}
        if reason := self._why_not_for(version, pending):
            return NOT_FOR_THIS, reason, {}
        applied = self._git(*map(_include, pending))
        if applied.returncode:
            return CONFLICTS, self._explain(applied.stdout), {}
        staged = Tree(root=self._stage)
        results = {name: _with_line_ends(staged.read(name), old) for name, old in originals.items()}
        # git can exit 0 and do nothing, so the bytes decide.
        if unchanged := [name for name in pending if results[name] == originals[name]]:
            return CONFLICTS, f"it leaves {unchanged[0]} unchanged", {}
        return APPLIES, "", {name: new for name, new in results.items() if new != originals[name]}

    def _names(self, *flags: str) -> list[str]:
        listed = self._git("--numstat", "-z", *flags)
        names = re.findall(r"[\d-]+\t[\d-]+\t([^\0]+)\0", listed.stdout)
        if listed.returncode or not names:
            raise InputError(
                f"The patch {self._patch.name} is malformed.\n{process.tail(listed.stdout, 2)}",
                "Make it with `git diff`.",
            )
        for name in names:
            inside = Path(os.path.realpath(self._tree.root / name)).is_relative_to(self._tree.root.resolve())
            if not inside or ".." in PurePosixPath(name).parts or name.startswith("/"):
                raise InputError(f"The patch {self._patch.name} names {name}, which is outside the tree.")
        return list(dict.fromkeys(names))

    def _code(self, name: str) -> str:
        return _COMMENT_OR_STRING.sub(" ", self._tree.text(name))

    def _is_present(self, name: str) -> bool:
        if self._patch.present_when and self._patch.present_when.search(self._code(name)):
            return True
        return self._git("--reverse", "--check", _include(name)).returncode == 0

    def _why_not_for(self, version: str, names: list[str]) -> str | None:
        with suppress(InvalidVersion):
            if not self._patch.versions.contains(Version(version), prereleases=True):
                return f"it is for {self._patch.versions}, and this is {version}"
        needs = self._patch.needs
        if needs and not any(needs.search(self._code(name)) for name in names):
            return f"{PurePosixPath(names[0]).name} has no {needs.pattern}"
        return None

    def _explain(self, output: str) -> str:
        failures = []
        for name, line in re.findall(r"patch failed: (.+):(\d+)$", output, re.MULTILINE):
            section = self._patch.diff.decode(errors="replace").partition(f"/{name}\n+++ ")[2]
            starts = re.findall(r"^@@ -(\d+)", section, re.MULTILINE)
            number = f" {starts.index(line) + 1}" if line in starts else ""
            failures.append(f"{name}: hunk{number} at line {line} does not match")
        return "; ".join(failures or [line.removeprefix("error: ") for line in output.splitlines()[:3]])

    def _git(self, *flags: str) -> subprocess.CompletedProcess[str]:
        # No repository around the scratch folder, and no setting of the user's, may affect the result.
        env = {
            "GIT_DIR": os.devnull,
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "LC_ALL": "C",
        }
        command: process.Command = [
            "git",
            "-c",
            "core.autocrlf=false",
            "apply",
            "--whitespace=nowarn",
            *flags,
            self._diff,
        ]
        return process.run(command, cwd=self._stage, env=env)


def _include(name: str) -> str:
    return "--include=" + re.sub(r"([][*?\\])", r"\\\1", name)


def _with_line_ends(new: bytes | None, old: bytes | None) -> bytes | None:
    """Unchanged lines keep their ends, and new lines take the file's usual one."""
    if new is None or old is None or b"\r\n" not in old:
        return new
    old_lines, new_lines = (re.findall(rb"[^\n]*\n|[^\n]+", text) for text in (old, new))
    usual = b"\r\n" if 2 * old.count(b"\r\n") >= old.count(b"\n") else b"\n"
    lines = [line.replace(b"\n", usual) for line in new_lines]
    matcher = difflib.SequenceMatcher(
        None, [line.replace(b"\r\n", b"\n") for line in old_lines], new_lines, False
    )
    for in_old, in_new, length in matcher.get_matching_blocks():
        lines[in_new : in_new + length] = old_lines[in_old : in_old + length]
    return b"".join(lines)
