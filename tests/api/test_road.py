"""The manual's road, with the official wheel in a new uv project."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ortpatch.support.files import digest, walk
from ortpatch.workloads import generated

APP = """\
import numpy, onnxruntime, sys
session = onnxruntime.InferenceSession(sys.argv[1], providers=["CUDAExecutionProvider"])
for length in (20, 30, 40):
    session.run(None, {"x": numpy.zeros((1, 80, length), "f")})
"""


@pytest.mark.real
def test_from_affected_to_a_repair_that_stays_and_back(
    ortpatch, real_index, wheel_1_28, tmp_path, monkeypatch
):
    numpy = real_index.wheel("numpy", "2.2.6")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    uv = [sys.executable, "-m", "uv", "-q"]
    unused = [f"{name}; python_version < '3'" for name in ("flatbuffers", "packaging", "protobuf")]
    Path("pyproject.toml").write_text(
        f'[project]\nname = "app"\nversion = "1"\nrequires-python = "=={sys.version_info[0]}.{sys.version_info[1]}.*"\n'
        f"[tool.uv]\noverride-dependencies = {unused}\n"
    )
    Path("app.py").write_text(APP)
    subprocess.run([*uv, "add", "-p", sys.executable, numpy, wheel_1_28], check=True)
    (site,) = Path(".venv").glob("lib/*/site-packages")

    def contents():
        return {name: digest(Path(entry)) for name, entry in walk(site) if name.startswith("onnxruntime")}

    def on_shape_changes():
        app = [*uv, "run", "--locked", "app.py", generated.model_file(real_index.store, "vocoder", 0)]
        counted = ortpatch("count", "--null", ".venv", "--json", "--", *app).json
        assert (counted["exit_status"], len(counted["warnings"])) == (0, 1)  # That of any null count.
        assert counted["shape_changes"].pop("attention") == {"queries": 0, "plans": 0}
        return counted["shape_changes"]

    before = contents()
    step = ortpatch("doctor", "--env", ".venv", "--json").json["next"]
    assert on_shape_changes() == {"queries": 46, "plans": 46}
    assert ortpatch("inspect", "--env", ".venv", "--expect", "clean").status == 1
    assert ortpatch(*step.split()[1:]).status == 0
    assert on_shape_changes() == {"queries": 0, "plans": 28}
    assert ortpatch("inspect", "--env", ".venv", "--expect", "fast").status == 0
    accepted = ortpatch("doctor", "--accept", "--env", ".venv", "--json")
    ((verdict, checks),) = (found.values() for found in accepted.json["acceptances"].values())
    statuses = {check["name"]: check["status"] for check in checks}
    assert (accepted.status, verdict) == (3, "unproved")
    assert (statuses["The work asked of cuDNN"], statuses["Precision under use_tf32=0"]) == (
        "pass",
        "unproved",
    )
    assert ortpatch("hotfix", "--undo", "--env", ".venv").status == 0
    assert contents() == before
    shutil.rmtree(tmp_path)  # Nearly a gigabyte.
