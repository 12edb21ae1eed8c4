"""What `matrix.yaml` can say. The command line builds the same records, so both take the same spellings."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from ortpatch.config import spelling
from ortpatch.formats.levels import Speed
from ortpatch.formats.results import DEFAULT_PATTERNS, Expectation, Pattern
from ortpatch.support import platforms
from ortpatch.support.paths import with_home
from ortpatch.support.records import Record

T = TypeVar("T")
DEFAULT_REF = "v1.28.2"
_FEED = "https://aiinfra.pkgs.visualstudio.com/PublicPackages/_packaging/onnxruntime-cuda-{}/pypi/simple/"
_BOOLEANS = dict.fromkeys(["true", "yes", "on"], "1") | dict.fromkeys(["false", "no", "off"], "0")


def _from_text(read: Any) -> BeforeValidator:
    return BeforeValidator(lambda value: read(value) if isinstance(value, str) else value)


def _name(text: str) -> str:
    if not re.fullmatch(r"\w([\w.+ -]{0,62}[\w+])?", text):
        raise ValueError(f"{text[:70]!r} cannot be a name; use up to 64 letters, digits, spaces and . _ + -")
    return text


def _hex(*lengths: int) -> AfterValidator:
    def check(text: str) -> str:
        if len(text) not in lengths or not re.fullmatch(r"[0-9a-fA-F]+", text):
            raise ValueError(f"{text[:70]!r} is not a hash of {lengths[-1]} hexadecimal digits")
        return text.lower()

    return AfterValidator(check)


def _path(path: Path, info: ValidationInfo) -> Path:
    """Paths in a file are relative to that file."""
    if "\0" in str(path):
        raise ValueError("a path cannot hold a NUL character")
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return folder / with_home(path)


def _option(text: str) -> str:
    """A provider option's value as ORT wants it: a search in capitals, and a boolean as 0 or 1."""
    text = text.strip()
    if text.upper() in ("HEURISTIC", "EXHAUSTIVE", "DEFAULT"):
        return text.upper()
    return _BOOLEANS.get(text.lower(), text)


def _hotfix(value: object) -> bool | str:
    word = str(value).strip().lower()
    if word in get_args(Speed):
        return word
    try:
        return TypeAdapter(bool).validate_python(word)
    except ValueError:
        raise ValueError(f"{str(value)[:70]!r} is not allowed. Use true, false, fast or fastest") from None


def _joined(value: object) -> object:
    return " ".join(map(str, value)) if isinstance(value, list | tuple) else value


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


_LOWER = _from_text(lambda text: text.strip().lower())
Many = Annotated[list[T], BeforeValidator(_as_list)]
Name = Annotated[str, AfterValidator(_name)]
Version = Annotated[str, _from_text(spelling.version)]
Ref = Annotated[str, _from_text(spelling.ref)]
Arch = Annotated[int, _from_text(spelling.arch)]
Cuda = Annotated[int, BeforeValidator(spelling.cuda)]
Python = Annotated[str, _from_text(spelling.python)]
Platform = Annotated[str, _from_text(spelling.platform)]
LocalPath = Annotated[Path, AfterValidator(_path)]
Commit = Annotated[str, _hex(*range(10, 41))]
Sha256 = Annotated[str, _hex(64)]


class Settings(Record):
    model_config = ConfigDict(extra="forbid")


class Tags(Settings):
    """What a wheel is for."""

    python: Python = platforms.THIS_PYTHON
    platform: Platform = Field(default_factory=lambda: platforms.this().name)
    cuda: Cuda | None = None  # A wheel's name has no tag for this, so an index cannot choose by it.

    def __str__(self) -> str:
        return f"Python {self.python} on {self.platform}"


