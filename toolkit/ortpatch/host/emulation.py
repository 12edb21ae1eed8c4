"""A Python for another platform than this machine's, which qemu runs. It loads that platform's ORT."""

import shutil
from pathlib import Path

from ortpatch.config.settings import Tags
from ortpatch.fetch import archives, debian
from ortpatch.fetch.index import Index
from ortpatch.support import platforms, process, progress
from ortpatch.support.errors import UnavailableError
from ortpatch.support.files import key_of, write_text
from ortpatch.support.platforms import Platform

PYTHON = "3.11"
_NUMPY = "2.2.6"
# Pointer authentication and scalable vectors are slow to emulate, and nothing needs them.
_PROCESSORS = {platforms.AARCH64: "max,pauth=off,sve=off", platforms.X86_64: "max"}
_NEOVERSE = (
    "CPU implementer : 0x41\nCPU architecture: 8\nCPU variant : 0x0\nCPU part : 0xd0c\nCPU revision : 0\n"
)
_IMPORTS = "import ctypes, dataclasses, hashlib, numpy.random, numpy.typing, pickle, pkgutil, tempfile"


def qemu(platform: Platform) -> str:
    program = shutil.which(f"qemu-{platform.name}") or shutil.which(f"qemu-{platform.name}-static")
    if program:
        return program
    raise UnavailableError(
        f"An ORT for {platform.name} cannot be run on this {platforms.this().name} machine, "
        f"as qemu-{platform.name} is not on PATH.",
        "Install the package qemu-user.",
    )


def python(index: Index, platform: Platform) -> tuple[str, ...]:
    """The command that starts Debian's Python for `platform` under qemu."""
    program = qemu(platform)
    packages = _packages(platform)

    def command(root: Path) -> tuple[str, ...]:
        # Python names its loader by an absolute link, which leads out of `root`, so we start the loader.
        loader = root / "lib" / platform.triplet / platform.loader
        emulator = (program, "-cpu", _PROCESSORS[platform], "-U", "LD_PRELOAD", "-L", str(root))
        return (*emulator, str(loader), "--inhibit-cache", str(root / f"usr/bin/python{PYTHON}"))

    def fill(root: Path) -> None:
        with progress.step(f"Installing a Python for {platform.name}"):
            for path, sha256 in packages:
                package = debian.fetch(index.store, index.remotes().debian, path, sha256)
                archives.extract(package, root, _is_needed)
            numpy = index.wheel("numpy", _NUMPY, Tags(python=PYTHON, platform=platform.name))
            archives.extract(numpy, root / "usr/lib/python3/dist-packages")
            if platform == platforms.AARCH64:
                # Before 8.1, qemu shows the host's /proc/cpuinfo, and an ORT for Arm crashes on reading that.
                write_text(root / "proc/cpuinfo", cpuinfo(1))
            # This also leaves the bytecode that each worker would otherwise compile again.
            process.check([*command(root), "-I", "-c", _IMPORTS], f"{program} cannot run Python.")

    return command(index.store.entry("tools", key_of(packages, _NUMPY), fill))


def cpuinfo(cores: int) -> str:
    """The /proc/cpuinfo of an Arm server."""
    return "".join(f"processor : {core}\nFeatures : fp asimd\n{_NEOVERSE}\n" for core in range(cores))


def _packages(platform: Platform) -> list[list[str]]:
    lines = Path(__file__).with_name("emulation.lock").read_text().splitlines()
    return [line.split() for line in lines if f"_{platform.debian}.deb " in line]


def _is_needed(member: str) -> bool:
    return member.startswith(("lib/", "usr/lib/", "usr/bin/")) and not member.endswith("/sitecustomize.py")
