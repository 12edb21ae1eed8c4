"""Which index a package comes from: the matrix file's, or else the one that uv or pip would take."""

import ast
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from ortpatch.config.settings import Tags
from ortpatch.fetch import uv
from ortpatch.support import process, progress
from ortpatch.support.errors import OrtpatchError
from ortpatch.support.files import key_of
from ortpatch.support.redact import hosts_only, without_credentials

PIP = (sys.executable, "-P", "-m", "pip")
# We read what pip prints. A user's `quiet` would hide it, and the notice of a newer pip would add to it.
PLAIN_OUTPUT = {"PIP_QUIET": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
# pip ignores a variable that is empty. It reads a blank one as an empty list, which overrides its files.
EMPTY_LIST = " "
_LOCATIONS = ("index-url", "extra-index-url", "find-links")

PipSettings = Mapping[str, list[str]]


@dataclass(frozen=True)
class Choice:
    """Where pip is to look."""

    settings: PipSettings
    named_by: str

    @classmethod
    def only(cls, place: str, named_by: str, is_flat: bool = False) -> "Choice":
        """pip would merge its extra indexes and links with this one, and could take their wheel of a name."""
        settings = {"index-url": [place], "extra-index-url": [], "find-links": []}
        if is_flat or any(Path(unquote(place.removeprefix("file://"))).glob("*.whl")):
            settings["find-links"] = [place]
        return cls(settings, named_by)

    @property
    def variables(self) -> dict[str, str]:
        """Not arguments, in which other users could read credentials."""
        return {
            f"PIP_{name.upper().replace('-', '_')}": " ".join(map(_as_one_word, values)) or EMPTY_LIST
            for name, values in self.settings.items()
        }

    def __str__(self) -> str:
        hosts = [] if "index-url" in self.settings else ["the default index"]
        hosts += [_host(place) for name in _LOCATIONS for place in self.settings.get(name, [])]
        if _has_no_index(self.settings):
            hosts = [_host(place) for place in self.settings.get("find-links", [])] or ["no index"]
        return f"{' or '.join(dict.fromkeys(hosts))}, by {self.named_by}"


@dataclass(frozen=True)
class Chooser:
    named: str | None  # By the matrix file.

    @cached_property
    def _pip(self) -> PipSettings:
        return pip_settings()

    @cached_property
    def _uv(self) -> uv.Places:
        """Where both tools name an index, only a project's own settings outrank pip's."""
        places = uv.Places() if self.named else uv.places()
        if any(places) and "index-url" in self._pip and not uv.is_set_by_project():
            hosts = {_host(place) for place in (places.default, *places.indexes, *places.links) if place}
            for host in sorted(hosts - set(map(_host, self._pip["index-url"]))):
                progress.note(f"Passing over {host} of uv's settings, as pip has an index. {uv.NAME_IT}")
            return uv.Places()
        return places

    @cached_property
    def _pins(self) -> list[uv.Pin]:
        return [] if self.named else uv.pins()

    @property
    def identity(self) -> str:
        """For keys. It outlasts a new password, and finding it needs no network."""
        places = [self.named, *self._uv, *self._pins]
        pip = {name: list(map(without_credentials, values)) for name, values in self._pip.items()}
        if "find-links" not in pip:
            # With no other place to look, no-index can prevent a download, but never changes the file.
            pip.pop("no-index", None)
        return key_of([without_credentials(str(place)) for place in places if place] or "", pip)

    @property
    def asks_uv(self) -> bool:
        """Whether uv has several places. Only it can then say which has a package, over the network."""
        return bool(self._uv.indexes or self._uv.links)

    def of_package(self, project: str, version: str | None, tags: Tags) -> Choice:
        if _has_no_index(self._pip) and "find-links" in self._pip:  # pip may look nowhere else.
            return Choice(self._pip, "pip's settings")
        if self.named:
            return Choice.only(self.named, "the matrix file")
        pinned = {pin.url for pin in self._pins if pin.holds_for(project, tags)}
        if len(pinned) > 1 or None in pinned:
            progress.note(f"warning: ortpatch cannot tell which index uv gives {project}. {uv.NAME_IT}")
        elif pinned:
            return Choice.only(str(pinned.pop()), "`tool.uv.sources`")
        place = None
        if self.asks_uv:
            pips_default = self._pip["index-url"][0] if self._pip.get("index-url") else None
            place = uv.choose(project, version, tags, None if self._uv.default else pips_default)
        place = place or self._uv.default
        if place:
            return Choice.only(place, "uv's settings", is_flat=place in self._uv.links)
        return Choice(self._pip, "pip's settings")

    def of_tools(self) -> Choice:
        """Every place at once. The tools that we ask for are the same on any index that has them."""
        settings = dict(self._pip)
        default = self.named or self._uv.default
        if default:
            settings["index-url"] = [default]
        for name, places in (("extra-index-url", self._uv.indexes), ("find-links", self._uv.links)):
            if places:
                settings[name] = [*places, *settings.get(name, [])]
        return Choice(settings, "your settings")


def pip_settings() -> PipSettings:
    """The settings that decide where the pip of the active environment looks, credentials and all."""
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    command = list(PIP)
    if active and Path(active, "pip.conf").is_file() and Path(active, "bin/python").exists():
        command += ["--python", f"{active}/bin/python"]  # pip reads that file only in its own environment.
    with process.start([*command, "config", "list"], env=PLAIN_OUTPUT) as pip:
        listing, _ = pip.communicate()
    if pip.returncode:
        raise OrtpatchError(f"pip cannot read its settings.\n{process.tail(hosts_only(listing))}")
    settings = {}
    names = "|".join([*_LOCATIONS, "no-index"])
    # Each overrides the one before. `pip download` alone would miss the index that the user installs from.
    for section in ("global", "install", "download", ":env:"):
        # A value is printed in quotes, so one that is not empty has three characters or more.
        for name, value in re.findall(rf"(?m)^{section}\.({names})=(.{{3,}})", listing):
            places = ast.literal_eval(value).split()
            settings[name] = list(map(_absolute, places))
    return settings


def _has_no_index(settings: PipSettings) -> bool:
    return "".join(settings.get("no-index", [])).lower() in ("1", "true", "yes", "on")


def _absolute(place: str) -> str:
    """A relative path means another place in each working folder, so it cannot go into a key."""
    if "://" not in place and Path(place).exists():
        return str(Path(place).absolute())
    return place


def _as_one_word(place: str) -> str:
    """pip splits a variable at its spaces."""
    return Path(place).as_uri() if place.startswith("/") else place


def _host(place: str) -> str:
    return hosts_only(place).partition("://")[2] or "a local folder"
