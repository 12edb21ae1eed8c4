"""The package as a stranger gets it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fakes import ort_tree, toy_ort
from ortpatch.hotfixes import library, speed
from ortpatch.ort import binary
from ortpatch.support.files import digest

REPOSITORY = Path(__file__).parents[2]
SPEED_LIBRARY = """
import pathlib, sys
from ortpatch.cache.store import Store
from ortpatch.fetch.index import Index
from ortpatch.ort import binary
from ortpatch.hotfixes import library, speed
official = binary.open_binary(store := Store.open(), pathlib.Path(sys.argv[1]))
print(library.compiled(Index(store), speed.SpeedRepair("fast").library(official)).file)
"""


@pytest.mark.real
def test_it_runs_from_an_sdist_in_an_odd_path_with_no_compiler(ortpatch, tmp_path, real_index):
    home = tmp_path / "mon dossier é"
    # `build` makes the sdist, and the wheel from that.
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "--outdir", home, REPOSITORY],
        check=True,
        capture_output=True,
    )
    (wheel,) = home.glob("*.whl")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", home / "site", wheel],
        check=True,
    )
    (home / "bin").mkdir()
    (home / "bin/git").symlink_to(shutil.which("git"))
    zig = real_index.wheel("ziglang", "0.14.1").parent
    for version in ("1.27.0", "1.28.0"):
        toy_ort.wheel(home / "index", version, affected=version == "1.28.0")
    env = os.environ | {
        "PATH": str(home / "bin"),
        "PYTHONPATH": str(home / "site"),
        "ORTPATCH_CACHE": str(home / "cache"),
        "CC": "",
    }
    env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": f"{(home / 'index').as_uri()} {zig.as_uri()}"}

    def run(*arguments):
        finished = subprocess.run(
            [sys.executable, *map(str, arguments)], env=env, capture_output=True, text=True
        )
        assert finished.returncode == 0, finished.stderr + finished.stdout
        return finished.stdout

    assert run("-c", "import ortpatch; print(ortpatch.__file__)").startswith(str(home))
    flags = ["--device", "null", "--workload", "vocoder", "--runs", "2", "--json"]
    report = json.loads(run("-m", "ortpatch", "matrix", "1.27", "1.28", "1.28-hotfix", *flags))
    assert [verdict["verdict"] for verdict in report["verdicts"]] == ["pass"] * 3
    assert "4 before, 0 after" in run("-m", "ortpatch", "hotfix", "1.28.0")
    # With GCC, another cache and another folder, the same inputs give the same wheel and the same library.
    again = ortpatch("hotfix", *home.glob("index/*1.28.0*.whl"), "--out", home, "--json").json
    assert digest(Path(again["output"])) == report["invocations"][0]["builds"][-1]["sha256"]
    official = binary.open_binary(real_index.store, real_index.wheel(binary.PROJECT, "1.32.0"))
    ours = library.compiled(real_index, speed.SpeedRepair("fast").library(official)).file
    assert digest(Path(run("-c", SPEED_LIBRARY, official.root).strip())) == digest(ours)
    assert "applies" in run("-m", "ortpatch", "patch", "--source", ort_tree.write(home / "ort"))
    assert run("-m", "ortpatch", "count", "--", sys.executable, "-V").startswith("Python")
    shutil.rmtree(home)  # Zig is large.


@pytest.mark.real
@pytest.mark.slow
def test_uvx_runs_a_clone_as_it_is_now(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    shutil.copytree(
        REPOSITORY, "clone", ignore=shutil.ignore_patterns(".*", "tests", "results", "wheelhouse")
    )
    uvx = [sys.executable, "-m", "uv", "tool", "run", "--python", sys.executable, "--from", "./clone"]
    for version in ("7.0", "8.0"):
        Path("clone/toolkit/ortpatch/version.py").write_text(f'__version__ = "{version}"\n')
        assert subprocess.check_output([*uvx, "ortpatch", "--version"], text=True).split()[-1] == version
