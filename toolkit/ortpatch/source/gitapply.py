"""Runs `git apply` on copies of the files that a patch names, forwards or backwards."""

import codecs
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ortpatch.source.diffs import FileDiff, Hunk
from ortpatch.source.patchfile import Patch
from ortpatch.source.trees import Changes, File, Tree
from ortpatch.support import process
from ortpatch.support.errors import InputError

# No repository around the scratch folder, and no setting of the user's, may affect the result.
_ENV = {"GIT_DIR": os.devnull, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "LC_ALL": "C"}
_GIT = ("git", "-c", "core.autocrlf=false", "-c", "core.quotePath=true", "apply", "--whitespace=nowarn")
_SUBMODULE = re.compile(rb"^(index \S+|(new|deleted) file mode) 160000$", re.MULTILINE)


class Applied(NamedTuple):
    files: Changes | None  # None if git refused.
    output: str

    @property
    def distance(self) -> int:
        """How many lines the hunks were found from where they say, in all."""
        return sum(map(int, re.findall(r"\(offset -?(\d+) line", self.output)))


@dataclass(frozen=True)
class _Commit:
    files: Sequence[FileDiff]
    strip: int  # git's -p.
    moves: list[tuple[str, str]]  # Each file's old and new name, which are mostly the same.

    @property
    def text(self) -> bytes:
        return b"".join(file.text for file in self.files)

    def bare_hunks(self, names: Iterable[str]) -> list[Hunk]:
        """Those with no context, in these files."""
        files = [file for file, (_, new) in zip(self.files, self.moves, strict=True) if new in names]
        return [hunk for file in files for hunk in file.hunks if b" " not in hunk.signs]

    def flags(self, names: set[str]) -> list[str]:
        """git puts a hunk with no context at the file's end, wherever it says that it is. One that replaces
        lines can go elsewhere, since those lines show both its place and whether it was applied."""
        bare = self.bare_hunks(names)
        replace_lines = bare and all(hunk.signs == {b"-", b"+"} for hunk in bare)
        return ["--unidiff-zero", *_only(names)] if replace_lines else _only(names)

    @property
    def names(self) -> set[str]:
        return {name for move in self.moves for name in move}

    @property
    def copies(self) -> set[str]:
        return {_unquoted(name) for name in re.findall(rb"^copy to (.+)$", self.text, re.MULTILINE)}


@dataclass(frozen=True)
class Diff:
    commits: list[_Commit]

    @classmethod
    def read(cls, patch: Patch, tree: Tree) -> "Diff":
        return cls([_read(patch.name, files, tree) for files in patch.commits])

    @property
    def moves(self) -> list[tuple[str, str]]:
        return [move for commit in self.commits for move in commit.moves]

    @property
    def text(self) -> bytes:
        return b"".join(commit.text for commit in self.commits)

    def groups(self) -> list[list[str]]:
        """The names, in sets that apply apart from each other. Renames and copies join them."""
        groups: list[set[str]] = []
        for move in map(set, self.moves):
            touched = [group for group in groups if group & move]
            groups = [group for group in groups if not group & move]
            groups.append(move.union(*touched))
        return [sorted(group) for group in groups]

    def with_lines(self, edit: Callable[[bytes], bytes]) -> "Diff":
        """As if `edit` had changed each line of the files that were compared."""
        return Diff([replace(c, files=[file.with_lines(edit) for file in c.files]) for c in self.commits])

    def lacks_context(self, names: Iterable[str]) -> bool:
        return any(commit.bare_hunks(names) for commit in self.commits)

    def apply(self, files: Changes, *flags: str) -> Applied:
        """The part of the diff that concerns `files`."""
        output = ""
        with _staged(files) as stage:
            for commit in self.commits:
                names = commit.names & files.keys()
                if names:
                    finished = _git(
                        commit.text, commit.strip, stage, "--verbose", *flags, *commit.flags(names)
                    )
                    output += finished.stdout
                    # git exits with 0 when it skips every file, so its output must say that it applied one.
                    if finished.returncode or "Applied patch" not in finished.stdout:
                        return Applied(None, finished.stdout)
                    if not _is_in_place(commit.bare_hunks(names), finished.stdout):
                        return Applied(None, f"error: {min(names)} does not fit for certain")
            return Applied(_collected(stage, files), output)

    def undo(self, files: Changes) -> Changes | None:
        """What `files` would have been before the diff, if they can have come from it."""
        with _staged(files) as stage:
            for commit in reversed(self.commits):
                # To git, the reverse of a copy is a copy onto its source, which always fails.
                for name in commit.copies & files.keys():
                    if not File.at(stage / name):
                        return None
                    (stage / name).unlink()
                names = (commit.names - commit.copies) & files.keys()
                text = b"".join(file.text for file in commit.files if b"\ncopy to " not in file.heading)
                flags = ["--reverse", *commit.flags(names)]
                if names and text and _git(text, commit.strip, stage, *flags).returncode:
                    return None
            return _collected(stage, files)


