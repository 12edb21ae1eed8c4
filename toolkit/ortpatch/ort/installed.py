"""An installed ORT: found once, with its environment, its package and the other ORTs there."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from ortpatch.cache.manifest import Hashes
from ortpatch.formats.levels import Level
from ortpatch.ort import binary, environments, packagings, programs, record_files, repair_files
from ortpatch.ort.binary import Binary
from ortpatch.ort.environments import Environment
from ortpatch.ort.record_files import RecordFile
from ortpatch.support.errors import InputError, UnavailableError
from ortpatch.support.printable import quoted

HAS_ITS_OWN_TAGS = "it chooses the wheel of a release, and an installed ORT has its own"
_INNER = ("", "capi")  # Where an install's libraries lie.


class NoOrtError(UnavailableError):
    """The environment has no ORT."""


class Archive(NamedTuple):
    arguments: str  # Those that name it, or its release, to a command.
    binary: Binary


@dataclass(frozen=True)
class Install:
    folder: Path  # The package `onnxruntime`, or a folder of libraries.
    environment: Environment | None
    bundler: str | None = None  # The package, and its version, that brought this ORT along.
    others: list["Install"] = field(default_factory=list)  # A program there might use one of these instead.
    archive: Archive | None = None  # Set if it is only unpacked in our cache, where it is never changed.
    hashes: Hashes = field(default_factory=Hashes, compare=False, repr=False)

    @cached_property
    def provider(self) -> Path:
        for inner in _INNER:
            journal = self.folder / inner / repair_files.JOURNAL
            if journal.exists():  # Even if the provider is gone, as --undo can then restore it.
                return journal.with_name(packagings.PROVIDER)
        if self.bundler and not self.has_cuda:
            core = binary.c_api_in(self.folder)
            version = binary.c_api_version(core) if core else None
            ort = f"ORT {version}" if version else "ORT"
            raise InputError(
                f"{self.bundler} bundles its own {ort} in {self.folder}. That is for the CPU alone, so "
                "it builds no cuDNN plans, and there is nothing to repair.",
                "That package would not use onnxruntime-gpu. For a GPU, take its maker's build for CUDA.",
            )
        return binary.provider_in(self.folder, self.folder)

    @cached_property
    def binary(self) -> Binary:
        if self.archive:
            return self.archive.binary
        with self.naming_undo():
            if not self.provider.exists():
                raise InputError(f"{self.provider} is gone.")
            return binary.opened(self.folder, self.folder, self.provider, self.environment, self.hashes)

    @contextmanager
    def naming_undo(self) -> Iterator[None]:
        """If the original was kept, the cure for an unreadable file is --undo, and not a download."""
        try:
            yield
        except InputError as error:
            if not self.has_backup:
                raise
            undo = f"ortpatch hotfix --undo {self.where}"
            raise InputError(error.cause, "Take the repair out, and make it again.", undo) from None

    @cached_property
    def record_files(self) -> list[RecordFile]:
        return record_files.listing(self.provider, self.environment)

    @property
    def has_backup(self) -> bool:
        return self.provider.with_name(repair_files.ORIGINAL).exists()

    @property
    def has_cuda(self) -> bool:
        names = {packagings.PROVIDER, packagings.PLUGIN}
        for inner in _INNER:
            if any(path.name in names for path in (self.folder / inner).glob("*_providers_cuda*.so")):
                return True
        return False

    @property
    def is_imported(self) -> bool:
        """Whether it is its environment's own `onnxruntime`, and not one from PYTHONPATH or the system."""
        environment = self.environment
        if not environment or self.folder != environment.ort:
            return False
        return self.folder.resolve().is_relative_to(environment.prefix.resolve())

    @property
    def is_from_conda(self) -> bool:
        return any(record_file.is_conda for record_file in self.record_files)

    @property
    def where(self) -> str:
        """The arguments that name it to `hotfix` and `inspect`."""
        if self.archive:
            return self.archive.arguments
        if not self.environment or not self.is_imported:
            return quoted(self.folder)
        prefix = self.environment.prefix
        return f"--env {quoted(prefix if environments.is_top(prefix) else self.environment.python)}"

    @property
    def place(self) -> str:
        """Where a user would say that it is."""
        return self.archive.binary.source.name if self.archive else str(self.folder)

    def how_to_repair(self, level: Level | None) -> str:
        flags = [] if self.archive else ["--install"]
        if level and level != "queries":
            flags.append(f"--{level}")
        return " ".join(["ortpatch hotfix", *flags, self.where])

    def how_to_reinstall(self) -> str:
        if not self.environment or not self.is_imported:
            return f"Reinstall the package that holds {self.folder}."
        if self.is_from_conda:
            prefix = quoted(self.environment.prefix)
            return f"Reinstall it: conda install -p {prefix} --force-reinstall onnxruntime"
        version = binary.ort_version(self.binary) or "0"
        if not SpecifierSet(binary.ON_PYPI.get(self.binary.cuda_major, "<0")).contains(version):
            return f"Reinstall the wheel that {self.folder} came from."
        wanted = ["--force-reinstall", "--no-deps", f"{binary.PROJECT}==={version}"]
        return f"Reinstall it: {environments.pip(self.environment, 'install', *wanted)}"

    def in_words(self) -> str:
        if self.has_cuda and any(map(packagings.is_plugin, self.folder.glob("*_providers_cuda*.so"))):
            return f"{self.bundler} is ORT's CUDA plugin, in {self.folder}"
        kind = "an ORT for CUDA" if self.has_cuda else "an ORT for the CPU alone"
        return (
            f"{self.bundler} bundles {kind} in {self.folder}" if self.bundler else f"{self.folder} is {kind}"
        )


