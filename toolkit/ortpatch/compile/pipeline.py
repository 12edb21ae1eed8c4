"""From source, patches and a frontend to a tested wheel. `Compilation._build` has the steps, in order."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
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
from ortpatch.source.trees import Pinned, Tree
from ortpatch.support import platforms, progress
from ortpatch.support.errors import CheckFailedError, InputError, UnavailableError
from ortpatch.support.files import digest, key_of, temporary_beside
from ortpatch.support.platforms import THIS_PYTHON
from ortpatch.support.printable import plural
from ortpatch.support.records import Versioned
from ortpatch.version import __version__


class PartialBuild(Facts, Versioned):
    """What a build knows once its patched files have compiled. It is the result of `--check`."""

    compiled: list[str]
    not_compiled: list[str]  # Patched files that no object read: scripts, say, or another profile's.


@dataclass(frozen=True)
class Compilation:
    """One build from source, with its inputs resolved."""

    project: Project
    settings: BuildSettings
    source: origin.Origin
    patches: list[patchfile.Patch]
    frontend: str | None  # The full version that replaces ORT's pin.
    architectures: tuple[int, ...]

    @classmethod
    def plan(cls, project: Project, settings: BuildSettings) -> "Compilation":
        """Resolves what the key needs, and tells the user what this kind of wheel will lack."""
        platform = settings.tags.platform
        if platform != platforms.this().name:
            raise InputError(
                f"ORT cannot be compiled for {platform} on this {platforms.this().name} machine.",
                f"Build it on an {platform} machine, or repair a release with `hotfix`.",
            )
        patches = patchfile.load(settings.patches, project.folder)
        toolchain.announce(project.matrix.toolchain, settings.cuda)
        source = origin.locate(project.locations, settings.ref, settings.source)
        if source.settings and not settings.graft:
            patches += patchfile.load(source.settings.packaging_patches, project.folder)
        _announce_limits(project, settings)
        return cls(
            project=project,
            settings=settings,
            source=source,
            patches=patches,
            frontend=settings.frontend and project.index.complete(frontend.PROJECT, settings.frontend),
            architectures=tuple(sorted(set(settings.arch or _default_architectures(project)))),
        )

    def wheel(self) -> Path:
        """The tested wheel, in the cache. It is built only if it is not there."""
        wheel = self.project.store.file("builds", self.key, self._build)
        for lack in provenance.of_wheel(wheel).missing:
            progress.note(lack)
        return wheel

    def check(self) -> PartialBuild:
        """Compiles only the patched files. The build tree keeps them for the whole build."""
        return self._build(None)

    def _build(self, destination: Path | None) -> PartialBuild:
        """Writes the wheel into the folder `destination`. With None, stops after the patched files."""
        project = self.project
        settings = self.settings
        environment.announce()
        # A provider does not depend on Python, so a graft for any Python uses this one's build tree.
        python = THIS_PYTHON if settings.graft else settings.tags.python
        interpreter = ort_build.interpreter(python)

        # 1. Prepare the source.
        with progress.step(f"Preparing {self.source.label}"):
            stock = self.source.tree()
            official = self._official_wheel(origin.version(stock)) if settings.graft else None
            prepared = prepare.prepare(
                project.locations, stock, self.patches, self.frontend, self._supplied, self.source.settings
            )
        sources = prepared.sources
        for patch in prepared.patches:
            progress.note(patch.in_words())

        # 2. Refuse now what would otherwise fail after hours of compiling.
        if official:
            graft.require_same_source(official, self.source.commit, sources.ort.changes.keys() - {pin.DEPS})
        else:
            packaging_needs.require_python(sources.ort, python)
        self._fetch_requirements(sources.ort, official)

        # 3. Choose the toolchain.
        lean = settings.profile == "lean"
        source_needs = needs.read(sources, self.architectures, lean)
        tools = toolchain.select(project.index, project.matrix.toolchain, source_needs, settings.cuda)
        if official:
            graft.require_same_runtime(official, tools.cuda_major)

        # Patches are no part of this key, so builds that differ only in them share their objects.
        tree_key = platforms.this().keyed(key_of(self.source.place, self._shared_inputs, tools, python))
        with workspace.occupy(project.store, tree_key) as work:
            # 4. Configure.
            configuration = arguments.Configuration(
                self.architectures, lean, tools.versions["cuda"], ccache=bool(shutil.which("ccache"))
            )
            build = ort_build.OrtBuild(work, sources, tools, configuration, project.matrix.toolchain)
            build.configure(project.index, interpreter, self._fetch_dependency)
            if official:
                graft.require_same_host(official, build.bridge_slots())
            facts = self._facts(prepared, tools, build.missing())
            if destination:
                for lack in facts.missing:
                    progress.note(lack)

            # 5. Compile the patched files first, so that a broken patch fails in minutes.
            patched = _patched_files(prepared)
            try:
                compiled = build.compile_first(list(patched))
            except steps.StepFailedError as error:
                if not destination and error.is_about(patched):  # That answers --check: exit status 1.
                    raise CheckFailedError(error.cause, error.cure) from None
                raise
            partial = PartialBuild(
                **dict(facts),
                compiled=[patched[path] for path in compiled],
                not_compiled=[name for path, name in patched.items() if path not in compiled],
            )
            if not destination:
                return partial

            with _scratch_in(destination) as scratch:
                # 6. Compile the provider.
                provider = build.provider(scratch / binary.PROVIDER)

                # 7. Graft it into the official wheel, or compile and package the rest of ORT.
                if official:
                    graft.require_same_interfaces(official, provider)
                    base = official
                    replacements = finishing.Replacements()
                else:
                    base = binary.open_binary(project.store, build.wheel())
                    replacements = finishing.fit_core(base, sources.ort, tools.cuda_major, scratch)
                progress.note(f"Compiled {plural(build.compiled, 'file')}.")

                # 8. Finish the wheel: its run paths, its metadata and its provenance.
                finishing.fit_provider(provider, base, tools.cuda_major)
                replacements[base.provider] = provider
                record = self._provenance(facts, provider, official)
                wheel = finishing.repacked(base, replacements, record, destination)

        # 9. Test the wheel. An error here keeps it out of the cache.
        # The import is late, since numpy and onnx would double the time of a build that is cached.
        from ortpatch.checks.wheel_test import check_wheel

        with _scratch_in(destination) as scratch:
            check_wheel(project, wheel, settings.tags.python, scratch)
        return partial

    @cached_property
    def key(self) -> str:
        """The wheel's key in the cache. Finding it unpacks no source and installs no toolchain."""
        project = self.project
        supplied = {name: dependencies.identity(project.locations, d) for name, d in self._supplied.items()}
        cuda = self.settings.cuda
        key = key_of(
            __version__,
            (arguments.FIXED, ort_build.BUILD_TOOLS, project.index.identity),
            self._shared_inputs,
            (toolchain.on_offer(project.matrix.toolchain), cuda),
            cuda and project.matrix.remotes.feed_for(cuda),
            # SOURCE_DATE_EPOCH sets the dates in the zip, and also the compilers' __DATE__ and __TIME__.
            (zipping.timestamp(), os.environ.get("SOURCE_DATE_EPOCH") or None),
            self.source.key,
            self.source.commit,
            self.source.settings and self.source.settings.model_dump(include={"cmake", "fetch_others"}),
            supplied,
            [(patch.name, patch.sha256) for patch in self.patches],
            (self.settings.graft, self.settings.tags.python, project.index_for(self.settings).identity),
        )
        return platforms.this().keyed(key)

    @property
    def _shared_inputs(self) -> object:
        """What builds must have in common, beside their toolchain, to share their objects."""
        return [self.frontend, self.architectures, self.settings.profile, environment.shaping()]

    @property
    def _supplied(self) -> dict[str, DependencySettings]:
        """The dependencies that the source's settings or the user give in place of ORT's pins."""
        of_source = self.source.settings.dependencies if self.source.settings else {}
        supplied = of_source | self.project.matrix.dependencies
        # deps.txt has a protoc for each platform, and only this machine's can run.
        other_protocs = {platform.protoc for platform in platforms.SUPPORTED.values()} - {arguments.PROTOC}
        return {name: dependency for name, dependency in supplied.items() if name not in other_protocs}

    def _official_wheel(self, version: str) -> Binary:
        """The wheel to graft into.

        As a rule only the provider links the CUDA runtime, so the wheel on the user's index serves either
        CUDA. Where the core links it too, as in 1.27, the wheel must be the one for the CUDA asked for.
        """
        index = self.project.index_for(self.settings)
        cuda = self.settings.cuda
        if cuda:
            with suppress(UnavailableError):
                usual = binary.open_binary(index.store, releases.wheel(index, self.settings, version, None))
                if graft.runtime_of_core(usual) in (None, cuda):
                    return usual
        try:
            return binary.open_binary(index.store, releases.wheel(index, self.settings, version, cuda))
        except UnavailableError as error:
            raise UnavailableError(
                f"There is no official wheel to graft into. {error.cause}",
                "Build a whole wheel, without --graft.",
            ) from None

    def _fetch_requirements(self, ort: Tree, official: Binary | None) -> None:
        """The wheel's test installs it, which would fail if the index lacked a package that it needs."""
        interpreter = machine.interpreter(self.settings.tags.python)
        if interpreter:  # Without one, the test does not install the wheel.
            requirements = binary.requirements(official) if official else packaging_needs.requirements(ort)
            self.project.index.wheels_for(interpreter, requirements, "the packages that ORT depends on")

    def _fetch_dependency(self, name: str, pinned: Pinned) -> Path:
        allowed = not self.source.settings or self.source.settings.fetch_others
        return dependencies.fetch(self.project.locations, name, pinned, allowed)

    def _facts(self, prepared: prepare.Prepared, tools: toolchain.Toolchain, missing: list[str]) -> Facts:
        return Facts(
            source=self.source.label,
            ort_version=origin.version(prepared.sources.ort),
            ort_commit=self.source.commit,
            cudnn_frontend=prepared.frontend,
            patches=[PatchRecord(**dict(patch)) for patch in prepared.patches],
            ort_frontend_patches=prepared.ort_frontend_patches,
            profile=self.settings.profile,
            architectures=list(self.architectures),
            toolchain=tools.versions,
            missing=missing,
        )

    def _provenance(self, facts: Facts, provider: Path, official: Binary | None) -> Provenance:
        return Provenance(
            **dict(facts),
            ortpatch=__version__,
            key=self.key[:10],
            route="graft" if official else "whole",
            base_sha256=official.provider_sha256 if official else None,
            provider_sha256=digest(provider),
            upstream_sha256=self.project.store.digest(official.source) if official else None,
        )


