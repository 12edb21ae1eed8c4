"""Every flag acts, or is refused. `~` and a patch conflict mean the same everywhere."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from fakes import installs, models, ort_tree, samples, toy_ort
from ortpatch.report import folders
from ortpatch.report.verdicts import judge

QUICK = "--device null --model plain.onnx --shape t=9..20 --pattern unique --runs 1"


@pytest.fixture
def things(tmp_path, matrix_file):
    shutil.copy(toy_ort.wheel(tmp_path), "toy.whl")
    shutil.copy("toy.whl", "toy-1-cp312-cp312-any.whl")
    models.write("plain")
    ort_tree.write(Path("tree"))
    folders.write(Path("stored"), judge(samples.pair()))
    np.savez("run.npz", x=np.zeros((1, 8, 9), "f"))
    matrix_file("builds: {a: {wheel: toy.whl}}")


EXPORT = "matrix a --model plain.onnx --export e"
IDLE = {
    **{f"{EXPORT} {flag}": flag.split()[0] for flag in ("--device null", "--rounds 2", "--cpu", "--out o")},
    f"{EXPORT} --breakdown": "--breakdown",
    f"{EXPORT} --python 3.12": "--python",
    f"{EXPORT} --inputs run.npz --shape t=9..20 --pattern fixed": "--shape for t",
    "matrix --list --runs 3": "--runs",
    "matrix --list --export e": "--export",
    "matrix --schema --list": "--list",
    "matrix --schema --file matrix.yaml": "--file",
    "matrix a --workload conformance --runs 3 --export e": "--runs",
    "matrix a --workload conformance --option use_tf32=0 --export e": "--option",
    f"bench toy.whl {QUICK} --breakdown": "--breakdown",
    f"bench toy.whl {QUICK} --python 3.12": "--python",
    "bench toy.whl --device null --model plain.onnx --inputs run.npz --shape t=9;x=0..1": "--shape for t, x",
    "report stored --markdown --json": "--markdown",
    "cache --older-than 3": "--older-than",
    "doctor --out o": "--out",
    "hotfix toy.whl --python 3.12": "--python",
    "hotfix toy.whl --env env": "--env",
    "inspect --python 3.12": "--python",
    "inspect --cuda 12": "--cuda",
    "inspect tree --cuda 12": "--cuda",
    "hotfix --install --env env --cuda 12": "--cuda",
    "matrix --list --cuda 12": "--cuda",
    "inspect tree --platform x86_64": "--platform",
    f"bench 1.28.0 toy-1-cp312-cp312-any.whl {QUICK} --python 3.11": "--python",
    "patch --source tree --check --out o": "--out",
    "patch --source tree --check --frontend 1.24.0": "--frontend",
    "build --source tree --frontend 1.24.0 --dependency cudnn_frontend=tree": "--dependency cudnn_frontend",
}


def test_a_flag_that_cannot_act_is_refused_and_nothing_is_written(ortpatch, things):
    installs.environment()
    before = sorted(Path().iterdir())
    for call, flag in IDLE.items():
        finished = ortpatch(*call.split())
        assert finished.status == 2, call
        assert f"error: {flag} cannot act here: " in finished.err, call
    for call in ("report stored --file matrix.yaml", "cache --file matrix.yaml", "record --file m -- true"):
        finished = ortpatch(*call.split())
        assert finished.status == 2, call
        assert "No such option" in finished.err, call
    misspelt = ortpatch("cache", "show", "wrok")
    assert misspelt.status == 2
    assert "Did you mean 'work'" in misspelt.err
    assert sorted(Path().iterdir()) == before


def test_a_call_that_gets_what_it_asks_for_has_no_warning(ortpatch, things, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(toy_ort.wheel(tmp_path / "index").parent))
    np.savez("mel.npz", x=np.zeros((1, 80, 9), "f"))
    for call in (
        f"{EXPORT} --shape t=9..20 --runs 3 --offline",
        "matrix a --workload conformance --workload vocoder --runs 3 --export e2",
        "bench toy.whl --device null --workload vocoder --inputs mel.npz --pattern fixed --runs 1",
        f"bench 1.28.0 toy.whl {QUICK} --python 3.12",
        "matrix a --workload conformance --optimization BASIC --export e3",
        "inspect toy-1-cp312-cp312-any.whl --python 3.12",
        "report stored --markdown --offline",
        "cache prune --older-than 3",
    ):
        finished = ortpatch(*call.split())
        assert finished.status == 0, call
        assert "warning" not in finished.err, call


def test_a_matrix_file_runs_with_its_idle_keys(ortpatch, things, matrix_file):
    matrix_file(
        "builds: {a: {wheel: toy.whl, python: 3.12}}\n"
        "workloads:\n"
        "  m: {model: plain.onnx, builtin: vocoder, inputs: run.npz, shape: t=9, patterns: fixed, runs: 1}\n"
        "  conformance: {runs: 5}"
    )
    finished = ortpatch("matrix", "--workload", "m", "--workload", "conformance", "--export", "e")
    idle = re.findall(r"warning: `(\w+).* is not used", finished.err)
    assert (finished.status, sorted(idle)) == (0, ["builtin", "python", "runs", "shape"])
    assert ortpatch("matrix", "--device", "null").status == 0
    beside_another = "matrix --device null --workload m --workload vocoder --shape t=100..120 --runs 1"
    assert ortpatch(*beside_another.split()).status == 0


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
    assert list(Path().iterdir()) == []
    assert len(list(home.glob("[1-7]"))) == 7
    assert (home / "cache").is_dir()


def test_a_folder_named_tilde_is_not_the_home_folder(ortpatch, things, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    wheel = Path(ortpatch("hotfix", "toy.whl", "--out", "./~/x", "--json").json["output"])
    assert wheel.parent.samefile("~/x")
    assert ortpatch("inspect", f"./~/x/{wheel.name}").status == 0


def test_no_model_is_dropped_in_silence(ortpatch, things):
    shutil.copy("plain.onnx", "plain-3.onnx")
    flags = QUICK.replace("--model", "--model plain-3.onnx --model plain.onnx --model").split()
    assert len(ortpatch("bench", "toy.whl", *flags, "--json").json["results"]) == 3


@pytest.mark.parametrize(
    ("more", "shape", "fault"),
    [("max_plans: {typo: 1}", "t=9..20", "'typo'"), ("", "t=1..1e99", "too large")],
)
def test_an_export_warns_of_what_a_run_would_refuse(ortpatch, things, matrix_file, more, shape, fault):
    matrix_file(f"builds: {{a: {{wheel: toy.whl, {more}}}}}")
    finished = ortpatch("matrix", "--model", "plain.onnx", "--shape", shape, "--export", "e")
    assert finished.status == 0
    assert fault in finished.err


def test_an_unknown_users_home_is_no_place_for_the_cache(ortpatch, monkeypatch):
    monkeypatch.setenv("ORTPATCH_CACHE", "~nouser/c")
    finished = ortpatch("cache")
    assert finished.status == 2
    assert "ORTPATCH_CACHE" in finished.err
    assert list(Path().iterdir()) == []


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
        assert finished.status == 1, call
        assert "conflicts" in finished.out + finished.err, call
