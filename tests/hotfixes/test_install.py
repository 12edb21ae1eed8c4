"""`hotfix --install` and `--undo`, on a toy ORT in real environments."""

import json
import os
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from fakes import toy_ort
from fakes.installs import contents
from ortpatch.cli.output import how_to_pin
from ortpatch.ort.binary import open_binary
from ortpatch.ort.repair_files import HELPER, JOURNAL

UV = [sys.executable, "-m", "uv", "--offline", "--quiet", "pip"]
PIP = [sys.executable, "-m", "pip", "--quiet", "--python", "env/bin/python"]


@pytest.fixture
def site(tmp_path, monkeypatch):
    """That of ./env, where uv has linked the toy from its cache."""
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    venv.create("env", symlinks=True)
    wheel = toy_ort.wheel(tmp_path)
    subprocess.run([*UV, "install", "-p", "env", "--link-mode=hardlink", wheel], check=True)
    return next(Path("env").absolute().glob("lib/*/site-packages"))


def test_install_writes_through_no_link_and_undo_restores_every_byte(ortpatch, site, tmp_path):
    before = contents(site)
    cached = contents(tmp_path / "uv")
    assert (site / toy_ort.PROVIDER).stat().st_nlink > 1
    assert ortpatch("inspect", "--env", "env", "--expect", "clean").status == 1
    assert ortpatch("hotfix", "--install", "--env", "env", "--json").json["installed"] is True
    assert contents(tmp_path / "uv") == cached
    expectations = [ortpatch("inspect", "--env", "env", "--expect", level) for level in ("clean", "fastest")]
    assert [finished.status for finished in expectations] == [0, 1]
    assert ortpatch("hotfix", "--install", "--env", "env", "--json").json["status"] == "already repaired"
    for status in ("restored", "nothing to undo"):
        assert ortpatch("hotfix", "--undo", "--env", "env", "--json").json["status"] == status
        assert contents(site) == before


@pytest.mark.parametrize(
    "uninstall", [[*PIP, "uninstall", "-y"], [*UV, "uninstall", "-p", "env"]], ids=["pip", "uv"]
)
def test_an_uninstall_leaves_nothing(ortpatch, site, monkeypatch, uninstall):
    monkeypatch.setenv("VIRTUAL_ENV", str(Path("env").absolute()))
    monkeypatch.setenv("PATH", str(Path("env/bin").absolute()), prepend=":")
    assert ortpatch("hotfix", "--install").status == 0
    subprocess.run([*uninstall, "onnxruntime-gpu"], check=True)
    assert list(site.glob("onnxruntime*")) == []


def test_an_active_environment_without_ort_never_stands_for_another(ortpatch, site, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "empty"], check=True)
    assert ortpatch("hotfix", "--install", "--env", "env").status == 0
    before = contents(site)
    monkeypatch.setenv("PATH", str(Path("env/bin").absolute()), prepend=":")
    monkeypatch.setenv("PATH", str(Path("empty/bin").absolute()), prepend=":")
    monkeypatch.setenv("VIRTUAL_ENV", str(Path("empty").absolute()))
    for command in (["hotfix", "--undo"], ["inspect", "--expect", "clean"]):
        finished = ortpatch(*command)
        assert finished.status != 0
        assert "No onnxruntime is installed in" in finished.err
    assert contents(site) == before


def test_an_interruption_at_any_rename_leaves_the_install_as_it_was(ortpatch, site, monkeypatch):
    before = contents(site)
    replace = Path.replace
    for last in ("RECORD", JOURNAL, HELPER, Path(toy_ort.PROVIDER).name):
        pending = [last]

        def interrupted(path, target, pending=pending):
            replace(path, target)
            if pending == [Path(target).name] and Path(target).is_relative_to(site):
                raise KeyboardInterrupt(pending.pop())

        monkeypatch.setattr(Path, "replace", interrupted)
        assert ortpatch("hotfix", "--install", "--env", "env").status == 130
        assert contents(site) == before


