"""A program is judged by the ORT that the loader would give it."""

import shutil
import subprocess
from pathlib import Path

import pytest

from fakes import toy_ort
from ortpatch.ort import programs
from ortpatch.ort.packagings import PROVIDER
from ortpatch.support.errors import InputError

# It leaves a mark if any of its code runs.
CORE = """void *OrtGetApiBase(void) { return 0; }
__attribute__((constructor)) void mark(void) { creat("ran", 0600); }"""


def ort_in(folder, version="1.28.0"):
    folder = Path(folder).absolute()
    folder.mkdir(parents=True)
    (folder / "versions").write_text(f"VERS_{version} {{ global: *; }};")
    toy_ort.library(
        folder / "libonnxruntime.so.1", CORE, "-Xlinker", "--version-script", "-Xlinker", folder / "versions"
    )
    (folder / PROVIDER).write_text(folder.name)
    return folder


def program(library, *flags):
    Path("my app/bin").mkdir(parents=True, exist_ok=True)
    command = ["cc", "-xc", "-", "-xnone", "-Wl,--no-as-needed", library, *flags, "-o", "my app/bin/app"]
    subprocess.run(command, input=b"int main(void) { return 0; }", check=True)
    return Path("my app/bin/app")


@pytest.fixture
def shipped(monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    return ort_in("my app/lib")


@pytest.mark.parametrize(("tags", "winner"), [("enable", "other"), ("disable", "lib")])
def test_the_loaders_order_decides(shipped, monkeypatch, tags, winner):
    app = program(shipped / "libonnxruntime.so.1", f"-Wl,--{tags}-new-dtags,-rpath,$ORIGIN/../lib")
    Path("link").symlink_to(app)
    assert programs.ort_folder(Path("link")) == shipped
    monkeypatch.setenv("LD_LIBRARY_PATH", str(ort_in("other")))
    assert programs.ort_folder(app).name == winner
    assert not Path("ran").exists()


def test_an_ort_that_only_another_library_needs(shipped):
    flags = ["-Wl,--no-as-needed,-rpath,$ORIGIN", shipped / "libonnxruntime.so.1"]
    wrapper = toy_ort.library(shipped / "libonnxruntime-speech.so", "int speak;", *flags)
    assert programs.ort_folder(program(wrapper, "-Wl,-rpath,$ORIGIN/../lib")) == shipped


def test_an_empty_entry_of_the_path_is_the_working_folder(shipped, monkeypatch):
    app = program(shipped / "libonnxruntime.so.1").absolute()
    monkeypatch.chdir(shipped)
    monkeypatch.setenv("LD_LIBRARY_PATH", ":/nowhere")
    assert programs.ort_folder(app) == shipped


def test_it_is_not_judged_by_another_ort_in_the_same_folder(shipped):
    app = program(toy_ort.library(shipped / "libonnxruntime.so.1.17.1", CORE), f"-Wl,-rpath,{shipped}")
    with pytest.raises(InputError, match="another ORT in the same folder"):
        programs.ort_folder(app)


def test_a_launcher_is_called_a_script(ortpatch):
    Path("run.sh").write_text("#!/bin/sh\n")
    assert "is a script" in ortpatch("doctor", "run.sh").err


def test_an_old_ort_may_take_another_provider(monkeypatch):
    old = ort_in("old", "1.20.0")
    app = program(old / "libonnxruntime.so.1", f"-Wl,--disable-new-dtags,-rpath,{old}")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(ort_in("other")))
    with pytest.raises(InputError, match="may take"):
        programs.ort_folder(app)


@pytest.mark.parametrize("command", [["doctor"], ["inspect"], ["hotfix", "--install"]])
def test_what_cannot_be_told_is_said(ortpatch, shipped, command):
    def refusal(app):
        finished = ortpatch(*command, app)
        assert finished.status == 2
        return " ".join(finished.err.split())

    assert "Give the folder of the ORT" in refusal(shutil.copy(shutil.which("true"), "true"))
    core = shipped / "libonnxruntime.so.1"
    assert "does not find libonnxruntime.so.1" in refusal(program(core))
    (shipped / PROVIDER).unlink()
    assert "So it runs on the CPU" in refusal(program(core, f"-Wl,-rpath,{shipped}"))
