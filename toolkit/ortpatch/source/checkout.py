"""Shallow checkouts from an ordered list of remotes that share one cached repository."""

import difflib
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from ortpatch.cache.store import Store
from ortpatch.config.settings import GitRemote
from ortpatch.support import outputs, process, progress
from ortpatch.support.errors import InputError, OrtpatchError, UnavailableError
from ortpatch.support.files import key_of, remove
from ortpatch.support.redact import redact

# Without this variable, importing GitPython fails where there is no git, even for a command that needs none.
_was_set = "GIT_PYTHON_REFRESH" in os.environ
os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")
import git  # noqa: E402

if not _was_set:
    del os.environ["GIT_PYTHON_REFRESH"]

KNOWN_COMMITS = {
    "v1.27.0": "8f0278c77bf44b0cc83c098c6c722b92a36ac4b5",
    "v1.27.1": "df2ba1cf8108aa63627cf4cdf8f807880b938616",
    "v1.28.2": "33ca9628233dc8f002435e868d4c2e9f82766ca1",
    "v1.29.0": "2e2543fbe9fae542f921d47a72d21d5a4ef0b710",
    "v1.31.1": "6af1a932e2286d5c58166085d24c68783033edee",
    "v1.32.0": "fab30a46491a40f5e4c968b80e8a59acbbb91b53",
}
_CONFIG = ("core.autocrlf=false", "gc.auto=0", "http.lowSpeedLimit=1", "http.lowSpeedTime=60")
_REPOSITORY_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
)
_NO_PROMPTS = {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "SSH_ASKPASS": "", "GCM_INTERACTIVE": "never"}


class _GitError(OrtpatchError):
    pass


class _NoSuchRefError(InputError):
    pass


def resolve(store: Store, remotes: Sequence[GitRemote], ref: str, known: Mapping[str, str]) -> str:
    """The commit that `ref` names, fetched into the cache."""
    expected = _expected_commit(ref, known)
    cached_ref = f"refs/ortpatch/{key_of([remote.url for remote in remotes], ref)}"
    with _repository(store) as repository:
        if expected:
            cached_names = [expected]
        elif all(Path(remote.url, ".git").exists() for remote in remotes):
            cached_names = []  # A local clone can always be asked, and its owner may have moved a tag.
        elif store.offline:
            cached_names = [f"{cached_ref}/tag", f"{cached_ref}/branch"]
        else:
            cached_names = [f"{cached_ref}/tag"]  # A branch moves, so it is fetched again.
        for name in cached_names:
            commit = _commit(repository, name)
            if commit:
                return commit
        failures: list[OrtpatchError] = []
        for remote in remotes:
            if store.offline and not Path(remote.url).is_dir():
                continue
            if not remote.trusted and not expected:
                continue
            try:
                with progress.step(f"Fetching {ref} from {remote.url}"):
                    commit, kind = _fetch(repository, remote, ref, expected)
            except (_GitError, _NoSuchRefError) as error:
                failures.append(error)
                continue
            _git(repository, "update-ref", f"{cached_ref}/{kind}", commit)
            return commit
    if failures and all(isinstance(failure, _NoSuchRefError) for failure in failures):
        raise failures[0]
    raise UnavailableError(
        "\n".join([f"{ref} could not be fetched.", *(failure.cause for failure in failures)]),
        "Run once without --offline."
        if store.offline
        else "Give a clone, folder or archive with --source, or add a remote under `remotes` "
        "in the matrix file. An untrusted remote serves only commits whose hash is known.",
    )


def _expected_commit(ref: str, known: Mapping[str, str]) -> str | None:
    """The full hash, where that can be told without trusting a remote."""
    if ref in known:
        return known[ref]
    if re.fullmatch("[0-9a-fA-F]{40}", ref):
        return ref.lower()
    if re.fullmatch("[0-9a-f]{7,39}", ref):
        return next((commit for commit in known.values() if commit.startswith(ref)), None)
    return None


def export(store: Store, commit: str) -> Path:
    """The commit's files, in the cache."""

    def fill(folder: Path) -> None:
        with _repository(store) as repository, _repairing(repository):
            env = {"GIT_INDEX_FILE": str(folder / ".index"), "GIT_WORK_TREE": str(folder)}
            _git(repository, "--git-dir=.", "read-tree", "--reset", "-u", commit, env=env)
            (folder / ".index").unlink()

    return store.entry("trees", commit, fill)


def clone(store: Store, commit: str, destination: Path, may_be_changed: bool) -> None:
    """A shallow clone for the user to work in. One that is there already is never overwritten."""
    if not outputs.is_vacant(destination):
        if head(destination, clean=not may_be_changed) != commit:
            raise InputError(
                f"{destination} exists, and is not a clean tree at {commit[:10]}.",
                "Move it, or give another --out.",
            )
        return
    with _repository(store) as repository, _repairing(repository), outputs.new_folder(destination) as partial:
        _git(partial, "init", "--quiet")
        _git(partial, "config", "core.autocrlf", "false")
        _git(partial, "fetch", "--quiet", "--depth=1", str(repository), commit)
        _git(partial, "checkout", "--quiet", "--detach", commit)