def test_undo_keeps_a_copy_of_a_record_that_was_edited_since(ortpatch, site):
    ortpatch("hotfix", "--install", site)
    (record,) = site.glob("onnxruntime*.dist-info/RECORD")
    edited = record.read_text() + "mine,,\n"
    record.write_text(edited)
    assert ortpatch("hotfix", "--undo", site).status == 0
    assert [kept.read_text() for kept in site.rglob("earlier-*")] == [edited]


def test_a_conda_environment_runs_its_own_python_and_lists_the_new_files(ortpatch, tmp_path):
    """This ORT loads only there, as conda-forge's does with its own libstdc++."""
    name = "python{}.{}".format(*sys.version_info)
    site = Path("conda/lib", name, "site-packages").absolute()
    python = Path("conda/bin", name)
    zipfile.ZipFile(toy_ort.wheel(tmp_path, on_start="assert os.environ['IN_CONDA']")).extractall(site)
    python.parent.mkdir()
    python.write_text(f'#!/bin/sh\nIN_CONDA=1 exec {sys.executable} "$@"')
    python.chmod(0o755)
    meta = Path("conda/conda-meta/onnxruntime-1.28.0-cuda.json")
    meta.parent.mkdir()
    provider = os.path.relpath(site / toy_ort.PROVIDER, "conda")
    listed = json.dumps({"files": [provider]})
    meta.write_text(listed)
    assert ortpatch("hotfix", "--install", site / "onnxruntime/capi").status == 0
    assert str(Path(provider).with_name(HELPER)) in json.loads(meta.read_text())["files"]
    assert ortpatch("hotfix", "--undo", site / "onnxruntime").status == 0
    assert meta.read_text() == listed


def test_a_cpu_package_over_the_gpu_one_is_named_with_its_cure(ortpatch, site, tmp_path):
    members = {
        name: data + b"#" for name, data in toy_ort.files(tmp_path).items() if name != toy_ort.PROVIDER
    }
    cpu = toy_ort.pack(tmp_path, members, "1.32.0", "onnxruntime")
    subprocess.run([*UV, "install", "-p", "env", cpu], check=True)
    for command in (["doctor"], ["inspect"], ["hotfix", "--install"]):
        finished = ortpatch(*command, "--env", "env")
        printed = finished.out + finished.err
        assert "onnxruntime 1.32.0, has overwritten onnxruntime-gpu 1.28.0" in printed
        assert "uninstall -y onnxruntime onnxruntime-gpu" in printed
    assert ortpatch("inspect", "--env", "env", "--expect", "clean").status == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--install --undo", "To restore ORT, leave out --install"),
        ("--install --out x", "works in place"),
        ("--no-backup 1.28.0", "goes with --install"),
        ("--install 1.28.0", "not a folder"),
        ("--install --env .", "not a Python environment"),
        ("", "nothing to repair"),
    ],
)
def test_bad_arguments(ortpatch, arguments, message):
    finished = ortpatch("hotfix", *arguments.split())
    assert finished.status == 2, finished.err
    assert message in finished.err


def test_a_written_wheel_comes_with_the_lines_that_pin_it(ortpatch, tmp_path, capfd):
    lines = ortpatch("hotfix", toy_ort.wheel(tmp_path), "--out", "my wheels").out.splitlines()
    (wheel,) = Path("my wheels").iterdir()
    how_to_pin(Path("onnxruntime_gpu-1.28.0-cp312-cp312-linux_x86_64.whl"))
    assert 'requires-python = "==3.12.*"' in capfd.readouterr().out
    assert {f"  {tool} './{wheel}'" for tool in ("pip install", "uv add", "poetry add")} <= set(lines)


@pytest.mark.real
def test_a_folder_of_libraries_is_repaired_in_place_beside_another_ort(ortpatch, wheel_1_28, real_index):
    """As conda's lib is, which holds site-packages too."""
    Path("lib/python").mkdir(parents=True)
    for library in open_binary(real_index.store, wheel_1_28).provider.parent.glob("libonnxruntime*"):
        Path("lib", library.name).symlink_to(library)
        Path("lib/python", library.name).touch()
    before = sorted(Path("lib").iterdir())
    assert ortpatch("hotfix", "--install", "lib", "--json").json["after"]["queries"] == 0
    assert ortpatch("hotfix", "--undo", "lib").status == 0
    assert sorted(Path("lib").iterdir()) == before
