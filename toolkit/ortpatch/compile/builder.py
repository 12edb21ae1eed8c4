"""Drives ORT's own build in a workspace."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from ortpatch.compile import arguments, runner, toolchain
from ortpatch.compile.workspace import Workspace
from ortpatch.core import host, process
from ortpatch.core.errors import OrtpatchError, UnavailableError
from ortpatch.core.files import key_of, remove, write_text
from ortpatch.core.index import Index
from ortpatch.core.records import Sources
from ortpatch.core.settings import ToolchainSettings

PROVIDER_TARGET = "onnxruntime_providers_cuda"
# Older tags do not configure with CMake 4.
BUILD_TOOLS = ("cmake==3.31.10", "ninja==1.13.2", "numpy>=2,<3", "packaging", "setuptools", "wheel")
_BRIDGE_PROBE = """#include "core/providers/shared_library/provider_api.h"
struct Probe : onnxruntime::ProviderHost { virtual void AfterTheLast(); };
void (Probe::*ortpatch_slot)() = &Probe::AfterTheLast;
"""
_PACKAGING_NEEDS = (
    "import numpy, packaging, setuptools, sysconfig, wheel; open(sysconfig.get_path('include') + '/Python.h')"
)


def interpreter(python: str) -> Path:
    if python == host.THIS_PYTHON:
        return Path(sys.executable)
    found = shutil.which(f"python{python}")
    if not found or process.run([found, "-V"]).returncode:
        raise UnavailableError(
            f"A whole wheel for Python {python} needs python{python} on PATH.", "Install it, or use --graft."
        )
    return Path(found)


class Builder:
    def __init__(
        self,
        workspace: Workspace,
        sources: Sources,
        tools: toolchain.Toolchain,
        configuration: arguments.Configuration,
        settings: ToolchainSettings,
    ) -> None:
        self._workspace, self._sources, self._tools, self._configuration = (
            workspace,
            sources,
            tools,
            configuration,
        )
        root = workspace.root
        self._python = root / "venv/bin/python"
        self._arguments = arguments.build_py(root, sources, configuration)
        self._jobs = settings.jobs or runner.jobs_for(host.available_memory(), configuration.lean)
        self._env = {
            "PATH": f"{root}/venv/bin:{root}/cuda/bin:{os.environ.get('PATH', '')}",
            "CUDACXX": f"{root}/cuda/bin/nvcc",
            "NINJA_STATUS": "[%f/%t] ",
            "GIT_CEILING_DIRECTORIES": str(
                root
            ),  # Or ORT stamps itself with the commit of a repository above.
            # Relative paths let other trees, and other machines, share the compiler cache.
            "CCACHE_BASEDIR": str(root),
            "CCACHE_NOHASHDIR": "1",
            "CCACHE_DEPEND": "1",  # Or each miss runs the preprocessor a second time.
            # Fewer garbage collections in GCC and huge pages in malloc save time, and change no object.
            "CXXFLAGS": f"{os.environ.get('CXXFLAGS', '')} --param=ggc-min-heapsize=1000000".strip(),
            "GLIBC_TUNABLES": os.environ.get("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1"),
            "CCACHE_IGNOREOPTIONS": "--param=ggc-*",
        }
        if "CXX" in os.environ:
            self._env["CUDAHOSTCXX"] = toolchain.host_cxx()
        if remote := settings.ccache_remote or os.environ.get("CCACHE_REMOTE_STORAGE"):
            # Another machine's copy of the same compiler has another date.
            self._env |= {"CCACHE_REMOTE_STORAGE": remote, "CCACHE_COMPILERCHECK": "content"}
        self.compiled = 0

    def configure(self, index: Index, python: Path) -> None:
        """Checks what every later step needs, packaging included, and then configures if anything changed."""
        workspace, stamp = self._workspace, self._workspace.root / "configured"
        # CMake does not notice by itself when these two change.
        read_once = [self._sources.ort.read(name) for name in ("cmake/deps.txt", "VERSION_NUMBER")]
        wanted = key_of(self._arguments, BUILD_TOOLS, read_once)
        parts = (stamp, self._python, workspace.build / "build.ninja")
        configured = all(map(Path.exists, parts)) and stamp.read_bytes() == wanted.encode()
        workspace.require_space(1 if configured else 4 if self._configuration.lean else 15)
        workspace.log.write_text("")
        workspace.lay_out(self._sources, self._tools)
        if workspace.build.is_dir():
            workspace.drop_damaged_objects()
        if configured:
            return
        for program in ("patch", "strip"):
            if not shutil.which(program):
                raise OrtpatchError(f"{program} was not found.", "Install patch and binutils.")
        for stale in (stamp, workspace.root / "venv", workspace.build / "CMakeCache.txt"):
            remove(stale)
        process.check([python, "-m", "venv", "--without-pip", workspace.root / "venv"], "venv failed.")
        index.install_into(self._python, BUILD_TOOLS)
        process.check(
            [self._python, "-c", _PACKAGING_NEEDS],
            "This Python cannot build ORT's module and wheel.",
            "Install its headers (python3-dev).",
        )
        self._build_py("Configuring", "--update")
        write_text(stamp, wanted)

    def bridge_slots(self) -> int:
        """How many virtual functions the provider, as configured, expects the core's ProviderHost to have."""
        self._ninja("Generating headers", "onnx_proto")
        entries = json.loads((self._workspace.build / "compile_commands.json").read_bytes())
        entry = next(
            e
            for e in entries
            if f"{PROVIDER_TARGET}.dir" in e["command"] and e["file"].endswith("/provider_bridge_provider.cc")
        )
        command = shlex.split(entry["command"])
        source, output = self._workspace.root / "bridge.cc", self._workspace.root / "bridge.s"
        source.write_text(_BRIDGE_PROBE)
        launcher = ["ccache"] * self._configuration.ccache
        process.check(
            [*launcher, *command[: command.index("-o")], "-w", "-S", source, "-o", output],
            "The provider's bridge could not be measured.",
            "Build a whole wheel, without --graft.",
            cwd=self._workspace.build,
            env=self._env,
        )
        # A pointer to a virtual function holds its offset in the table, plus one.
        (offset,) = re.findall(r"^ortpatch_slot:\s+\.quad\s+(\d+)", output.read_text(), re.MULTILINE)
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

    def _ninja(self, title: str, target: str) -> None:
        ninja: process.Command = [self._python.with_name("ninja"), "-C", self._workspace.build]
        self.compiled += runner.run(
            title, lambda jobs: [*ninja, f"-j{jobs}", target], self._jobs, self._env, self._workspace.log
        )

    def _build_py(self, title: str, *actions: str) -> None:
        script: process.Command = [
            self._python,
            self._workspace.root / "src/tools/ci_build/build.py",
            *actions,
        ]
        self.compiled += runner.run(
            title,
            lambda jobs: [*script, f"--parallel={jobs}", *self._arguments],
            self._jobs,
            self._env,
            self._workspace.log,
        )