def head(folder: Path, clean: bool = True) -> str | None:
    """The commit of a clone whose top level is `folder`. If `clean`, only when nothing is changed."""
    if not (folder / ".git").exists():
        return None
    try:
        changed = clean and _git(folder, "--no-optional-locks", "status", "--porcelain")
    except _GitError:
        return None
    return None if changed else _commit(folder, "HEAD")


def _fetch(repository: Path, remote: GitRemote, ref: str, expected: str | None) -> tuple[str, str]:
    """The commit, and whether `ref` is a "tag", which stays, or a "branch", which may move."""
    commit = expected
    kind = "tag"
    ref_is_hash = expected and expected.startswith(ref.lower())
    if remote.trusted and not ref_is_hash:
        commit, kind = _look_up(repository, remote.url, ref)
        if expected and commit != expected:
            raise OrtpatchError(
                f"{redact(remote.url)} has {ref} at {commit}, but {expected} was expected.",
                "If you trust it, set that hash under `remotes: commits` in the matrix file.",
            )
    assert commit
    if not _commit(repository, commit):
        # Without FETCH_HEAD, the URL and its credentials are written nowhere.
        options = ["--quiet", "--depth=1", "--no-tags", "--no-write-fetch-head"]
        _from_remote(repository, remote.url, "fetch", options, f"{commit}:refs/ortpatch/commits/{commit}")
    return commit, kind


def _look_up(repository: Path, url: str, ref: str) -> tuple[str, str]:
    lines = _from_remote(repository, url, "ls-remote", ["--tags", "--heads"]).splitlines()
    refs = {}
    for line in lines:
        listed_commit, tab, name = line.partition("\t")
        if tab:
            refs[name] = listed_commit
    # An annotated tag is an object of its own. git lists the commit that it names as TAG^{}.
    for name, kind in ((f"tags/{ref}^{{}}", "tag"), (f"tags/{ref}", "tag"), (f"heads/{ref}", "branch")):
        if f"refs/{name}" in refs:
            return refs[f"refs/{name}"], kind
    if Path(url).is_dir():  # A local clone also knows short hashes, and names such as HEAD~1.
        commit = _commit(Path(url), ref)
        if commit:
            return commit, "branch"
    names = [name.split("/", 2)[2] for name in refs if not name.endswith("^{}")]
    nearest = ", ".join(difflib.get_close_matches(ref, names, n=4, cutoff=0.3)) or "none"
    raise _NoSuchRefError(
        f"{redact(url)} has no tag or branch {ref}. Nearest: {nearest}.",
        "Give one of those, or a commit's full hash.",
    )


def _from_remote(repository: Path, url: str, verb: str, options: list[str], *refspecs: str) -> str:
    try:
        return _git(repository, verb, *options, "--", url, *refspecs)
    except _GitError as error:
        raise _GitError(
            f"{redact(url)} is gone, asks for a login, or lacks the commit:\n{error.cause}"
        ) from None


def _commit(repository: Path, name: str) -> str | None:
    try:
        return _git(repository, "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}").strip()
    except _GitError:
        return None


@contextmanager
def _repository(store: Store) -> Iterator[Path]:
    """The cache's bare repository, locked. It is made anew if git cannot read it."""
    path = store.path("git", "onnxruntime")
    with store.lock("git", path.name):
        for stale in path.rglob("*.lock"):  # Left by a killed git; ours is the only one that runs here.
            stale.unlink()
        path.mkdir(parents=True, exist_ok=True)
        try:
            _git(path, "--git-dir=.", "for-each-ref")
        except _GitError:
            remove(path)
            path.mkdir()
            _git(path, "init", "--quiet", "--bare")
        yield path


class DamagedRepositoryError(OrtpatchError):
    """The cached repository was damaged and has been removed. Fetching again cures it."""


@contextmanager
def _repairing(repository: Path) -> Iterator[None]:
    """If git fails because the repository is damaged, removes it, so that the next fetch starts afresh."""
    try:
        yield
    except _GitError:
        try:
            _git(repository, "fsck", "--no-dangling")
        except _GitError:
            remove(repository)
            raise DamagedRepositoryError("The cached git repository was damaged.", "Run again.") from None
        raise


def _git(folder: Path, *arguments: str, env: Mapping[str, str] | None = None) -> str:
    command = ["env"]
    for name in _REPOSITORY_VARIABLES:
        # Inside a git hook these name the user's own repository, and git would work on that one.
        if name not in (env or {}):
            command += ["-u", name]
    command.append("git")
    for setting in _CONFIG:
        command += ["-c", setting]
    command += arguments
    environment = {**_NO_PROMPTS, "GIT_CEILING_DIRECTORIES": str(folder.absolute().parent), **(env or {})}
    if not shutil.which("git"):
        raise OrtpatchError("git was not found.", "Install git.")
    process.announce(command, folder, environment)
    # ssh asks for a password on the terminal, and would hang. In a new session it has no terminal.
    running = git.Git(folder).execute(
        command, as_process=True, env=environment, start_new_session=True, istream=subprocess.DEVNULL
    )
    assert running.proc
    with process.guarded(running.proc):
        output, errors = running.proc.communicate()
    if running.proc.returncode:
        raise _GitError(process.tail(redact(errors.decode(errors="replace")), 3))
    return str(output.decode(errors="replace"))
