import os
import pty
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from fakes import toy_ort
from ortpatch.cli import commands


@pytest.mark.parametrize("command", sorted(commands.ortpatch.commands))
def test_help_has_an_example(ortpatch, command):
    text = ortpatch(command, "--help").out
    assert f"ortpatch {command}" in text.partition("Example")[2]
    assert "--json" in text


@pytest.mark.parametrize("columns", ["50", "80"])
def test_help_has_two_groups_and_cuts_off_no_summary(ortpatch, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", columns)
    _, fixing, building = re.split(
        r"Fixing your own ORT:|Building and comparing ORT:", ortpatch("--help").out
    )
    fixers, builders = (re.findall(r"(?m)^  ([a-z]+)  ", text) for text in (fixing, building))
    assert "hotfix" in fixers
    assert "build" in builders
    assert len({*fixers, *builders}) == 16
    assert "..." not in fixing + building


def test_help_imports_nothing_heavy():
    modules = subprocess.check_output(
        [sys.executable, "-c", "import sys, ortpatch.cli.commands; print(*sys.modules)"], text=True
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
        ["bench", "1.28.0", "--rounds", "0"],
        ["nope"],
    ],
)
def test_bad_arguments_exit_2(ortpatch, arguments):
    assert ortpatch(*arguments).status == 2


def test_an_unsupported_system_is_told_at_once(ortpatch, monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    finished = ortpatch("matrix")
    assert finished.status == 3
    assert "runs on x86_64 or aarch64 Linux" in finished.err


def test_cache_shows_and_prunes_but_not_under_another_run(ortpatch, store):
    for key in ("old", "new"):
        store.entry("trees", key, lambda folder: (folder / "file").write_bytes(bytes(1000)))
    for path in store.root.glob("trees/old*"):
        os.utime(path, (0, 0))
    assert [(row["kind"], row["entries"]) for row in ortpatch("cache", "--json").json["kinds"]] == [
        ("trees", 2)
    ]
    assert 1000 <= ortpatch("cache", "prune", "--older-than", "30", "--json").json["freed_bytes"] < 2000
    with store.in_use():
        other = ortpatch("cache", "prune")
    assert other.status == 3
    assert "Another run is using" in other.err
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
    assert (b"\x1b[" in shown) == on_terminal
    assert (b"::group::Unpacking" in shown) != on_terminal


def test_verbose_shows_commands_that_can_be_typed(ortpatch, tree):
    quiet = ortpatch("patch", "--source", tree, "--check")
    assert "$ " not in quiet.err
    for arguments in (["-v", "patch"], ["patch", "--verbose"]):
        loud = ortpatch(*arguments, "--source", tree, "--check")
        assert loud.out == quiet.out
        assert " git " in loud.err
        assert loud.err.startswith("$ ")
    words = ["printf", "%s", "it's $HOME; two words"]
    shown = ortpatch("count", "-v", "--", *words).err.splitlines()[-2].strip().removeprefix("$ ")
    assert shlex.split(shown)[-3:] == words
    assert "LD_PRELOAD=" in shown


FOREIGN = [
    b"builds: [linux, windows]\n",
    b"- a\n- b\n",
    b"logging:\n  sources: [a]\n",
    b"kind: a\n---\nkind: !Ref b\n",
    b"{{ template }}: 1\n",
    b"",
]


@pytest.mark.parametrize("text", FOREIGN)
def test_a_strangers_matrix_file_stops_only_what_needs_it(ortpatch, matrix_file, tree, text):
    matrix_file(text)
    for arguments in (
        ["matrix", "--schema"],
        ["count", "--", "true"],
        ["patch", "--source", tree, "--check"],
    ):
        assert ortpatch(*arguments).status == 0
    assert ortpatch("matrix", "--list").status == ortpatch("build", "--source", tree).status == 2


def test_releases_are_had_beside_a_strangers_file_but_not_beside_a_broken_index(
    ortpatch, matrix_file, tmp_path, monkeypatch
):
    wheel = toy_ort.wheel(tmp_path / "index")
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheel.parent))
    matrix_file(FOREIGN[0])
    repaired = ortpatch("hotfix", "1.28.0")
    assert (repaired.status, repaired.err.count("Passing over ./matrix.yaml")) == (0, 1)
    assert ortpatch("bench", "1.28.0", "--device", "null", "--workload", "vocoder", "--runs", "1").status == 0
    for encoding in ("utf-8", "utf-16"):
        matrix_file(
            "builds: {a: {relaese: 1.28.0}}\nremotes: {index: 'https://feed.invalid'}".encode(encoding)
        )
        assert "Did you mean 'release'" in ortpatch("hotfix", "1.28.0").err
    for broken in (b"builds: {a: [\nremotes: {index: 'https://feed.invalid'}", b"\xff\x00\xfe"):
        matrix_file(broken)
        refused = ortpatch("hotfix", "1.28.0")
        assert refused.status == 2
        assert "matrix.yaml:" in refused.err
        assert "another folder" in refused.err
    assert ortpatch("count", "--", "true").status == 0
    local = ortpatch("hotfix", wheel)
    assert local.status == 0
    assert "matrix.yaml" not in local.err