def _announce_limits(project: Project, settings: BuildSettings) -> None:
    """Names the settings that cannot act, and what this route and profile leave out."""
    if settings.index and not settings.graft:
        progress.idle_key("`index`", "only a release or a graft takes an official wheel")
    if settings.frontend and patchfile.FRONTEND in project.matrix.dependencies:
        progress.idle_key(f"`{patchfile.FRONTEND}`", f"frontend {settings.frontend} replaces it")
    if settings.profile == "lean":
        of_route = arguments.LEAN_GRAFT_COSTS if settings.graft else arguments.LEAN_WHOLE_COSTS
        progress.note(f"{arguments.LEAN_COSTS} {of_route}")
    if not settings.graft:
        progress.note(arguments.WHOLE_COSTS)


def _default_architectures(project: Project) -> Sequence[int]:
    gpu = machine.gpu()
    return [gpu.arch] if gpu else project.matrix.toolchain.arch


def _patched_files(prepared: prepare.Prepared) -> dict[str, str]:
    """Each patched file's path in the build tree, and the name by which the user knows it.

    The frontend is only headers, and a patch to ORT may touch no source file. In both cases ORT's
    convolutions are added, so that something which uses the frontend is compiled.
    """
    in_ort = prepared.changed[patchfile.ORT]
    in_frontend = prepared.changed.get(patchfile.FRONTEND, [])
    if in_frontend or not any(name.endswith(ort_build.SOURCES) for name in in_ort):
        in_ort = [*in_ort, *fix.FILES]
    files = {f"src/{name}": name for name in in_ort}
    for name in in_frontend:
        files[f"deps/{patchfile.FRONTEND}/{name}"] = f"{patchfile.FRONTEND}/{name}"
    return files


@contextmanager
def _scratch_in(folder: Path) -> Iterator[Path]:
    """A temporary folder on the cache's disk, since /tmp is often too small for a wheel."""
    with temporary_beside(folder / "scratch") as scratch:
        scratch.mkdir()
        yield scratch
