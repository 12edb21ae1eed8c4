"""Thin sessions: each installs the package and calls its command. Arguments go after `--`."""

import os
import platform
import shutil
from pathlib import Path

import nox

SHIPPED = Path("toolkit/ortpatch/native/shipped")
# The first official release that queries, and one that does not. Wheels for Arm start at 1.29.
REGRESSED, CLEAN = ("1.29.0", "1.32.0") if platform.machine() == "aarch64" else ("1.28.0", "1.27.0")
EMULATION = {"qemu-aarch64-static": "qemu-user-static", "mmdebstrap": "mmdebstrap", "readelf": "binutils"}

nox.options.sessions = ["lint", "typecheck", "tests"]
nox.options.reuse_venv = "yes"


def ortpatch(session: nox.Session, *arguments: str) -> None:
    session.install("-e", ".")
    session.run("ortpatch", *arguments)


def check(session: nox.Session, *command: str) -> None:
    # Only what is imported gets compiled, and the tests' many processes share it.
    session.install("--no-compile", "-e", ".[dev]")
    # The tests keep every core busy, and the idle threads of numpy's OpenBLAS would spin beside them.
    session.run(*command, env={"PYTHONDONTWRITEBYTECODE": None, "OPENBLAS_NUM_THREADS": "1"})


def install_from_debian(session: nox.Session, packages: dict[str, str]) -> None:
    """`packages` gives the package of each program."""
    missing = [package for program, package in packages.items() if not shutil.which(program)]
    if missing:
        if os.geteuid():
            session.error(f"Install these packages first: {' '.join(missing)}")
        session.run("apt-get", "update", "-qq", external=True)
        session.run("apt-get", "install", "-y", "-qq", "--no-install-recommends", *missing, external=True)


@nox.session
def checkout(session: nox.Session) -> None:
    """Clone ORT at a tag, branch or commit (v1.28.2)."""
    ortpatch(session, "checkout", *(session.posargs or ["v1.28.2"]))


@nox.session
def patch(session: nox.Session) -> None:
    """Apply set-sm-version, or with --check classify it."""
    ortpatch(session, "patch", *session.posargs)


@nox.session(name="build-patched")
def build_patched(session: nox.Session) -> None:
    """Compile a wheel with set-sm-version (v1.28.2), or with --check only the patched files."""
    ortpatch(session, "build", "--patch", "set-sm-version", *session.posargs)


@nox.session(name="build-stock")
def build_stock(session: nox.Session) -> None:
    """Compile a wheel with no patch (v1.28.2)."""
    ortpatch(session, "build", *session.posargs)


@nox.session
def hotfix(session: nox.Session) -> None:
    """Repair an official binary without compiling (1.28.0, or 1.29.0 on Arm)."""
    ortpatch(session, "hotfix", *(session.posargs or [REGRESSED]))


@nox.session
def bench(session: nox.Session) -> None:
    """Benchmark some wheels (1.27.0 and 1.28.0, or 1.32.0 and 1.29.0 on Arm)."""
    ortpatch(session, "bench", *(session.posargs or [CLEAN, REGRESSED]))


@nox.session
def matrix(session: nox.Session) -> None:
    """Run a group of matrix.yaml (default), and judge each build."""
    ortpatch(session, "matrix", *session.posargs)


@nox.session
def rankings(session: nox.Session) -> None:
    """Hold the speed repair to the real cuDNN's rankings for seven GPUs. It needs no GPU."""
    session.install("-e", ".")
    session.run("python", "tests/rankings/judge.py", *session.posargs)


@nox.session
def aarch64(session: nox.Session) -> None:
    """On x86-64 Debian, test the wheels for Arm, and ortpatch on Arm, under emulation."""
    install_from_debian(session, EMULATION)
    check(session, "pytest", "-m", "slow", "-n", "2", "--dist", "loadfile", "tests/aarch64", *session.posargs)


@nox.session
def distributions(session: nox.Session) -> None:
    """Run `build --check` for CUDA 12 and 13, in bare roots of Debian 13 and of the Debian after it."""
    if os.geteuid():
        session.error("Run this as root, which making a Debian root needs.")
    install_from_debian(session, {"mmdebstrap": "mmdebstrap"})
    check(session, "pytest", "-m", "slow", "tests/distributions", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff, clang-format and the import rules."""
    session.install("ruff", "import-linter>=2.6", "clang-format==23.*")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("clang-format", "--dry-run", "--Werror", *sorted(SHIPPED.iterdir()))
    session.run("lint-imports", env={"PYTHONPATH": "toolkit"})


@nox.session
def typecheck(session: nox.Session) -> None:
    """Run strict mypy on the source."""
    check(session, "mypy")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests, real wheels on the null device among them."""
    # A worker writes no bytecode, so each of a thousand would compile its modules again.
    session.run("python", "-m", "compileall", "-q", "toolkit")
    check(session, "pytest", "-n", "2", "--dist", "loadfile", "--no-loadscope-reorder", *session.posargs)
