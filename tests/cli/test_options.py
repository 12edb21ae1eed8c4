"""Every option acts, or is named in a warning. `~` and a patch conflict mean the same everywhere."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from fakes import models, ort_tree, samples, toy_ort
from ortpatch.report import folders
from ortpatch.report.verdicts import judge

QUICK = "--device null --model plain.onnx --shape t=9..20 --pattern unique --runs 1"


@pytest.fixture
def things(tmp_path, matrix_file):
    shutil.copy(toy_ort.wheel(tmp_path), "toy.whl")
    models.write("plain")
    ort_tree.write(Path("tree"))
    folders.write(Path("stored"), judge(samples.pair()))
    matrix_file("builds: {a: {wheel: toy.whl}, b: {wheel: toy.whl, python: 3.12}}")


IDLE = {
    "matrix a --model plain.onnx --export e --device null --rounds 2 --cpu --breakdown --out o": "--device --rounds --cpu --breakdown --out",
    "matrix a --model plain.onnx --export e --runs 3 --offline": "",
    "matrix b --model plain.onnx --export e": "python",
    "matrix --list --runs 3 --export e --file matrix.yaml": "--export --runs",
    "matrix --schema --list --file matrix.yaml": "--list --file",
    "matrix a --workload conformance --runs 3 --option use_tf32=0 --export e": "--runs --option",
    f"bench toy.whl {QUICK} --breakdown": "--breakdown",
    "report stored --file matrix.yaml --markdown --json": "--file --markdown",
    "report stored --markdown --offline": "",
    "cache --file matrix.yaml --older-than 3": "--file --older-than",
    "cache prune --older-than 3": "",
    "hotfix toy.whl --python 3.12": "python",
    "patch --source tree --check --out o --frontend 1.24.0": "--out --frontend",
}


def test_an_option_that_cannot_act_is_named_and_the_call_still_works(ortpatch, things):
    for call, idle in IDLE.items():
        finished = ortpatch(*call.split())
        assert (finished.status, re.findall(r"warning: (\S+).* has no effect", finished.err)) == (
            0,
            idle.split(),
        ), call
    assert "--file has no effect" in ortpatch("record", "--file", "matrix.yaml", "--", "true").err
    assert "Did you mean 'work'" in ortpatch("cache", "show", "wrok").err


def test_a_tilde_is_the_home_folder_in_every_path(ortpatch, things, tmp_path, monkeypatch):
    ort_tree.repository(Path("upstream"))
    shutil.copy(Path(__file__).parents[2] / "patches/set-sm-version.patch", "mine.patch")
    Path("home.yaml").write_text("builds: {a: {wheel: ~/toy.whl}}\nremotes: {git: ~/upstream}")
    home = Path.cwd()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("ORTPATCH_CACHE", "~/cache")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    for call in (
        f"bench ~/toy.whl {QUICK.replace('plain', '~/plain')} --out=~/1",
        "report ~/stored --out=~/2",
        "matrix --file=~/home.yaml --model=~/plain.onnx --export=~/3",
        "hotfix ~/toy.whl --out=~/4",
        "checkout main --source=~/upstream --out=~/5",
        "checkout main --file=~/home.yaml --out=~/6",
        "patch --source=~/tree --patch=~/mine.patch --out=~/7",
        "patch --source=~/tree",
        "inspect ~/tree",
    ):
        assert ortpatch(*call.split()).status == 0, call
    assert (list(Path().iterdir()), len(list(home.glob("[1-7]"))), (home / "cache").is_dir()) == ([], 7, True)


def test_a_folder_named_tilde_is_not_the_home_folder(ortpatch, things, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    wheel = Path(ortpatch("hotfix", "toy.whl", "--out", "./~/x", "--json").json["output"])
    assert (wheel.parent.samefile("~/x"), ortpatch("inspect", f"./~/x/{wheel.name}").status) == (True, 0)


def test_no_model_and_no_item_of_a_shape_is_dropped_in_silence(ortpatch, things):
    shutil.copy("plain.onnx", "plain-3.onnx")
    flags = QUICK.replace("--model", "--model plain-3.onnx --model plain.onnx --model").split()
    assert len(ortpatch("bench", "toy.whl", *flags, "--json").json["results"]) == 3
    np.savez("run.npz", x=np.zeros((1, 8, 9), "f"))
    flags = QUICK.replace("unique", "fixed").replace("9..20", "9..20;x=0..1").split()
    assert "--shape for t, x has no effect" in ortpatch("bench", "toy.whl", *flags, "--inputs", "run.npz").err


@pytest.mark.parametrize(
    ("more", "shape", "fault"),
    [("max_plans: {typo: 1}", "t=9..20", "'typo'"), ("", "t=1..1e99", "too large")],
)
def test_an_export_warns_of_what_a_run_would_refuse(ortpatch, things, matrix_file, more, shape, fault):
    matrix_file(f"builds: {{a: {{wheel: toy.whl, {more}}}}}")
    finished = ortpatch("matrix", "--model", "plain.onnx", "--shape", shape, "--export", "e")
    assert (finished.status, fault in finished.err) == (0, True)


def test_an_unknown_users_home_is_no_place_for_the_cache(ortpatch, monkeypatch):
    monkeypatch.setenv("ORTPATCH_CACHE", "~nouser/c")
    finished = ortpatch("cache")
    assert (finished.status, "ORTPATCH_CACHE" in finished.err, list(Path().iterdir())) == (2, True, [])


def test_a_conflict_exits_1_everywhere(ortpatch, toy_build, matrix_file):
    ort_tree.write(toy_build.source, conv=ort_tree.STOCK.replace("s_.", "other."), deps="")
    matrix_file(f"builds: {{a: {{source: '{toy_build.source}', patches: set-sm-version}}}}")
    source = ("--source", toy_build.source, "--patch", "set-sm-version")
    models.write("plain")
    for call in (
        ("patch", *source),
        ("patch", *source, "--check"),
        ("build", *source),
        ("build", *source, "--check"),
        ("matrix", "--export", "e"),
        ("matrix", *QUICK.split(), "--out", "out"),
        ("report", "out"),
    ):
        finished = ortpatch(*call)
        assert (finished.status, "conflicts" in finished.out + finished.err) == (1, True), call