def _is_in_place(bare_hunks: list[Hunk], output: str) -> bool:
    """With no context, only its line number shows a hunk's place. One that removes a part of a file and adds
    nothing leaves no sign, so it could be applied twice."""
    if any(b"+" not in hunk.signs and b" +0,0 " not in hunk.header for hunk in bare_hunks):
        return False
    return not bare_hunks or "(offset " not in output


def _read(patch: str, files: Sequence[FileDiff], tree: Tree) -> _Commit:
    """One commit's diff, at the strip level whose names fit the tree best."""
    text = b"".join(file.text for file in files)
    if _SUBMODULE.search(text):
        raise InputError(f"The patch {patch} changes a submodule.", "Leave that part out of it.")
    readings = []
    complaint = ""
    with _staged({}) as stage:
        for strip in _strip_levels(text):
            # --numstat lists each file's new name. With --reverse it lists the old ones, last file first.
            backward = _git(text, strip, stage, "--numstat", "--reverse")
            forward = _git(text, strip, stage, "--numstat")
            old_names = _listed_names(backward.stdout)[::-1]
            new_names = _listed_names(forward.stdout)
            if len(old_names) == len(new_names) == len(files) and not forward.returncode:
                readings.append(_Commit(files, strip, list(zip(old_names, new_names, strict=True))))
            complaint = complaint or forward.stdout
    if not readings:
        raise InputError(
            f"The patch {patch} is malformed.\n{process.tail(complaint, 2)}", "Make it with `git diff`."
        )
    commit = max(readings, key=lambda reading: _fit(reading.names, tree))
    for name in sorted(commit.names):
        if "\\" in name:
            raise InputError(f"The patch {patch} names {name}, with a backslash.", "Write its paths with /.")
        folder = Path(os.path.realpath((tree.root / name).parent))
        if ".." in PurePosixPath(name).parts or not folder.is_relative_to(tree.root.resolve()):
            raise InputError(
                f"The patch {patch} names {name}, which is outside the tree.",
                "Make it with `git diff`, at the top of the tree.",
            )
    return commit


def _listed_names(numstat: str) -> list[str]:
    names = re.findall(r"^[\d-]+\t[\d-]+\t(.+)$", numstat, re.MULTILINE)
    return [_unquoted(name.encode()) for name in names]


def _strip_levels(text: bytes) -> list[int]:
    """How many leading folders the names may have that the tree has not, the likelier first."""
    header = re.match(rb"diff --git (.*)\n((?:(?:old|new|\w*similarity|rename|copy) .*\n)*)", text)
    if header:
        # With --no-prefix, git's first line has the bare names: a move's two, or else one name twice.
        moved = re.findall(rb"^(?:rename|copy) (?:from|to) (.*)$", header[2], re.MULTILINE)
        half = header[1][: len(header[1]) // 2]
        return [0] if header[1] == b" ".join(moved or [half, half]) else [1]
    tops = re.findall(rb'^(?:---|\+\+\+) "?([^/\n]*)/', text, re.MULTILINE)[:2]
    compares_two_folders = len(set(tops)) > 1 and b"" not in tops  # As `diff -ru old new` does.
    if compares_two_folders or b"a" in tops or b"b" in tops:
        return [1, 0]
    return [0, 1]


def _fit(names: set[str], tree: Tree) -> tuple[int, int]:
    """How many of the files the tree has, and how many of their folders."""
    folders = [folder for name in names for folder in Path(name).parents[:-1]]
    if any(name.startswith("./") for name in names):
        return -1, -1  # git refuses these.
    known_files = [name for name in names if tree.file(name)]
    known_folders = [folder for folder in folders if (tree.root / folder).is_dir()]
    return len(known_files), len(known_folders)


def _unquoted(name: bytes) -> str:
    """git writes a name with unusual bytes in quotes, with C's escapes."""
    return os.fsdecode(codecs.escape_decode(name[1:-1])[0] if name.startswith(b'"') else name)


def _only(names: Iterable[str]) -> list[str]:
    """Flags that keep git to these files. --include takes a glob, so the names are escaped."""
    return ["--include=" + re.sub(r"([][*?\\])", r"\\\1", name) for name in sorted(names)]


@contextmanager
def _staged(files: Changes) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="ortpatch-") as scratch:
        stage = Path(scratch, "tree")
        stage.mkdir()
        for name, file in files.items():
            if file:
                file.create(stage / name)
        yield stage


def _collected(stage: Path, names: Iterable[str]) -> Changes:
    return {name: Tree(root=stage).file(name) for name in names}


def _git(text: bytes, strip: int, stage: Path, *flags: str) -> subprocess.CompletedProcess[str]:
    file = stage.with_name("diff")
    file.write_bytes(text)
    return process.run([*_GIT, f"-p{strip}", *flags, file], cwd=stage, env=_ENV)
