"""The compiled kind of build: source, patches and a pin become a proven wheel."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ortpatch.compile import (
    arguments,
    environment,
    finishing,
    graft,
    needs,
    ort_build,
    packaging_needs,
    steps,
    toolchain,
    workspace,
)
from ortpatch.config.settings import BuildSettings, DependencySettings
from ortpatch.formats.provenance import Facts, PatchRecord, Provenance
from ortpatch.host import machine
from ortpatch.ort import binary, provenance, releases, zipping
from ortpatch.ort.binary import Binary
from ortpatch.project import Project
from ortpatch.source import dependencies, fix, frontend, origin, patchfile, pin, prepare
from ortpatch.source.trees import Tree
from ortpatch.support import platforms, progress
from ortpatch.support.errors import CheckFailedError, InputError, UnavailableError
from ortpatch.support.files import digest, key_of, temporary_beside
from ortpatch.support.platforms import THIS_PYTHON
from ortpatch.support.records import Versioned
from ortpatch.version import __version__


class PartialBuild(Facts, Versioned):
    compiled: list[str]
    not_compiled: list[str]  # Patched files that no object read: scripts, say, or another profile's.


@dataclass(frozen=True)
class _Configured:
    build: ort_build.OrtBuild
    facts: Facts
    ort: Tree
    first: dict[str, str]  # The files to compile first: names in the build tree, and in their own trees.
    official: tuple[Path, Binary] | None


@dataclass(frozen=True)
class Compilation:
    project: Project
    settings: BuildSettings
    source: origin.Origin
    patches: list[patchfile.Patch]
    frontend: str | None
    architectures: tuple[int, ...]

    @classmethod
    def plan(cls, project: Project, settings: BuildSettings) -> "Compilation":
        if (platform := settings.tags.platform) != platforms.this().name:
            raise InputError(
                f"ORT cannot be compiled for {platform} on this {platforms.this().name} machine.",
                f"Build it on an {platform} machine, or repair a release with `hotfix`.",
            )
        patches = patchfile.load(settings.patches, project.folder)
        for line in toolchain.announcement(project.matrix.toolchain, settings.cuda):
            progress.note(line)
        source = origin.locate(project.locations, settings.ref, settings.source)
        if source.settings and not settings.graft:
            patches += patchfile.load(source.settings.packaging_patches, project.folder)
        if settings.index and not settings.graft:
            progress.idle_key("`index`", "only a release or a graft takes an official wheel")
        if settings.frontend and patchfile.FRONTEND in project.matrix.dependencies:
            progress.idle_key(f"`{patchfile.FRONTEND}`", f"frontend {settings.frontend} replaces it")
        if settings.profile == "lean":
            more = arguments.LEAN_GRAFT_COSTS if settings.graft else arguments.LEAN_WHOLE_COSTS
            progress.note(f"{arguments.LEAN_COSTS} {more}")
        if not settings.graft:
            progress.note(arguments.WHOLE_COSTS)
        gpu = None if settings.arch else machine.gpu()
        return cls(
            project=project,
            settings=settings,
            source=source,
            patches=patches,
            frontend=settings.frontend and project.index.complete(frontend.PROJECT, settings.frontend),
            architectures=tuple(
                sorted(set(settings.arch or ([gpu.arch] if gpu else project.matrix.toolchain.arch)))
            ),
        )

    @property
    def python(self) -> str:
        return self.settings.tags.python

    def key(self) -> str:
        supplied = {
            name: dependencies.identity(self.project.locations, d) for name, d in self._supplied.items()
        }
        cuda = self.settings.cuda
        key = key_of(
            __version__,
            (arguments.FIXED, ort_build.BUILD_TOOLS, self.project.index.identity),
            self._shared_inputs,
            (toolchain.on_offer(self.project.matrix.toolchain), cuda),
            cuda and self.project.matrix.remotes.feed_for(cuda),
            (zipping.timestamp(), os.environ.get("SOURCE_DATE_EPOCH") or None),  # The compilers read it too.
            self.source.key,
            self.source.commit,
            self.source.settings and self.source.settings.model_dump(include={"cmake", "fetch_others"}),
            supplied,
            [(patch.name, patch.sha256) for patch in self.patches],
            (self.settings.graft, self.python, self.project.index_for(self.settings).identity),
        )
        return platforms.this().keyed(key)

    def wheel(self) -> Path:
        key = self.key()
        wheel = self.project.store.file("builds", key, lambda folder: self._make(folder, key[:10]))
        for lack in provenance.of_wheel(wheel).missing:
            progress.note(lack)
        return wheel

    def check(self) -> PartialBuild:
        """The start of the build. Its tree and objects are kept for the rest."""
        with self._configured() as configured:
            try:
                done = configured.build.compile_first(list(configured.first))
            except steps.StepFailedError as error:
                if error.is_about(configured.first):
                    raise CheckFailedError(error.cause, error.cure) from None
                raise
        return PartialBuild(
            **dict(configured.facts),
            compiled=[configured.first[name] for name in done],
            not_compiled=[own for name, own in configured.first.items() if name not in done],
        )

    @property
    def _supplied(self) -> dict[str, DependencySettings]:
        listed = self.source.settings.dependencies if self.source.settings else {}
        unused = {platform.protoc for platform in platforms.SUPPORTED.values()} - {arguments.PROTOC}
        return {n: d for n, d in (listed | self.project.matrix.dependencies).items() if n not in unused}

    @property
    def _shared_inputs(self) -> object:
        """What builds must have in common, beside their toolchain, to share their objects."""
        return [self.frontend, self.architectures, self.settings.profile, environment.shaping()]

    @contextmanager
    def _configured(self) -> Iterator[_Configured]:
        project, lean = self.project, self.settings.profile == "lean"
        environment.announce()
        # A provider does not depend on Python, so a graft for any Python uses this one's tree.
        python = THIS_PYTHON if self.settings.graft else self.python
        interpreter = ort_build.interpreter(python)
        prepared, official = self._prepared()
        sources = prepared.sources
        self._require_installable(sources.ort, official)
        wanted = needs.read(sources, self.architectures, lean)
        tools = toolchain.select(project.index, project.matrix.toolchain, wanted, self.settings.cuda)
        if official:
            graft.require_same_runtime(official[1], tools.cuda_major)
        configuration = arguments.Configuration(
            self.architectures, lean, tools.versions["cuda"], bool(shutil.which("ccache"))
        )
        may_fetch = not self.source.settings or self.source.settings.fetch_others
        key = key_of(self.source.place, self._shared_inputs, tools, python)
        with workspace.occupy(project.store, platforms.this().keyed(key)) as work:
            build = ort_build.OrtBuild(work, sources, tools, configuration, project.matrix.toolchain)
            build.configure(
                project.index,
                interpreter,
                lambda name: dependencies.fetch(project.locations, name, sources.archives[name], may_fetch),
            )
            facts = Facts(
                source=self.source.label,
                ort_version=origin.version(sources.ort),
                ort_commit=self.source.commit,
                cudnn_frontend=prepared.frontend,
                patches=[PatchRecord(**dict(patch)) for patch in prepared.patches],
                ort_frontend_patches=prepared.ort_frontend_patches,
                profile=self.settings.profile,
                architectures=list(self.architectures),
                toolchain=tools.versions,
                missing=build.missing(),
            )
            if official:
                graft.require_same_host(official[1], build.bridge_slots())
            yield _Configured(build, facts, sources.ort, _first_files(prepared), official)

    def _prepared(self) -> tuple[prepare.Prepared, tuple[Path, Binary] | None]:
        """The sources, and the official wheel if this is a graft."""
        with progress.step(f"Preparing {self.source.label}"):
            ort = self.source.tree()
            official = self._official(origin.version(ort)) if self.settings.graft else None
            prepared = prepare.prepare(
                self.project.locations, ort, self.patches, self.frontend, self._supplied, self.source.settings
            )
        for patch in prepared.patches:
            progress.note(f"{patch.name}: {patch.status}" + f" ({patch.detail})" * bool(patch.detail))
        if official:
            graft.require_same_source(
                official[1], self.source.commit, prepared.sources.ort.changes.keys() - {pin.DEPS}
            )
        return prepared, official

    def _require_installable(self, ort: Tree, official: tuple[Path, Binary] | None) -> None:
        """The finished wheel is tested by installing it, so what that takes is checked and fetched now."""
        if not official:
            packaging_needs.require_python(ort, self.python)
        if interpreter := machine.interpreter(self.python):
            wanted = binary.requirements(official[1]) if official else packaging_needs.requirements(ort)
            self.project.index.wheels_for(interpreter, wanted, "the packages that ORT depends on")

    def _make(self, folder: Path, key: str) -> None:
        # Late: numpy and onnx would double the time of a build that is cached.
        from ortpatch.checks.wheel_test import prove

        with temporary_beside(folder / "scratch") as scratch:
            scratch.mkdir()
            with self._configured() as configured:
                wheel = self._compile(configured, key, folder, scratch)
            prove(self.project, wheel, self.python, scratch)

    def _compile(self, configured: _Configured, key: str, folder: Path, scratch: Path) -> Path:
        build, facts, official = configured.build, configured.facts, configured.official
        for lack in facts.missing:
            progress.note(lack)
        build.compile_first(list(configured.first))
        provider = build.provider(scratch / binary.PROVIDER)
        if official:
            graft.require_same_interfaces(official[1], provider)
        base, unpacked = official or self._opened(build.wheel())
        progress.note(f"Compiled {build.compiled} file(s).")
        major = facts.cuda_major
        finishing.fit_provider(provider, unpacked, major)
        record = Provenance(
            **dict(facts),
            ortpatch=__version__,
            key=key,
            route="graft" if official else "whole",
            base_sha256=unpacked.provider_sha256 if official else None,
            provider_sha256=digest(provider),
            upstream_sha256=self.project.store.digest(base) if official else None,
        )
        fitted = {} if official else finishing.fit_core(unpacked, configured.ort, major, scratch)
        return finishing.repacked(base, unpacked, {**fitted, unpacked.provider: provider}, record, folder)

    def _official(self, version: str) -> tuple[Path, Binary]:
        """The usual wheel serves either CUDA, unless its core links a runtime itself, as 1.27's does."""
        index, cuda = self.project.index_for(self.settings), self.settings.cuda
        if cuda:
            with suppress(UnavailableError):
                usual = self._opened(releases.wheel(index, self.settings, version, None))
                if graft.runtime_of_core(usual[1]) in (None, cuda):
                    return usual
        try:
            return self._opened(releases.wheel(index, self.settings, version, cuda))
        except UnavailableError as error:
            raise UnavailableError(
                f"There is no official wheel to graft into. {error.cause}",
                "Build a whole wheel, without --graft.",
            ) from None

    def _opened(self, wheel: Path) -> tuple[Path, Binary]:
        return wheel, binary.open_binary(self.project.store, wheel)


def _first_files(prepared: prepare.Prepared) -> dict[str, str]:
    """The patched files. The convolutions are added for the frontend, and where no source file is patched."""
    in_ort, in_frontend = prepared.changed[patchfile.ORT], prepared.changed.get(patchfile.FRONTEND, [])
    if in_frontend or not any(name.endswith(ort_build.SOURCES) for name in in_ort):
        in_ort = [*in_ort, *fix.FILES]
    return {f"src/{name}": name for name in in_ort} | {
        f"deps/{patchfile.FRONTEND}/{name}": f"{patchfile.FRONTEND}/{name}" for name in in_frontend
    }