def in_environment(place: Path | None, as_run: bool) -> Install:
    """The ORT of `place`, or else of the first environment at hand with one. `as_run` follows PYTHONPATH."""
    if not place:
        for environment in environments.at_hand():
            installs = _all_in(environment)
            if installs:
                return _preferred(installs)
        raise NoOrtError(
            "No onnxruntime is installed here.",
            "Activate its environment, or name that with --env .venv. Or give your program, or ORT's folder.",
        )
    environment = environments.named(place, as_run)
    installs = _all_in(environment)
    if not installs:
        raise NoOrtError(
            f"No onnxruntime is installed in {place}.",
            "Name another environment with --env, or install it.",
            environments.pip(environment, "install", binary.PROJECT),
        )
    # `place` may be a folder inside one of several ORTs, and then means that one.
    meant = [install for install in installs if place.resolve().is_relative_to(install.folder.resolve())]
    return _preferred(meant or installs)


def named(path: Path, as_run: bool) -> Install:
    """The ORT of an environment, of any other folder, or of a program."""
    if not path.is_dir():
        return at(programs.ort_folder(path))
    return in_environment(path, as_run) if environments.is_top(path) else at(path)


def unpacked(ort: Binary, arguments: str) -> Install:
    return Install(_package_of(ort.provider.parent), None, archive=Archive(arguments, ort))


def at(folder: Path) -> Install:
    """The one ORT in this folder."""
    folder = folder.absolute()
    libraries = binary.provider_in(folder, folder).parent
    package = _package_of(libraries)
    return Install(folder if package == libraries else package, environments.containing(folder))


def _package_of(libraries: Path) -> Path:
    is_package = libraries.name == "capi" and (libraries.parent / "__init__.py").is_file()
    return libraries.parent if is_package else libraries


def _all_in(environment: Environment) -> list[Install]:
    """The ORT that its Python imports, and those that other packages bundle."""
    installs = [Install(environment.ort, environment)] if environment.ort else []
    # Python imports only the first `onnxruntime` on its path, so no program uses the others.
    importable = {site.resolve() / "onnxruntime" for site in environment.sites}
    for folder, record_file in record_files.ort_folders(environment).items():
        bundled = Install(_package_of(folder), environment, record_file.package)
        # A name is not enough, as libraries that only use ORT may be named after it.
        if folder.parent not in importable and (bundled.has_cuda or binary.c_api_in(folder)):
            installs.append(bundled)
    return installs


def _preferred(installs: list[Install]) -> Install:
    """The first that has CUDA, or else the first, with the rest as its `others`."""
    first, *others = sorted(installs, key=lambda install: not install.has_cuda)
    return Install(first.folder, first.environment, first.bundler, others)
