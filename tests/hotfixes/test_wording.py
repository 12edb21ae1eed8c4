"""`hotfix` says first what it did, and then what to do next."""

import shlex
from pathlib import Path
from unittest.mock import Mock

import pytest

from fakes import installs, toy_ort
from ortpatch.host.machine import Gpu
from ortpatch.support.errors import TimedOutError

INSTALL = ("hotfix", "--install", "--env", "env")


def test_each_state_of_an_install_is_the_first_line(ortpatch, tmp_path):
    folder = installs.with_toy(tmp_path) / "onnxruntime"
    done, cost, restart, *_ = ortpatch(*INSTALL).out.splitlines()
    assert done == f"Removed the device queries of {folder}, in place."
    assert "makes nothing faster" in cost
    assert restart.startswith("Restart your program")
    assert ortpatch(*INSTALL).out.startswith(f"{folder} has the repair of its queries already")
    assert ortpatch("hotfix", "--undo", "--env", "env").out.startswith(f"Restored {folder}")
    assert "nothing to undo" in ortpatch("hotfix", "--undo", "--env", "env").out


def test_a_copy_is_named_first_and_the_speed_repair_is_ready_to_paste(ortpatch, tmp_path, monkeypatch):
    # The toy builds one plan for a whole run, which would pass for sharing.
    monkeypatch.setattr("ortpatch.measure.behaviour.Behaviour.shares_plans", False)
    wheel = toy_ort.wheel(tmp_path)
    lines = ortpatch("--offline", "hotfix", "--out", "my wheels", "--", wheel).out.splitlines()
    (copy,) = Path("my wheels").iterdir()
    assert lines[0] == f"Wrote a copy that makes no device queries: {copy}"
    (step,) = (shlex.split(line) for line in lines if line.startswith("  ortpatch"))
    assert step == ["ortpatch", "--offline", "hotfix", "--fast", "--out", "my wheels", "--", str(wheel)]


def test_a_repair_that_cannot_be_undone_says_so(ortpatch, tmp_path):
    installs.with_toy(tmp_path)
    assert "No original is kept" not in ortpatch(*INSTALL).out
    assert "No original is kept" in ortpatch(*INSTALL, "--no-backup").out


@pytest.mark.parametrize(
    ("gpu", "said"),
    [
        (Mock(return_value=None), ["such as the H100"]),
        (Mock(side_effect=TimedOutError("The driver hangs.")), ["such as the H100"]),
        (Mock(return_value=Gpu("a GPU", 90, "580", "GPU-0")), ["such as this one"]),
        (Mock(return_value=Gpu("a GPU", 89, "580", "GPU-0")), []),
    ],
    ids=["none", "hanging", "sm_90", "sm_89"],
)
def test_attention_is_for_the_gpus_that_give_it_to_cudnn(ortpatch, tmp_path, monkeypatch, gpu, said):
    monkeypatch.setattr("ortpatch.host.machine.gpu", gpu)
    finished = ortpatch("hotfix", toy_ort.wheel(tmp_path, attention="queries"))
    assert finished.status == 0
    assert [line.split(", ")[1] for line in finished.out.splitlines() if "attention" in line] == said


def test_an_ort_with_no_queries_is_pointed_to_the_speed_repair(ortpatch, tmp_path, monkeypatch):
    monkeypatch.setattr("ortpatch.measure.behaviour.Behaviour.shares_plans", False)
    wheel = toy_ort.wheel(tmp_path, affected=False)
    lines = ortpatch("hotfix", wheel).out.splitlines()
    assert lines[0].startswith(f"{wheel.name} needs no such repair")
    assert lines[2] == f"  ortpatch hotfix --fast {wheel}"
