"""Drives ORT's own build in a workspace."""

import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from ortpatch.compile import arguments, commands, driver, environment, steps, toolchain, unpacked
from ortpatch.compile.workspace import Workspace
from ortpatch.config.settings import ToolchainSettings
from ortpatch.fetch.index import Index
from ortpatch.host import machine
from ortpatch.source.trees import Pinned, Sources
from ortpatch.support import process
from ortpatch.support.errors import OrtpatchError, UnavailableError
from ortpatch.support.files import key_of, link, remove, write_text

PROVIDER_TARGET = "onnxruntime_providers_cuda"
SOURCES = (".c", ".cc", ".cpp", ".cu", ".S")
_HEADERS = (".h", ".hpp", ".cuh", ".inl", ".inc")
_NO_FUSED_MOE = (
    "The fused MoE kernels are left out, so MoE and QMoE nodes that take that path fail, on newer GPUs too. "
    "To have them, add --arch 80 to the architectures."
)
_NO_FLASH = (
    "The flash-attention kernels are turned off in this source, so attention takes ORT's other kernels."
)
# Older tags do not configure with CMake 4.
BUILD_TOOLS = ("cmake==3.31.10", "ninja==1.13.2", "numpy>=2,<3", "packaging", "setuptools", "wheel")
# Adds one virtual function to ProviderHost. Its place in the table is the number of those before it.
_SLOT_COUNTER = """#include "core/providers/shared_library/provider_api.h"
struct Probe : onnxruntime::ProviderHost { virtual void AfterTheLast(); };
void (Probe::*ortpatch_slot)() = &Probe::AfterTheLast;
"""
_PACKAGING_NEEDS = (
    "import numpy, packaging, setuptools, sysconfig, wheel; open(sysconfig.get_path('include') + '/Python.h')"
)


def interpreter(python: str) -> Path:
    program = machine.interpreter(python)
    if program:
        return program
    raise UnavailableError(
        f"A whole wheel for Python {python} needs python{python} on PATH.", "Install it, or use --graft."
    )


