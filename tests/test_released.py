"""What 0.1.0 (commit 7f65437) offered still works.

formats/7f65437/calls.json was made by running that commit on the files below. For each call it has the exit status
and the JSON answer, with a type's name in place of any value that depends on the run or is a sentence.
Flags that never acted, and that are now refused, have been taken out of the calls."""

import ast
import json
import shutil
from pathlib import Path

import pytest

from fakes import models, ort_tree, toy_compiler, toy_ort
from ortpatch.cli.commands import ortpatch as program

RELEASED = json.loads((Path(__file__).with_name("formats") / "7f65437/calls.json").read_text())


@pytest.fixture
def things(tmp_path, toy_build, matrix_file, monkeypatch):
    for version in ("1.27.0", "1.28.0"):
        shutil.copy(
            toy_ort.wheel(tmp_path / "index", version, affected=version == "1.28.0"), f"{version}.whl"
        )
    ort_tree.write(Path("tree"), deps="")
    ort_tree.repository(Path("upstream"))
    Path("source").symlink_to(toy_build.source)
    shutil.copy(models.write("plain"), f"-{'m' * 55}-+cut.onnx")
    matrix_file(
        "builds:\n  a: {release: 1.28.0, expect: regressed}\n"
        "  b: {wheel: 1.28.0.whl, python: 3.12, hotfix: true, baseline: a, expect: clean}\n"
        "workloads: {m: {model: plain.onnx, shape: t=9..20, runs: 2, patterns: unique}}"
    )
    toy_compiler.skip_pip(tmp_path, monkeypatch)


def differences(old, new, place=""):
    if isinstance(old, dict) and isinstance(new, dict):
        return [d for key in old for d in differences(old[key], new.get(key, ...), f"{place}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [d for pair in zip(old, new, strict=True) for d in differences(*pair, f"{place}[]")]
    return [] if new is not ... and old in (new, f"<{type(new).__name__}>", "<any>") else [(place, old, new)]


def test_each_call_gives_the_status_and_the_fields_that_it_gave(ortpatch, things):
    for call, (status, answer) in RELEASED["calls"].items():
        finished = ortpatch(*call.split())
        assert (finished.status, differences(answer, finished.json)) == (status, []), call


def test_every_command_flag_and_session_is_there():
    for name, flags in RELEASED["flags"].items():
        command = program.commands[name] if name else program
        assert set(flags) <= {flag for parameter in command.params for flag in parameter.opts}
    noxfile = ast.parse((Path(__file__).parents[1] / "noxfile.py").read_text())
    sessions = {node.name.replace("_", "-") for node in noxfile.body if getattr(node, "decorator_list", ())}
    assert set(RELEASED["sessions"]) <= sessions
