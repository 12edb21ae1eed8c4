"""ortpatch itself in Debian's Python for arm64, with a cache of its own. Every process is emulated."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from aarch64 import arm_debian
from fakes import installs
from ortpatch.hotfixes import library, speed
from ortpatch.support import resources
from ortpatch.support.files import digest
from ortpatch.workloads import generated

pytestmark = [pytest.mark.real, pytest.mark.slow]

REPOSITORY = Path(__file__).parents[2]
APP = """\
import numpy, onnxruntime, sys
session = onnxruntime.InferenceSession("model/vocoder.onnx", providers=sys.argv[1:])
for length in (20, 30, 40):
    session.run(None, {"x": numpy.zeros((1, 80, length), "f")})
"""


class Arm:
    def __init__(self, root, home):
        self.root, self.home = root, home

    def run(self, *command):
        settings = [f"ORTPATCH_CACHE={self.home}/cache"]
        command = arm_debian.inside(self.root, self.home, [*settings, *command], [REPOSITORY])
        finished = subprocess.run(command, capture_output=True, text=True)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout

    def ortpatch(self, line):
        command, *rest = line.split()
        return json.loads(self.run("env/bin/ortpatch", command, "--json", *rest))


@pytest.fixture(scope="module")
def arm(tmp_path_factory, real_index):
    machine = Arm(tmp_path_factory.mktemp("root"), home := tmp_path_factory.mktemp("home"))
    arm_debian.create(machine.root)
    assert machine.run("uname", "-m") == "aarch64\n"
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", home, REPOSITORY], check=True
    )
    machine.run("python3", "-m", "venv", "env")
    machine.run(
        "env/bin/pip", "install", "--no-compile", *home.glob("ortpatch-*.whl"), "onnxruntime-gpu==1.29.0"
    )
    (home / "app.py").write_text(APP)
    shutil.copytree(generated.model_file(real_index.store, "vocoder", 0).parent, home / "model")
    yield machine
    shutil.rmtree(home)
    shutil.rmtree(machine.root)


def test_from_affected_to_repaired_and_back(arm):
    def on_shape_changes():
        counted = arm.ortpatch("count --null env -- env/bin/python app.py CUDAExecutionProvider")
        return counted["shape_changes"]["queries"], counted["shape_changes"]["plans"]

    (package,) = arm.home.glob("env/lib/*/site-packages/onnxruntime")
    inspection = arm.ortpatch("inspect --env env")
    assert inspection["platform"] == "aarch64"
    assert inspection["affected"] is True
    assert on_shape_changes() == (46, 46)
    before = installs.contents(package / "capi")
    assert arm.ortpatch("doctor --env env")["next"].startswith("ortpatch hotfix --install --fast ")
    assert arm.ortpatch("hotfix --install --fastest --env env")["status"] == "repaired"
    assert arm.ortpatch("inspect --env env --expect fastest")["affected"] is False
    assert on_shape_changes() == (0, 28)
    assert arm.ortpatch("hotfix --undo --env env")["status"] == "restored"
    assert installs.contents(package / "capi") == before


def test_a_program_is_recorded_and_replayed(arm):
    arm.ortpatch("record --out recorded -- env/bin/python app.py CPUExecutionProvider")
    (result,) = arm.ortpatch("bench 1.29.0 --recording recorded --device null")["results"]
    assert result["queries"] == result["plans"] > 0


def test_the_default_matrix(arm):
    verdicts = arm.ortpatch("matrix --device null")["verdicts"]
    assert {verdict["build"]: verdict["verdict"] for verdict in verdicts} == dict.fromkeys(
        ["1.29", "1.29-hotfix", "1.32", "1.32-fast"], "pass"
    )


@pytest.mark.parametrize("asked", ["1.29.0", "1.32.0 --fast", "1.32.0 --fastest"])
def test_both_hosts_give_the_same_bytes(arm, ortpatch, asked):
    there = arm.home / arm.ortpatch(f"hotfix {asked}")["output"]
    here = Path(
        ortpatch("hotfix", *asked.split(), "--platform", "aarch64", "--python", "3.11", "--json").json[
            "output"
        ]
    )
    assert (here.name, digest(here)) == (there.name, digest(there))


@pytest.mark.parametrize("level", ["fast", "fastest"])
def test_the_speed_library_against_the_strict_cudnn(arm, level):
    """Here `char` is unsigned. qemu keeps the host's memory order, which the thread sanitizer checks instead."""
    macros = ["-DCUDA_MAJOR=13", f"-DLEVEL={level.upper()}", "-DPREFIX=ortpatch_fast_", "-DBY_DLSYM=0"]
    (arm.home / "library.c").write_text(library.translation_unit(speed.source_files()))
    sources = ["library.c", REPOSITORY / "tests/native/speed_sequences.c"]
    flags = ["-O1", "-Wall", "-Wtype-limits", "-Werror", '-DVERSION="1.2.3"', f"-I{resources.NATIVE}"]
    arm.run("gcc", *flags, *macros, *sources, "-pthread", "-rdynamic", "-o", level)
    for scenario in ("sequences", "threads", "one_difference"):
        arm.run(f"./{level}", scenario, level, "512")
