"""What uv is set to. uv answers for itself, since its rules of discovery are many and change."""

import os
import re
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NamedTuple

from packaging.markers import Marker
from packaging.utils import canonicalize_name
from pydantic import AfterValidator

from ortpatch.config.settings import Many, Tags
from ortpatch.support import process, progress
from ortpatch.support.errors import UnavailableError
from ortpatch.support.platforms import THIS_PYTHON
from ortpatch.support.records import Record
from ortpatch.support.redact import hosts_only

_DEFAULT_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL")
_OTHER_VARIABLES = ("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_CONFIG_FILE")
NAME_IT = "To choose the index, name it as `remotes: index` in the matrix file."


class Places(NamedTuple):
    """Where `uv pip install` would look. Each is a URL or an absolute path."""

    default: str | None = None
    indexes: tuple[str, ...] = ()  # These come before the default.
    links: tuple[str, ...] = ()


class Pin(NamedTuple):
    """An index that `tool.uv.sources` gives a package."""

    package: str
    url: str | None  # None if the project does not define that index, or if it is not known when it holds.
    marker: str | None

    def holds_for(self, package: str, tags: Tags) -> bool:
        machine = {"platform_machine": tags.platform, "python_version": tags.python}
        if tags.python != THIS_PYTHON:
            machine["python_full_version"] = f"{tags.python}.0"
        return self.package == package and (not self.marker or Marker(self.marker).evaluate(machine))


class _Source(Record):
    index: str | None = None
    marker: Annotated[str, AfterValidator(lambda text: str(Marker(text)))] | None = None

    @property
    def depends_on_flags(self) -> bool:
        """Which extras and groups the user gives to uv is not written anywhere."""
        return bool(re.search(r"\b(extras?|dependency_groups)\b", self.marker or ""))


class _Index(Record):
    name: str | None = None
    url: str


class _Table(Record):
    """What is read here of `tool.uv`."""

    sources: dict[str, Many[_Source]] = {}
    index: list[_Index] = []
    workspace: object = None


def program() -> str | None:
    """`uv run` names itself in UV. Else it is on PATH, or in ortpatch's own environment."""
    candidates = (os.environ.get("UV") or "uv", "uv", Path(sys.executable).with_name("uv"))
    return next(filter(None, map(shutil.which, map(str, candidates))), None)


def places() -> Places:
    """Those for the working folder, with no default unless it was changed. This needs no network."""
    if not program():
        return _without_uv()
    try:
        found = _listed()
        unset = _listed(["--no-config"], dict.fromkeys([*_DEFAULT_VARIABLES, *_OTHER_VARIABLES]))
    except UnavailableError as error:
        progress.note(f"warning: uv's settings are not followed. {NAME_IT} {error.cause}")
        return Places()
    return found._replace(default=None) if found.default == unset.default else found


def is_set_by_project() -> bool:
    """Whether the working folder has settings of its own, beyond the user's and the system's."""
    try:
        return bool(program()) and _listed() != _listed(["--directory", "/"])
    except UnavailableError:  # A relative UV_CONFIG_FILE is not found from there.
        return True


def choose(project: str, version: str | None, tags: Tags, default: str | None) -> str | None:
    """The place from which uv would take this package, or None for its default index."""
    flags = ["--emit-index-annotation", "--no-deps", "--only-binary=:all:", "--python-version", tags.python]
    flags += ["--python-platform", f"{tags.platform}-manylinux_2_40"]
    env = {"UV_DEFAULT_INDEX": default} if default else {}
    answer = None
    if version:
        with suppress(UnavailableError):  # The user's constraints may bar this version, but do not bind us.
            answer = _compile(f"{project}=={version}", flags, env)
    answer = answer or _compile(project, flags, env)
    annotation = re.search(r"# from (\S+)", answer)
    if not annotation:
        raise UnavailableError(f"uv does not say which index it takes {project} from.", NAME_IT)
    listed = _places_in(answer)
    # The annotation has no credentials, so the same place is looked up among those that have them.
    for place in filter(None, (*listed.indexes, *listed.links, listed.default)):
        if _comparable(place) == _comparable(annotation[1]):
            return None if place == listed.default else place
    return annotation[1]