class OrtBuild:
    def __init__(
        self,
        workspace: Workspace,
        sources: Sources,
        tools: toolchain.Toolchain,
        configuration: arguments.Configuration,
        settings: ToolchainSettings,
    ) -> None:
        self._workspace = workspace
        self._sources = sources
        self._tools = tools
        self._configuration = configuration
        root = workspace.root
        self._python = root / "venv/bin/python"
        self._arguments = arguments.build_py(root, sources, configuration)
        self._jobs = settings.jobs or steps.jobs_for(machine.available_memory(), configuration.lean)
        self._env = environment.for_build(root, tools.older_gcc, settings.ccache_remote)
        self.compiled = 0  # How many files all steps so far have compiled.

    def configure(self, index: Index, python: Path, fetch: Callable[[str, Pinned], Path]) -> None:
        """Checks what every later step needs, packaging included, and then configures if anything changed.

        `fetch` gets an archive that CMake turns out to want.
        """
        workspace = self._workspace
        stamp = workspace.root / "configured"
        key = self._configuration_key()
        configured = (
            self._python.exists() and (workspace.build / "build.ninja").exists() and _holds(stamp, key)
        )
        if configured:
            workspace.require_space(gigabytes=1)
        else:
            workspace.require_space(gigabytes=4 if self._configuration.lean else 15)
        workspace.log.write_text("")
        workspace.lay_out(self._sources, self._tools, driver.stub(index, self._tools))
        if workspace.build.is_dir():
            workspace.drop_damaged_objects()
        if configured:
            return
        for program in ("patch", "strip"):
            if not shutil.which(program):
                raise OrtpatchError(f"{program} was not found.", "Install patch and binutils.")
        for stale in (stamp, workspace.build / "CMakeCache.txt"):
            remove(stale)
        self._install_tools(index, python)
        with unpacked.afresh(workspace.build):
            self._run_cmake(fetch)
        write_text(stamp, key)

    def _configuration_key(self) -> str:
        """Everything whose change needs a new run of CMake.

        CMake does not notice when a pin, the version or a dependency's patches change. It notices a new
        source file only during the build, after `compile_first` has read the list of commands.
        """
        ort = self._sources.ort
        source_files = [name for name in ort.names("onnxruntime") if name.endswith(SOURCES)]
        read_by_cmake = {name: ort.read(name) for name in ("VERSION_NUMBER", *ort.names("cmake"))}
        pins = {name: pin.sha1 for name, pin in self._sources.archives.items()}
        return key_of(self._arguments, BUILD_TOOLS, read_by_cmake, pins, source_files)

    def _install_tools(self, index: Index, python: Path) -> None:
        venv = self._workspace.root / "venv"
        stamp = venv / "installed"
        key = key_of(BUILD_TOOLS, python.resolve())
        if self._python.exists() and _holds(stamp, key):
            return
        remove(venv)
        index.new_environment(python, venv, BUILD_TOOLS, "build tools")
        process.check(
            [self._python, "-c", _PACKAGING_NEEDS],
            "This Python cannot build ORT's module and wheel.",
            "Install its headers (python3-dev).",
            env=self._env,
        )
        write_text(stamp, key)

    def _run_cmake(self, fetch: Callable[[str, Pinned], Path]) -> None:
        """Only CMake knows which of deps.txt's archives it needs. Each one that it fails on is fetched."""
        archives = self._sources.archives
        unfetched = {
            name: self._workspace.archive(name, pin) for name, pin in archives.items() if not pin.file
        }
        while True:
            try:
                return self._build_py("Configuring", "--update")
            except steps.StepFailedError as error:
                output = "".join(error.lines)
                name = next((name for name, path in unfetched.items() if path.name in output), None)
                if not name:
                    raise
                link(unfetched.pop(name), fetch(name, archives[name]))

    def missing(self) -> list[str]:
        """What the full profile lacks, for this source and these architectures."""
        if self._configuration.lean:
            return []
        missing = []
        if max(self._configuration.architectures) > 80:
            units = commands.read(self._workspace.build)
            if any("-DEXCLUDE_SM_80" in unit.command.split() for unit in units):
                missing.append(_NO_FUSED_MOE)
        if b"_USE_FLASH_ATTENTION:BOOL=OFF" in (self._workspace.build / "CMakeCache.txt").read_bytes():
            missing.append(_NO_FLASH)
        return missing

    def compile_first(self, names: Sequence[str]) -> list[str]:
        """Compiles these files of the build tree, a header through one source. Returns those compiled."""
        units = commands.read(self._workspace.build)
        paths = {self._workspace.root / name: name for name in names}
        read = self._compile([unit for unit in units if unit.source in paths])
        unread_headers = [path for path in paths if path.suffix in _HEADERS and path.resolve() not in read]
        includers = [commands.first_includer(units, header) for header in unread_headers]
        read |= self._compile([unit for unit in includers if unit])
        return [name for path, name in paths.items() if path.resolve() in read]

    def _compile(self, units: Sequence[commands.Unit]) -> set[Path]:
        """Returns every file that went into the objects."""
        build = self._workspace.build
        objects = list(dict.fromkeys(unit.output for unit in units))
        if not objects:
            return set()
        self._ninja(f"Compiling {', '.join(sorted({unit.source.name for unit in units}))}", *objects)
        listing = process.check(
            [self._python.with_name("ninja"), "-C", build, "-t", "deps", *objects], "ninja failed."
        )
        return commands.files_read(build, listing) | {unit.source.resolve() for unit in units}

    def bridge_slots(self) -> int:
        """How many virtual functions the provider, as configured, expects the core's ProviderHost to have."""
        self._ninja("Generating headers", "onnx_proto")
        bridge = next(
            unit
            for unit in commands.read(self._workspace.build)
            if f"{PROVIDER_TARGET}.dir" in unit.output and unit.source.name == "provider_bridge_provider.cc"
        )
        source = self._workspace.root / "bridge.cc"
        output = self._workspace.root / "bridge.s"
        source.write_text(_SLOT_COUNTER)
        launcher = ["ccache"] if self._configuration.ccache else []
        process.check(
            [*launcher, *bridge.without_files, "-w", "-S", source, "-o", output],
            "The provider's bridge could not be measured.",
            "Build a whole wheel, without --graft.",
            cwd=self._workspace.build,
            env=self._env,
        )
        # A pointer to a virtual function holds its offset in the table, plus one on x86-64.
        (offset,) = re.findall(
            r"^ortpatch_slot:\s+\.(?:quad|xword)\s+(\d+)", output.read_text(), re.MULTILINE
        )
        return int(offset) // 8

    def provider(self, destination: Path) -> Path:
        """Compiles the provider, and writes a stripped copy."""
        self._ninja("Compiling the CUDA provider", PROVIDER_TARGET)
        built = self._workspace.build / f"lib{PROVIDER_TARGET}.so"
        process.check(["strip", "--strip-unneeded", "-o", destination, built], "strip failed.")
        return destination

    def wheel(self) -> Path:
        """ORT's own wheel. The provider in it may be stale, so callers replace it with `provider()`."""
        for leftover in ("dist", "build"):
            remove(self._workspace.build / leftover)
        self._build_py("Compiling the rest and packaging", "--build", "--build_wheel")
        (wheel,) = (self._workspace.build / "dist").glob("*.whl")
        return wheel

    def _ninja(self, title: str, *targets: str) -> None:
        ninja: process.Command = [self._python.with_name("ninja"), "-C", self._workspace.build]
        self._run(title, lambda jobs: [*ninja, f"-j{jobs}", *targets])

    def _build_py(self, title: str, *actions: str) -> None:
        script = [str(self._python), f"{self._workspace.root}/src/tools/ci_build/build.py", *actions]
        self._run(title, lambda jobs: [*script, f"--parallel={jobs}", *self._arguments])

    def _run(self, title: str, command: Callable[[int], process.Command]) -> None:
        self.compiled += steps.run(title, command, self._jobs, self._env, self._workspace.log)


def _holds(stamp: Path, key: str) -> bool:
    return stamp.is_file() and stamp.read_bytes() == key.encode()
