"""Packages from the user's own index.

pip does every download, so the user's proxy, certificates and credentials apply. Wherever packages may come
from is part of their key.
"""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from ortpatch.cache.store import Store
from ortpatch.config.settings import RemoteSettings, Tags
from ortpatch.fetch.choice import EMPTY_LIST, PIP, PLAIN_OUTPUT, Choice, Chooser
from ortpatch.support import platforms, process, progress
from ortpatch.support.errors import OrtpatchError, UnavailableError
from ortpatch.support.files import key_of
from ortpatch.support.redact import hosts_only

_ORIGIN = "origin.txt"  # Beside a wheel whose index cannot be told again without the network.


@dataclass(frozen=True)
class Index:
    store: Store
    # A function, so that a command which wants no package never reads the matrix file.
    remotes: Callable[[], RemoteSettings] = RemoteSettings

    @cached_property
    def _chooser(self) -> Chooser:
        return Chooser(self.remotes().index)

    @cached_property
    def announced(self) -> set[Path]:
        """The wheels whose origin the user has been told."""
        return set()

    @property
    def identity(self) -> str:
        """For keys. Microsoft's feeds hold CUDA 12 wheels under the same names as PyPI's CUDA 13 ones."""
        return self._chooser.identity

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
            wanted = f"{project} {version} for {tags}"
            if self.store.offline and self._chooser.asks_uv:
                raise _not_cached(wanted)
            choice = self._chooser.of_package(project, version, tags)
            with progress.step(f"Downloading {project} {version}"):
                self._pip([*request, f"{project}==={version}"], wanted, choice)
            if self._chooser.asks_uv:
                (folder / _ORIGIN).write_text(str(choice))

        (wheel,) = self.store.entry("packages", f"{self._prefix(project, tags)}{version}", fill).glob("*.whl")
        return wheel

    def origin(self, wheel: Path, project: str, tags: Tags) -> str:
        """In words, the host that `wheel` came from, and the setting that named it."""
        if self._chooser.asks_uv:
            return wheel.with_name(_ORIGIN).read_text()
        return str(self._chooser.of_package(project, None, tags))

    def versions(self, project: str, tags: Tags | None = None) -> list[Version]:
        """Final releases, oldest first. Offline, those in the cache."""
        tags = tags or Tags()
        if self.store.offline:
            prefix = self._prefix(project, tags)
            records = (self.store.root / "packages").glob(f"{prefix}*.json")
            return sorted(Version(record.stem.removeprefix(prefix)) for record in records)
        request = ["index", "versions", project, *_platform_flags(tags)]
        output = self._pip(request, f"{project} for {tags}", self._chooser.of_package(project, None, tags))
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
                self._pip([*request, "--target", str(folder), "-r", str(requirements)], name, scratch=folder)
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
        install = [*PIP, "--isolated", "--python", str(python), "install", "--ignore-installed"]
        process.check(
            [*install, "--disable-pip-version-check", "--no-index", "--no-compile", *wheels],
            f"pip could not install {name}.",
            env={"PIP_CONFIG_FILE": os.devnull},
        )
        return python

    def _prefix(self, project: str, tags: Tags) -> str:
        """The key of a cached wheel, up to its version."""
        return f"{project}-{platforms.SUPPORTED[tags.platform].keyed(self.identity)}-py{tags.python}-"

    def _pip(
        self, arguments: list[str], wanted: str, choice: Choice | None = None, scratch: Path | None = None
    ) -> str:
        """What pip prints. `wanted` names the packages in an error, and `scratch` is pip's TMPDIR."""
        choice = choice or self._chooser.of_tools()
        env = {**PLAIN_OUTPUT, **choice.variables, "PIP_NO_INPUT": "1", "PIP_REQUIRE_VIRTUALENV": "0"}
        # These are meant for the user's own projects. They would refuse our pins, or add packages to them.
        env |= dict.fromkeys(["PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT", "PIP_REQUIREMENT"], EMPTY_LIST)
        if self.store.offline:
            env["PIP_NO_INDEX"] = "1"
        if scratch:
            env["TMPDIR"] = str(scratch)
        finished = process.run([*PIP, *arguments], env=env)
        if finished.returncode:
            raise self._explain_failure(hosts_only(finished.stdout), wanted, choice)
        return finished.stdout

    def _explain_failure(self, output: str, wanted: str, choice: Choice) -> OrtpatchError:
        # The last kind ends a traceback, which is how pip reports a server that keeps failing.
        errors = [line for line in output.splitlines() if re.search(r"ERROR|Retrying|^pip\._\S+: ", line)]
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
            return _not_cached(wanted)
        return UnavailableError(
            f"The package index does not offer {wanted}.\n  It is {choice}.\n{detail}",
            "Choose a version that it lists, or check that setting. pip downloads, so it needs any login.",
        )


def _not_cached(wanted: str) -> UnavailableError:
    return UnavailableError(f"The cache lacks {wanted}.", "Run once without --offline.")


def _platform_flags(tags: Tags) -> list[str]:
    """Makes pip choose wheels for another Python or platform than its own."""
    if (tags.python, tags.platform) == (platforms.THIS_PYTHON, platforms.this().name):
        return []
    # Given one manylinux platform, pip does not take the older ones too, so each is listed.
    glibcs = [*(f"manylinux_2_{minor}" for minor in range(17, 42)), "manylinux2014"]
    return ["--python-version", tags.python, *(f"--platform={glibc}_{tags.platform}" for glibc in glibcs)]