class BuildSettings(Settings):
    release: Version | None = Field(None, description="An official onnxruntime-gpu release.")
    wheel: LocalPath | None = Field(None, description="A local wheel, C API archive or folder.")
    ref: Ref | None = Field(None, description="A tag, branch or commit to compile.")
    source: str | None = Field(None, description="A name under `sources`, a git URL, a folder or an archive.")
    hotfix: Annotated[bool | Speed, BeforeValidator(_hotfix)] = Field(
        False, description="true repairs the queries; fast and fastest also speed up new shapes."
    )
    patches: Many[str] = []
    frontend: Version | None = Field(None, description="Overrides the cuDNN frontend pin.")
    profile: Annotated[Literal["full", "lean"], _LOWER] = "full"
    graft: bool = Field(False, description="Compile only the provider, into the official wheel.")
    arch: Many[Arch] = []
    cuda: Cuda | None = Field(None, description="12 or 13: the CUDA of a compile, or of a release's wheel.")
    python: Python | None = None
    platform: Platform | None = Field(None, description="x86_64 or aarch64, if not this machine's.")
    index: str | None = Field(None, description="The package index of this build's official wheel.")
    baseline: str | None = None
    expect: Annotated[Expectation, _LOWER] | None = None
    max_plans: dict[str, Annotated[int, Field(ge=0)]] = Field({}, description="Plans a run, by workload.")

    @property
    def compiled(self) -> bool:
        return bool(self.ref or self.source)

    @property
    def tags(self) -> Tags:
        return Tags(**self.model_dump(include=set(Tags.model_fields), exclude_none=True))

    @property
    def is_for_its_python(self) -> bool:
        """A release or a compile is chosen by `python`. A local file fits it only if its name says so."""
        if not (self.wheel and self.python):
            return True
        return self.python in spelling.pythons_of(self.wheel.name)

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        kinds = [kind for kind in (self.release, self.wheel, self.compiled) if kind]
        if len(kinds) != 1:
            raise ValueError("a build needs exactly one of release, wheel, or ref and/or source")
        unused = [name for name in ("patches", "frontend", "graft", "arch") if getattr(self, name)]
        if self.profile != "full":
            unused.append("profile")
        if unused and not self.compiled:
            raise ValueError(f"{unused[0]} needs a compile; give ref or source, or use hotfix: true")
        if self.wheel and self.index:
            raise ValueError("a local wheel needs no index; remove it, or give release")
        return self


class WorkloadSettings(Settings):
    builtin: str | None = Field(None, description="A built-in model, if not the one of this name.")
    model: LocalPath | None = None
    recording: LocalPath | None = Field(None, description="A folder that `ortpatch record` wrote.")
    shape: Annotated[str, BeforeValidator(_joined)] = ""
    inputs: Many[LocalPath] = Field([], description="Recorded inputs: one .npz file for each run.")
    patterns: Many[Annotated[Pattern, _LOWER]] = Field(list(DEFAULT_PATTERNS), min_length=1)
    runs: int = Field(20, ge=1, le=100_000)
    seed: int = Field(0, ge=0)
    options: dict[str, Annotated[Many[Annotated[str, AfterValidator(_option)]], Field(min_length=1)]] = {}
    optimization: Annotated[Literal["none", "basic", "extended", "all"], _LOWER] | None = None
    deterministic: bool = Field(False, description="Ask ORT for kernels that give the same output each time.")
    optional: bool = Field(False, description="Runs only when named with --workload.")

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        others = [name for name in ("builtin", "model", "shape", "inputs") if getattr(self, name)]
        if self.patterns != list(DEFAULT_PATTERNS):
            others.append("patterns")
        if self.recording and others:
            raise ValueError(f"a recording has its own models and shapes; remove {others[0]}")
        return self


class ToolchainSettings(Settings):
    arch: Many[Arch] = Field([90], min_length=1, description="Used when there is no GPU to ask.")
    jobs: int | None = Field(None, ge=1)
    cuda_home: LocalPath | None = None
    cudnn_home: LocalPath | None = None
    ccache_remote: str | None = Field(None, description="ccache's remote_storage.")


