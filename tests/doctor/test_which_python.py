"""With no --env, the Python is the one that the shell would run."""

import sys
from pathlib import Path

import pytest

from fakes import installs
from ortpatch.ort import environments, installed


@pytest.fixture(autouse=True)
def bare_shell(monkeypatch):
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.setenv("PATH", "/usr/bin:/bin")


def with_ort(name):
    (installs.environment(name) / "onnxruntime").mkdir()
    return Path(name).absolute()


def judged():
    return installed.in_environment(environments.activated(), as_run=True).environment.prefix


@pytest.mark.parametrize("variable", ["CONDA_PREFIX", "VIRTUAL_ENV"])
def test_path_comes_before_the_variables(ortpatch, monkeypatch, variable):
    announced, on_path = with_ort("announced"), with_ort("on_path")
    monkeypatch.setenv(variable, str(announced))
    assert judged() == announced
    monkeypatch.setenv("PATH", str(on_path / "bin"), prepend=":")
    assert judged() == on_path
    finished = ortpatch("hotfix", "--install")
    assert (finished.status, "--env" in finished.err) == (2, True)


def test_a_projects_venv_is_found_unless_another_is_active(monkeypatch):
    project, active = with_ort(".venv"), with_ort("active")
    assert judged() == project
    monkeypatch.setenv("VIRTUAL_ENV", str(active))
    assert judged() == active


def test_a_broken_python_does_not_hide_python3(monkeypatch):
    env = with_ort("env")
    (env / "bin/python3").unlink()
    (env / "bin/python3").symlink_to(Path(sys.executable).resolve())
    (env / "bin/python").unlink()
    (env / "bin/python").symlink_to("/bin/false")
    monkeypatch.setenv("PATH", str(env / "bin"), prepend=":")
    assert judged() == env


def test_the_venv_that_uvx_made_is_passed_over(monkeypatch):
    project = with_ort(".venv")
    installs.environment("tool")
    monkeypatch.setattr(sys, "prefix", str(Path("tool").absolute()))
    monkeypatch.setenv("PATH", str(Path("tool/bin").absolute()), prepend=":")
    assert judged() == project
