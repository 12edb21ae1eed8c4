"""The compiled kind of build: source, patches and a pin become a proven wheel."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from ortpatch import __version__
from ortpatch.compile import arguments, builder, toolchain, workspace
from ortpatch.core import host, progress
from ortpatch.core.errors import CheckFailedError, OrtpatchError, UnavailableError
from ortpatch.core.files import digest, key_of
from ortpatch.core.records import Binary, PatchRecord, Provenance
from ortpatch.core.settings import BuildSettings, DependencySettings
from ortpatch.matrix.project import Project
from ortpatch.source import dependencies, frontend, origin, patchfile, pin, prepare
from ortpatch.wheels import binary, graft, provider_swap
from ortpatch.wheels.patchelf import patchelf


@dataclass(frozen=True)
class Compilation:
    project: Project
    settings: BuildSettings
    source: origin.Origin
    patches: list[patchfile.Patch]
    frontend: str | None
    python: str
    architectures: tuple[int, ...]
    tools: toolchain.Toolchain

    @classmethod
    def plan(cls, project: Project, settings: BuildSettings) -> "Compilation":
        patches = patchfile.load(settings.patches, project.folder)
        source = origin.locate(project.locations, project.matrix, settings.ref, settings.source)
        if source.settings and not settings.graft:
            patches += patchfile.load(source.settings.packaging_patches, project.folder)
        gpu = None if settings.arch else host.gpu()
        return cls(
            project=project,
            settings=settings,
            source=source,
            patches=patches,
            frontend=settings.frontend and project.index.complete(frontend.PROJECT, settings.frontend),
            python=settings.python or host.THIS_PYTHON,
            architectures=tuple(
                sorted(set(settings.arch or ([gpu.arch] if gpu else project.matrix.toolchain.arch)))
            ),
            tools=toolchain.select(project.index, project.matrix.toolchain),
        )

    def wheel(self) -> Path:
        if self.settings.profile == "lean":
            progress.note(
                " ".join([arguments.LEAN_COSTS, *[arguments.LEAN_GRAFT_COSTS] * self.settings.graft])
            )
        supplied = {
            name: dependencies.identity(self.project.locations, d) for name, d in self._supplied.items()
        }
        key = key_of(
            __version__,
            Path(arguments.__file__).read_bytes(),  # The flags.
            self._shared_inputs,
            self.source.key,
            self.source.commit,
            self.source.settings and self.source.settings.cmake,
            supplied,
            [(patch.name, patch.sha256) for patch in self.patches],
            (self.settings.graft, self.python, self.project.index_for(self.settings).identity),
        )
        return self.project.store.file("builds", key, lambda folder: self._make(folder, key[:10]))

    @property
    def _supplied(self) -> dict[str, DependencySettings]:
        return {
            **(self.source.settings.dependencies if self.source.settings else {}),
            **self.project.matrix.dependencies,
        }

    @property
    def _shared_inputs(self) -> object:
        """What builds must have in common to share their objects."""
        flags = [os.environ.get(name) for name in ("CC", "CXX", "CFLAGS", "CXXFLAGS", "CUDAFLAGS", "LDFLAGS")]
        return [self.frontend, self.architectures, self.settings.profile, self.tools, flags]

    def _make(self, folder: Path, key: str) -> None:
        project, settings = self.project, self.settings
        toolchain.prove(self.tools, self.architectures)
        # A provider does not depend on Python, so a graft for any Python uses this one's tree.
        python = host.THIS_PYTHON if settings.graft else self.python
        interpreter = builder.interpreter(python)
        with progress.step(f"Preparing {self.source.label}"):
            ort = self.source.tree()
            version = origin.version(ort)
            official = self._official(version) if settings.graft else None
            prepared = prepare.prepare(
                project.locations, ort, self.patches, self.frontend, self._supplied, self.source.settings
            )
        for patch in prepared.patches:
            progress.note(f"{patch.name}: {patch.status}")
        if official:
            graft.require_same_source(
                official[1], self.source.commit, prepared.sources.ort.changes.keys() - {pin.DEPS}
            )
        configuration = arguments.Configuration(
            self.architectures,
            settings.profile == "lean",
            self.tools.versions["cuda"],
            bool(shutil.which("ccache")),
        )
        with workspace.occupy(project.store, key_of(self.source.place, self._shared_inputs, python)) as work:
            build = builder.Builder(
                work, prepared.sources, self.tools, configuration, project.matrix.toolchain
            )
            build.configure(project.index, interpreter)
            if official:
                graft.require_same_host(official[1], build.bridge_slots())
            provider = build.provider(folder / binary.PROVIDER)
            patchelf("--remove-rpath", provider)  # It names the build tree.
            if official:
                graft.require_same_interfaces(official[1], provider)
            base, unpacked = official or self._opened(build.wheel())
            progress.note(f"Compiled {build.compiled} file(s).")
            record = Provenance(
                ortpatch=__version__,
                key=key,
                route="graft" if official else "whole",
                ort_version=version,
                ort_commit=self.source.commit,
                source=self.source.label,
                cudnn_frontend=prepared.frontend,
                patches=[
                    PatchRecord(name=p.name, sha256=p.sha256, status=p.status) for p in prepared.patches
                ],
                ort_frontend_patches=prepared.ort_frontend_patches,
                profile=settings.profile,
                architectures=list(self.architectures),
                toolchain=self.tools.versions,
                base_sha256=unpacked.provider_sha256 if official else None,
                provider_sha256=digest(provider),
            )
            wheel = provider_swap.insert(base, unpacked, provider, record, folder)
        provider.unlink()
        self._prove(wheel)

    def _official(self, version: str) -> tuple[Path, Binary]:
        try:
            return self._opened(
                self.project.index_for(self.settings).wheel(binary.PROJECT, version, self.python)
            )
        except UnavailableError as error:
            raise UnavailableError(
                f"There is no official wheel to graft into. {error.cause}",
                "Build a whole wheel, without --graft.",
            ) from None

    def _opened(self, wheel: Path) -> tuple[Path, Binary]:
        return wheel, binary.open_binary(self.project.store, wheel)

    def _prove(self, wheel: Path) -> None:
        # Imported late: numpy and onnx would double the time of a build that is cached.
        from ortpatch.matrix.inspection import inspect_binary

        with progress.step("Running the wheel on the null device"):
            found = inspect_binary(self.project, self._opened(wheel)[1], wheel.name)
        if found.queries is None:
            raise OrtpatchError(
                "\n".join(["The wheel was built, but does not run.", *found.notes]),
                "Try another --frontend, or fewer patches.",
            )
        if found.discrepancies:
            raise CheckFailedError("\n".join(["The wheel is not what was asked for.", *found.discrepancies]))