class GitRemote(Settings):
    url: str
    trusted: bool = Field(True, description="If false, used only for commits whose hash is known.")


class RemoteSettings(Settings):
    git: Many[Annotated[GitRemote, _from_text(lambda url: {"url": url})]] = [
        GitRemote(url="https://github.com/microsoft/onnxruntime.git"),
        GitRemote(url="https://github.com/intel/onnxruntime.git", trusted=False),
    ]
    commits: dict[Ref, Annotated[str, _hex(40)]] = {}
    index: str | None = Field(None, description="The package index, if not the one that pip or uv is set to.")
    debian: str | None = Field(None, description="A Debian mirror, if not the one that apt is set to.")
    conda: str | None = Field(None, description="A mirror of the conda-forge channel.")
    cuda12_index: str = Field(_FEED.format(12), description="Has the releases for CUDA 12 that yours lacks.")
    cuda13_index: str = Field(_FEED.format(13), description="The same for CUDA 13.")

    @field_validator("commits", mode="wrap")
    @classmethod
    def _names_each_tag_once(cls, written: Any, read: ValidatorFunctionWrapHandler) -> Any:
        commits = read(written)
        if any(commits[spelling.ref(tag)] != commit.lower() for tag, commit in written.items()):
            raise ValueError("one tag has two hashes, with and without its v; remove one")
        return commits

    def feed_for(self, cuda: int) -> str:
        return self.cuda12_index if cuda == 12 else self.cuda13_index


class Archive(Settings):
    url: str = Field(description="A URL, a path, debian:POOL/PATH or pypi:NAME==VERSION.")
    sha256: Sha256


class DependencySettings(Settings):
    archives: Many[Archive] = Field([], description="Unpacked into one folder. With no source, it is empty.")
    archive: LocalPath | None = Field(
        None, description="Replaces the pinned one; CMake unpacks and patches it."
    )
    folder: LocalPath | None = Field(None, description="The folder that holds it.")
    subdir: str = Field("", description="It starts in this subfolder.")
    only: Many[str] = Field([], description="Globs of the files to keep.")
    prefix: bool = Field(False, description="An installed package for find_package, not a source tree.")
    ort_patches: Many[str] = Field([], description="Files under ORT's cmake/patches to apply.")
    patches: Many[str] = Field([], description="Patches of your own.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.prefix and (self.patches or self.ort_patches):
            raise ValueError("a prefix is used as it is, and cannot be patched; supply the source")
        if self.folder and self.archives:
            raise ValueError("give folder or archives, not both")
        others = self.model_dump(exclude={"archive"}, exclude_defaults=True)
        if self.archive and others:
            raise ValueError(f"CMake takes an archive as it is; remove {min(others)}, or use archives")
        return self

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any, info: ValidationInfo) -> Any:
        """A bare path is short for `archive` if it is a file, and otherwise for `folder`."""
        if not isinstance(value, str):
            return value
        return {"archive" if os.path.isfile(_path(Path(value), info)) else "folder": value}  # noqa: PTH113


class SourceSettings(Settings):
    archive: Archive
    commit: Commit | None = Field(None, description="The archive's commit, which a graft must know.")
    cmake: dict[str, str] = Field({}, description="More definitions for CMake.")
    packaging_patches: Many[str] = Field([], description="Applied for a whole wheel, and not for a graft.")
    fetch_others: bool = Field(True, description="Whether to download what `dependencies` does not list.")
    dependencies: dict[str, DependencySettings] = {}


class MatrixSettings(Settings):
    version: Annotated[Literal["1"], BeforeValidator(str)] = "1"
    builds: dict[Name, BuildSettings] = Field(min_length=1)
    groups: dict[Name, Many[str]] = {}
    workloads: dict[Name, WorkloadSettings] = {}
    toolchain: ToolchainSettings = ToolchainSettings()
    remotes: RemoteSettings = RemoteSettings()
    sources: dict[Name, SourceSettings] = {}
    dependencies: dict[str, DependencySettings] = {}
