"""Classifies patches, and lays those that apply over a tree. No file is written.

git alone cannot say whether a tree has a patch already: repeated lines can make a patch apply twice, or look
applied when it is not. So each patch is tried forwards and backwards, and where git refuses it, once more
without regard to line ends.
"""

import difflib
import hashlib
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from packaging.version import InvalidVersion, Version

from ortpatch.formats.provenance import PatchRecord
from ortpatch.source import cpp, fix
from ortpatch.source.gitapply import Diff
from ortpatch.source.patchfile import Patch
from ortpatch.source.trees import Changes, File, Tree
from ortpatch.support.errors import ConflictError

APPLIES = "applies"
PRESENT = "already present"
NOT_FOR_THIS = "not for this version"
CONFLICTS = "conflicts"
UNKNOWN = "unknown"


class Classification(PatchRecord):
    detail: str = ""

    def in_words(self) -> str:
        if self.detail:
            return f"{self.name}: {self.status} ({self.detail})"
        return f"{self.name}: {self.status}"


class _MisfitError(Exception):
    """The diff does not fit these files. The message says where."""


def classify(tree: Tree, version: str, patches: Sequence[Patch]) -> tuple[Tree, list[Classification]]:
    """The tree with every patch that applies, each on top of those before it."""
    outcomes = []
    for patch in patches:
        status, detail, changes = _classify(tree, version, patch)
        tree = tree.changed(changes)
        outcomes.append(Classification(name=patch.name, sha256=patch.sha256, status=status, detail=detail))
    return tree, outcomes


def require_usable(outcomes: Sequence[Classification]) -> None:
    for patch in outcomes:
        if patch.status in (CONFLICTS, NOT_FOR_THIS):
            raise ConflictError(
                f"{patch.in_words()}.",
                "Leave it out, or adapt a copy of it to this source.",
            )


def _classify(tree: Tree, version: str, patch: Patch) -> tuple[str, str, Changes]:
    """The status, its detail, and the files that change. A tree may have a part of the patch already."""
    diff = Diff.read(patch, tree)
    changes = Changes()
    pending: list[str] = []  # The files that lack the patch.
    conflicts: list[str] = []
    doubts: list[str] = []
    for names in diff.groups():
        readings = {name: _has_it_in_other_words(patch, tree, name) for name in names}
        if all(reading.present for reading in readings.values()):
            continue
        files = {name: tree.file(name) for name in names}
        try:
            changed = _changes(diff, files)
        except _MisfitError as conflict:
            pending += names
            unsure = [
                f"{name} {reading.why}" for name, reading in readings.items() if reading.present is None
            ]
            if unsure:
                doubts += unsure
            else:
                conflicts.append(f"{conflict}{_likely_cause(diff, files)}")
            continue
        if changed:
            pending += names
            changes |= changed
    if not pending:
        return PRESENT, "", {}
    reason = _why_not_for(patch, tree, version, pending)
    if reason:
        return NOT_FOR_THIS, reason, {}
    conflicts += _obstacles(tree.changed(changes), changes)
    if conflicts:
        return CONFLICTS, "; ".join(conflicts), {}
    if doubts:
        return UNKNOWN, f"it does not fit, and {'; '.join(doubts)}; nothing was run", {}
    return APPLIES, "", changes


def _has_it_in_other_words(patch: Patch, tree: Tree, name: str) -> fix.Reading:
    """Upstream may make the same change with other lines. The patch's `Present-when` tells how to see it."""
    if not patch.present_when or not patch.present_when.search(cpp.live_code(tree.text(name))):
        return fix.Reading(False)
    return fix.read(tree.text(name)) if fix.CALL in patch.present_when.pattern else fix.Reading(True)


def _changes(diff: Diff, files: Changes) -> Changes:
    """The files that the diff changes. Empty if they have the patch already."""
    try:
        results = _patched(diff, files)
    except _MisfitError:
        # git refuses a diff whose line ends differ from the file's, so try again with LF in both.
        plain = _edited(files, _with_plain_line_ends)
        if plain == files and b"\r\n" not in diff.text:
            raise
        diff = diff.with_lines(_with_plain_line_ends)
        if diff.apply(plain).files == plain:
            raise  # The diff changes only line ends, so without them it would seem to be present.
        before_move = {new: files.get(old) for old, new in diff.moves}
        results = {
            name: _with_line_ends_restored(new, files[name] or before_move.get(name))
            for name, new in _patched(diff, plain).items()
        }
    return {name: new for name, new in results.items() if new != files[name]}


def _edited(files: Changes, edit: Callable[[bytes], bytes]) -> Changes:
    return {name: file and File(content=edit(file.content), kind=file.kind) for name, file in files.items()}


