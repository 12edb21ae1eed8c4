import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from fakes import toy_ort
from ortpatch.cli import main


@pytest.mark.parametrize("command", sorted(main.ortpatch.commands))
def test_help_has_an_example(ortpatch, command):
    text = ortpatch(command, "--help").out
    assert f"ortpatch {command}" in text.partition("Example")[2]
    assert "--json" in text


def test_help_imports_nothing_heavy():
    modules = subprocess.check_output(
        [sys.executable, "-c", "import sys, ortpatch.cli.main; print(*sys.modules)"], text=True
    )
    assert not {"numpy", "pydantic", "rich", "git", "requests", "yaml"} & set(modules.split())


def test_an_error_under_json_is_one_document(ortpatch):
    finished = ortpatch("inspect", "nothing.whl", "--json")
    assert finished.status == finished.json["exit_status"] == 2


@pytest.mark.parametrize(
    "arguments",
    [
        ["build", "--arch", "ninety"],
        ["bench", "1.28.0", "--pattern", "uniqe"],
        ["bench", "1.28.0", "--runs", "0"],
        ["bisect", "releases", "1", "2"],
        ["nope"],
    ],
)
def test_bad_arguments_exit_2(ortpatch, arguments):
    assert ortpatch(*arguments).status == 2


def test_an_unsupported_system_is_told_at_once(ortpatch, monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    finished = ortpatch("matrix")
    assert (finished.status, "runs on x86-64 Linux" in finished.err) == (3, True)


def test_cache_shows_and_prunes_but_not_under_another_run(ortpatch, store):
    for key in ("old", "new"):
        store.entry("trees", key, lambda folder: (folder / "file").write_bytes(bytes(1000)))
    for path in store.root.glob("trees/old*"):
        os.utime(path, (0, 0))
    assert [(row["kind"], row["entries"]) for row in ortpatch("cache", "--json").json["kinds"]] == [
        ("trees", 2)
    ]
    assert 1000 <= ortpatch("cache", "prune", "--older-than", "30", "--json").json["freed_bytes"] < 2000
    other = subprocess.run(
        [sys.executable, "-m", "ortpatch", "cache", "prune"], capture_output=True, text=True
    )
    assert (other.returncode, "Another run is using" in other.stderr) == (3, True)
    assert sorted(path.name for path in store.root.glob("trees/*")) == ["new", "new.json"]
    assert ortpatch("cache", "prune", "../x").status == 2


def test_cache_refuses_a_folder_that_is_not_ours(ortpatch, monkeypatch):
    Path("work").mkdir()
    Path("work/thesis").write_text("precious")
    monkeypatch.setenv("ORTPATCH_CACHE", ".")
    assert ortpatch("cache", "prune").status == 2
    assert Path("work/thesis").exists()


@pytest.mark.parametrize("on_terminal", [True, False])
def test_progress_is_live_on_a_terminal_and_plain_in_ci(tmp_path, on_terminal):
    reader, writer = pty.openpty() if on_terminal else os.pipe()
    env = os.environ | {"TERM": "xterm", "CI": "", "GITHUB_ACTIONS": "true"}
    with subprocess.Popen(
        [sys.executable, "-m", "ortpatch", "inspect", toy_ort.wheel(tmp_path)], stderr=writer, env=env
    ):
        shown = os.read(reader, 4096)
    assert (b"\x1b[" in shown, b"::group::Unpacking" in shown) == (on_terminal, not on_terminal)
