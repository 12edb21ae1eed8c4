"""The package as a stranger gets it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fakes import ort_tree, toy_ort
from ortpatch.files import digest

REPOSITORY = Path(__file__).parents[2]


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
    official = real_index.wheel("onnxruntime-gpu", "1.32.0")  # So that Zig compiles the speed repair too.
    (home / "index" / official.name).symlink_to(official)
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
    flags = ["--device", "null", "--workload", "fastconformer", "--runs", "2", "--json"]
    report = json.loads(run("-m", "ortpatch", "matrix", *flags))
    assert [verdict["verdict"] for verdict in report["verdicts"]] == ["pass"] * 5
    assert "4 before, 0 after" in run("-m", "ortpatch", "hotfix", "1.28.0")
    # With GCC, another cache and another folder, the same inputs give the same wheels.
    made = {build["name"]: build["sha256"] for build in report["invocations"][0]["builds"]}
    for name, arguments in (
        ("1.28-hotfix", home.glob("index/*1.28.0*.whl")),
        ("1.32-fast", ["1.32.0", "--fast"]),
    ):
        assert (
            digest(Path(ortpatch("hotfix", *arguments, "--out", home, "--json").json["output"])) == made[name]
        )
    assert "applies" in run("-m", "ortpatch", "patch", "--source", ort_tree.write(home / "ort"))
    assert run("-m", "ortpatch", "count", "--", sys.executable, "-V").startswith("Python")
    shutil.rmtree(home)  # Over a gigabyte.