def _with_plain_line_ends(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n")


def _without_spaces(text: bytes) -> bytes:
    return re.sub(rb"[ \t\r]|\xc2\xa0", b"", text)  # The last is the no-break space of a web page.


def _with_line_ends_restored(new: File | None, old: File | None) -> File | None:
    """Unchanged lines keep their ends, and new lines take the file's usual one."""
    if new is None or old is None or b"\r\n" not in old.content:
        return new
    old_lines, new_lines = (re.findall(rb"[^\n]*\n|[^\n]+", file.content) for file in (old, new))
    usual = b"\r\n" if 2 * old.content.count(b"\r\n") >= old.content.count(b"\n") else b"\n"
    lines = [line.replace(b"\n", usual) for line in new_lines]
    plain_old_lines = [line.replace(b"\r\n", b"\n") for line in old_lines]
    matcher = difflib.SequenceMatcher(None, plain_old_lines, new_lines, autojunk=False)
    for in_old, in_new, length in matcher.get_matching_blocks():
        lines[in_new : in_new + length] = old_lines[in_old : in_old + length]
    return File(content=b"".join(lines), kind=new.kind)


def _patched(diff: Diff, files: Changes) -> Changes:
    """`files` with the patch in them exactly once."""
    forward = diff.apply(files)
    # Files have a patch if taking it out and putting it back gives them again. Only the contents are
    # compared, since putting it back may add a mode that they lack.
    before = diff.undo(files)
    again = None if before is None else diff.apply(before)
    if not again or again.files is None or _contents(again.files) != _contents(files):
        if forward.files is None:
            raise _MisfitError(_explain(diff, forward.output))
        return forward.files
    is_its_result = _are_its_results(diff, files)
    if is_its_result or forward.files == again.files:
        return again.files
    # Lines that repeat can look like the patch's work, so the line numbers decide.
    if forward.files is None:
        if again.distance and _may_belong_elsewhere(diff, files, again.distance):
            raise _MisfitError(_explain(diff, forward.output))
        return again.files
    if not forward.distance:
        return forward.files
    if not again.distance and is_its_result is None:
        return again.files
    raise _MisfitError(f"{min(files)} has moved lines that match it both as applied and as not applied")


def _may_belong_elsewhere(diff: Diff, files: Changes, distance: int) -> bool:
    """Whether the patch may be meant for another place than the one that looks patched."""
    loose = diff.apply(files, "-C1", "--unidiff-zero")
    if loose.files is not None and loose.distance < distance:
        return True
    # A hunk that only removes lines leaves nothing but its context to know the place by. So the place is in
    # doubt if the context that leads such a hunk is in a file twice.
    leads = re.findall(rb"^@@.*\n((?: .*\n)+)-.*\n(?:[- \\].*\n)*+(?!\+(?!\+\+ ))", diff.text, re.MULTILINE)
    texts = [b"\n" + file.content for file in files.values() if file]
    contexts = [(b"\n" + lead).replace(b"\n ", b"\n") for lead in leads]  # Without the diff's first column.
    return any(text.count(context) > 1 for context in contexts for text in texts)


def _contents(files: Changes) -> dict[str, bytes | None]:
    return {name: file.content if file else None for name, file in files.items()}


def _are_its_results(diff: Diff, files: Changes) -> bool | None:
    """Whether the diff's `index` lines name these very files as its results. None if it has no such line."""
    indexes = re.findall(rb"^index ([0-9a-f]{7})[0-9a-f]*\.\.([0-9a-f]{7})", diff.text, re.MULTILINE)
    if not indexes:
        return None
    results = {new.decode() for _, new in indexes} - {old.decode() for old, _ in indexes}
    blobs = [b"blob %d\0%s" % (len(file.content), file.content) for file in files.values() if file]
    return all(hashlib.sha1(blob).hexdigest()[:7] in results for blob in blobs)


def _obstacles(patched: Tree, changes: Changes) -> list[str]:
    """A folder where a new file must go, or a file where its folder must. git saw only the patch's files."""
    obstacles = []
    for name, file in changes.items():
        if not file:
            continue
        for folder in map(str, PurePosixPath(name).parents[:-1]):
            if patched.file(folder):
                obstacles.append(f"{name}: {folder} is not a folder")
        if not (patched.root / name).is_symlink() and patched.names(name):
            obstacles.append(f"{name}: a folder of that name exists")
    return obstacles


def _why_not_for(patch: Patch, tree: Tree, version: str, names: list[str]) -> str | None:
    """Why the patch's `Versions` or `Needs` rules this tree out."""
    with suppress(InvalidVersion):
        if not patch.versions.contains(Version(version), prereleases=True):
            return f"it is for {patch.versions}, and this is {version}"
    if patch.needs and not any(patch.needs.search(cpp.live_code(tree.text(name))) for name in names):
        return f"{PurePosixPath(names[0]).name} has no {patch.needs.pattern}"
    return None


def _likely_cause(diff: Diff, files: Changes) -> str:
    """What to add to a conflict that comes from how the patch was made or saved."""
    refusal = diff.apply(files)
    if refusal.files is not None or "does not" not in refusal.output or not any(files.values()):
        return ""
    if diff.with_lines(_without_spaces).apply(_edited(files, _without_spaces)).files is not None:
        return ", but only in spaces or tabs, which an editor or a mail program may have changed"
    if diff.lacks_context(files) or diff.apply(files, "--unidiff-zero").files is not None:
        return ", and the patch has too little context to place it; make it with `git diff -U3`"
    return ""


def _explain(diff: Diff, output: str) -> str:
    """git's refusal, with the number of each hunk that failed."""
    failures = []
    for name, line in re.findall(r"patch failed: (.+):(\d+)$", output, re.MULTILINE):
        section = re.split(rf"(?m)^--- .*{re.escape(name)}.*\n\+\+\+ ", diff.text.decode(errors="replace"))
        starts = re.findall(r"^@@ -(\d+)", "".join(section[1:2]), re.MULTILINE)
        number = f" {starts.index(line) + 1}" if line in starts else ""
        failures.append(f"{name}: hunk{number} at line {line} does not match")
    return "; ".join(
        failures or re.findall(r"^error: (.*)", output, re.MULTILINE)[:3] or ["git passed it over"]
    )