def pins() -> list[Pin]:
    """uv applies `tool.uv.sources` only when it resolves a whole project, so that table is read here."""
    projects = list(_projects())
    urls: dict[str | None, str] = {}
    sources: dict[str, list[_Source]] = {}
    for folder, table in reversed(projects):  # A member overrides its workspace.
        urls |= {index.name: _absolute(index.url, [folder]) for index in table.index}
        sources |= {canonicalize_name(package): entries for package, entries in table.sources.items()}
    return [
        Pin(package, None, None)
        if entry.depends_on_flags
        else Pin(package, urls.get(entry.index), entry.marker)
        for package, entries in sources.items()
        for entry in entries
        if entry.index
    ]


def _projects() -> Iterator[tuple[Path, _Table]]:
    """The nearest project and any workspace above it, each with its folder."""
    is_nearest = True
    for folder in _folders():
        with suppress(OSError, ValueError, AttributeError):  # If it is damaged, uv cannot use it either.
            text = (folder / "pyproject.toml").read_text(encoding="utf-8-sig")
            table = _Table.model_validate(tomllib.loads(text).get("tool", {}).get("uv", {}))
            if is_nearest or table.workspace is not None:
                yield folder, table
            is_nearest = False


def _without_uv() -> Places:
    has_file = any(os.path.exists(folder / "uv.toml") for folder in _folders())  # noqa: PTH110
    if has_file or any(table.index for _, table in _projects()) or any(map(os.getenv, _OTHER_VARIABLES)):
        progress.note(f"warning: uv is not on PATH, so its settings are not followed. {NAME_IT}")
    return Places(default=next(filter(None, map(os.getenv, _DEFAULT_VARIABLES)), None))


def _listed(flags: Sequence[str] = (), env: process.Environment | None = None) -> Places:
    return _places_in(_compile("", ["--offline", *flags], env))


def _places_in(answer: str) -> Places:
    """uv prints a folder as it was written, which is relative to some file in or above the working folder."""
    default, indexes, links = (
        tuple(_absolute(place, _folders()) for place in re.findall(rf"(?m)^--{option} (.+)$", answer))
        for option in ("index-url", "extra-index-url", "find-links")
    )
    return Places(default[0] if default else None, indexes, links)


def _absolute(place: str, folders: Sequence[Path]) -> str:
    paths = [] if "://" in place else [folder / place for folder in folders]
    return next((os.path.normpath(path) for path in paths if path.exists()), place)


def _comparable(place: str) -> str:
    url = Path(place).as_uri() if place.startswith("/") else place
    return re.sub("//[^/]*@", "//", url).rstrip("/").lower()


def _folders() -> list[Path]:
    return [Path.cwd(), *Path.cwd().parents]


def _compile(requirement: str, flags: Sequence[str], env: process.Environment | None) -> str:
    """What `uv pip compile` writes, credentials and all."""
    with tempfile.TemporaryDirectory() as scratch:
        wanted, answer = Path(scratch, "wanted.in"), Path(scratch, "answer.txt")
        wanted.write_text(requirement)
        command = [str(program()), "pip", "compile", str(wanted), "--quiet", "--no-cache", "--no-all-extras"]
        # Without --output-file, uv would overwrite any file that the user's settings name for it.
        command += ["--no-header", "--python", sys.executable, "--output-file", str(answer)]
        finished = process.run([*command, "--emit-index-url", "--emit-find-links", *flags], env=env)
        if finished.returncode:
            raise UnavailableError(f"uv says:\n{process.tail(hosts_only(finished.stdout), 6)}", NAME_IT)
        return answer.read_text()
