"""`build --check` for both CUDAs, on bare Debians whose glibc is newer than those toolkits."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.version import Version

from distributions import debian_root
from ortpatch.fetch import debian
from ortpatch.source import fix
from ortpatch.support import platforms

pytestmark = [pytest.mark.real, pytest.mark.slow]

REPOSITORY = Path(__file__).parents[2]
OLDEST_GLIBC = {"trixie": "2.41", "forky": "2.42"}
CHECK = "build --check --json --source debian-1.21.0 --frontend 1.24.0 --profile lean --patch set-sm-version"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Its cache serves both roots, so that each toolkit is downloaded once."""
    if platforms.this() != platforms.X86_64:
        pytest.skip("this machine is not x86-64")
    if os.geteuid() or not shutil.which("mmdebstrap"):
        pytest.skip("this is not the user root, or the package mmdebstrap is not installed")
    home = tmp_path_factory.mktemp("home")
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", home, REPOSITORY], check=True
    )
    yield home
    shutil.rmtree(home)


@pytest.fixture(scope="module", params=OLDEST_GLIBC)
def check(request, home, tmp_path_factory):
    suite, root = request.param, tmp_path_factory.mktemp("root")
    debian_root.create(root, suite)
    settings = [f"ORTPATCH_CACHE={home}/cache", f"ORTPATCH_DEBIAN_MIRROR={debian.mirror(None)}"]

    def run(*command):
        finished = subprocess.run(
            debian_root.inside(root, home, [*settings, *command]), capture_output=True, text=True
        )
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished

    assert Version(run("getconf", "GNU_LIBC_VERSION").stdout.split()[1]) >= Version(OLDEST_GLIBC[suite])
    run("python3", "-m", "venv", suite)
    run(f"{suite}/bin/pip", "install", "--no-compile", *home.glob("ortpatch-*.whl"))
    yield lambda cuda, *variables: run(*variables, f"{suite}/bin/ortpatch", *CHECK.split(), "--cuda", cuda)
    shutil.rmtree(root)


@pytest.mark.parametrize(("cuda", "toolkit"), [("12", "12.9.86"), ("13", "13.0.88")])
def test_the_patch_compiles(check, cuda, toolkit):
    checked = json.loads(check(cuda).stdout)
    assert (checked["toolchain"]["cuda"], checked["compiled"]) == (toolkit, list(fix.FILES))


def test_a_toolkit_as_nvidia_ships_it_is_passed_over_and_left_as_it_is(check, home):
    check("12")
    (nvcc,) = home.glob("cache/tools/*/bin/nvcc")
    theirs = shutil.copytree(nvcc.parents[1], home / "theirs", symlinks=True)
    headers = {
        header: header.read_text().replace(" noexcept(true)", "")
        for header in theirs.glob("targets/*/include/crt/math_functions.h*")
    }
    for header, text in headers.items():
        header.write_text(text)
    said = check("12", f"CUDA_HOME={theirs}").stderr
    assert (
        f"Passing over the CUDA toolkit in {theirs}: nvcc 12.9.86 is older than this machine's glibc" in said
    )
    assert "Using ortpatch's own toolkit for CUDA 12" in said
    assert headers and all(header.read_text() == text for header, text in headers.items())
    shutil.rmtree(theirs)
