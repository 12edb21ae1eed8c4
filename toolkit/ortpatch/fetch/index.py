"""Packages from the user's own index.

pip does every download, so the user's proxy, certificates and credentials apply. The index is the matrix
file's if it names one, or else pip's, or else uv's. Wherever packages may come from is part of their key.
"""

import ast
import os
import re
import sys
import tomllib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import platformdirs
from packaging.version import Version

from ortpatch.cache.store import Store
from ortpatch.config.settings import RemoteSettings, Tags
from ortpatch.support import platforms, process, progress
from ortpatch.support.errors import OrtpatchError, UnavailableError
from ortpatch.support.files import key_of
from ortpatch.support.redact import redact

_PIP = (sys.executable, "-P", "-m", "pip")
# We read what pip prints. A user's `quiet` would hide it, and the notice of a newer pip would add to it.
_PLAIN_OUTPUT = {"PIP_QUIET": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
# pip ignores a variable that is empty. It reads a blank one as an empty list, which overrides its files.
_EMPTY_LIST = " "
_LOCATION_SETTINGS = "index-url|extra-index-url|find-links|no-index"


@dataclass(frozen=True)
class Index:
    store: Store
    # A function, so that a command which wants no package never reads the matrix file.
    remotes: Callable[[], RemoteSettings] = RemoteSettings
    # Leave out pip's extra indexes and links. pip merges them all, and could take their wheel of a name.
    exclusive: bool = False

    @cached_property
    def _pip_settings(self) -> dict[str, list[str]]:
        return {} if self.exclusive else pip_settings()

    @cached_property
    def _url(self) -> str | None:
        """The index to use in place of pip's."""
        url = self.remotes().index
        if url:
            return url
        return None if "index-url" in self._pip_settings else uv_index()

    @property
    def identity(self) -> str:
        """For keys. Microsoft's feeds hold CUDA 12 wheels under the same names as PyPI's CUDA 13 ones."""
        return key_of(redact(self._url or ""), self._pip_settings)

    def wheel(self, project: str, version: str, tags: Tags | None = None) -> Path:
        """One release's wheel, in the cache."""
        tags = tags or Tags()

        def fill(folder: Path) -> None:
            # "===" keeps pip from taking a local version, such as one of ours, for the release.
            request = [
                "download",
                "--no-deps",
                "--only-binary=:all:",
                "--dest",
                str(folder),
                *_platform_flags(tags),
            ]
            with progress.step(f"Downloading {project} {version}"):
                self._pip([*request, f"{project}==={version}"], f"{project} {version} for {tags}")

        return self.store.file("packages", f"{self._prefix(project, tags)}{version}", fill)

    def versions(self, project: str, tags: Tags | None = None) -> list[Version]:
        """Final releases, oldest first. Offline, those in the cache."""
        tags = tags or Tags()
        if self.store.offline:
            prefix = self._prefix(project, tags)
            records = (self.store.root / "packages").glob(f"{prefix}*.json")
            return sorted(Version(record.stem.removeprefix(prefix)) for record in records)
        output = self._pip(["index", "versions", project, *_platform_flags(tags)], f"{project} for {tags}")
        listed = "".join(re.findall(r"^Available versions: (.*)$", output, re.MULTILINE))
        versions = [Version(word) for word in listed.replace(",", " ").split()]
        return sorted(version for version in versions if not version.local)

    def complete(self, project: str, version: str, tags: Tags | None = None) -> str:
        """`1.28` is the newest 1.28 release. A full version is never replaced by another."""
        if version.count(".") > 1:
            return version
        series = [v for v in self.versions(project, tags) if v.release[:2] == Version(version).release]
        if not series:
            raise UnavailableError(
                f"{project} has no {version} release for {tags or Tags()}.", "Choose another."
            )
        progress.note(f"{version} means {project} {series[-1]}, the newest of that series.")
        return str(series[-1])

    def tools(self, name: str, pins: Sequence[str], finish: Callable[[Path], object] | None = None) -> Path:
        """A cached folder with exactly these packages. A pin may end in `--hash=...`."""

        def fill(folder: Path) -> None:
            requirements = folder / "requirements.txt"
            requirements.write_text("\n".join(pins))
            request = ["install", "--no-deps", "--no-compile", "--only-binary=:all:", "--no-user"]
            with progress.step(f"Installing {name}"):
                # pip stages in TMPDIR, which is often too small for CUDA.
                self._pip([*request, "--target", str(folder), "-r", str(requirements)], name, folder)
            if finish:
                finish(folder)

        return self.store.entry("tools", platforms.this().keyed(key_of(list(pins))), fill)

    def wheels_for(self, python: Path, requirements: Sequence[str], name: str) -> list[Path]:
        """These packages and their dependencies, for that Python. They are kept for use offline."""
        if not requirements:
            return []
        minor_version = process.check([python, "-V"], f"{python} does not run.").rsplit(".", 1)[0]
        request = ["--python", str(python), "download", *sorted(requirements)]
        downloads = self.store.entry(
            "tools",
            platforms.this().keyed(key_of(minor_version, sorted(requirements), self.identity)),
            lambda folder: self._pip([*request, "--dest", str(folder)], name),
        )
        return sorted(downloads.iterdir())

    def new_environment(
        self, python: Path, folder: Path, requirements: Sequence[str], name: str, wheels: Sequence[Path] = ()
    ) -> Path:
        """Makes a virtual environment in `folder` with these packages and wheels, and returns its Python."""
        process.check([python, "-I", "-m", "venv", "--without-pip", folder], "venv failed.")
        python = folder / "bin/python"
        wheels = [*wheels, *self.wheels_for(python, requirements, name)]
        # Without the user's settings and PYTHONPATH, which could send files elsewhere or make pip skip them.
        install = [*_PIP, "--isolated", "--python", str(python), "install", "--ignore-installed"]
        process.check(
            [*install, "--disable-pip-version-check", "--no-index", "--no-compile", *wheels],
            f"pip could not install {name}.",
            env={"PIP_CONFIG_FILE": os.devnull},
        )
        return python

    def _prefix(self, project: str, tags: Tags) -> str:
        """The key of a cached wheel, up to its version."""
        return f"{project}-{platforms.SUPPORTED[tags.platform].keyed(self.identity)}-py{tags.python}-"

    def _pip(self, arguments: list[str], wanted: str, scratch: Path | None = None) -> str:
        """What pip prints. `wanted` names the packages in an error, and `scratch` is pip's TMPDIR."""
        env = self._pip_environment()
        if scratch:
            env["TMPDIR"] = str(scratch)
        finished = process.run([*_PIP, *arguments], env=env)
        if finished.returncode:
            raise self._explain_failure(finished.stdout, wanted)
        return finished.stdout

    def _pip_environment(self) -> dict[str, str]:
        env = {**_PLAIN_OUTPUT, "PIP_NO_INPUT": "1", "PIP_REQUIRE_VIRTUALENV": "0"}
        # These are meant for the user's own projects. They would refuse our pins, or add packages to them.
        env |= dict.fromkeys(["PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT", "PIP_REQUIREMENT"], _EMPTY_LIST)
        if self.exclusive:
            env |= dict.fromkeys(["PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS"], _EMPTY_LIST)
        if self.store.offline:
            env["PIP_NO_INDEX"] = "1"
        elif self._url:
            env["PIP_INDEX_URL"] = self._url  # Not an argument, where other users could read its credentials.
        return env

    def _explain_failure(self, output: str, wanted: str) -> OrtpatchError:
        errors = [line for line in output.splitlines() if re.search("ERROR|Retrying", line)]
        detail = process.tail("\n".join(errors) or output, 4)
        if "surrogates not allowed" in output:
            return UnavailableError(
                f"pip could not get {wanted}, as a folder's name is not UTF-8.",
                "Set ORTPATCH_CACHE to another.",
            )
        if "No matching distribution" not in output:
            return OrtpatchError(
                f"pip could not get {wanted}.\n{detail}", "Mend what it names and run again."
            )
        if self.store.offline:
            return UnavailableError(f"The cache lacks {wanted}.", "Run once without --offline.")
        return UnavailableError(
            f"The package index does not offer {wanted}.\n{detail}",
            "Choose a version that it lists, or check pip's index setting.",
        )


def _platform_flags(tags: Tags) -> list[str]:
    """Makes pip choose wheels for another Python or platform than its own."""
    if (tags.python, tags.platform) == (platforms.THIS_PYTHON, platforms.this().name):
        return []
    # Given one manylinux platform, pip does not take the older ones too, so each is listed.
    glibcs = [*(f"manylinux_2_{minor}" for minor in range(17, 42)), "manylinux2014"]
    return ["--python-version", tags.python, *(f"--platform={glibc}_{tags.platform}" for glibc in glibcs)]


def pip_settings() -> dict[str, list[str]]:
    """The settings that decide where `pip download` looks, without credentials."""
    listing = process.check([*_PIP, "config", "list"], "pip cannot read its settings.", env=_PLAIN_OUTPUT)
    settings = {}
    for section in ("global", "download", ":env:"):  # Each overrides the one before.
        # A value is printed in quotes, so one that is not empty has three characters or more.
        for name, value in re.findall(rf"(?m)^{section}\.({_LOCATION_SETTINGS})=(.{{3,}})", listing):
            settings[name] = [_absolute(location) for location in ast.literal_eval(value).split()]
    if "find-links" not in settings:
        # With no other place to look, no-index can prevent a download, but never changes which file comes.
        settings.pop("no-index", None)
    return settings


def _absolute(location: str) -> str:
    """A relative path means another place in each working folder, so it cannot go into a key."""
    if "://" not in location and Path(location).exists():
        return str(Path(location).absolute())
    return location


def uv_index() -> str | None:
    """uv's default index, from its variables, or else from the first of its files that names one."""
    url = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
    files = [Path("uv.toml"), Path("/etc/uv/uv.toml")]
    with suppress(RuntimeError):  # The user has no home.
        files.insert(1, platformdirs.user_config_path("uv") / "uv.toml")
    for file in files:
        with suppress(OSError, tomllib.TOMLDecodeError):
            settings: dict[str, Any] = tomllib.loads(file.read_text())
            defaults = (index.get("url") for index in settings.get("index", []) if index.get("default"))
            url = url or next(defaults, None) or settings.get("index-url")
    return url
