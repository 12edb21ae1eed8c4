import shutil
import subprocess
from pathlib import Path

import pytest

from fakes.ort_tree import CONV, STOCK, commit, git


@pytest.fixture
def remotes(matrix_file):
    def use(*urls, commits="{}"):
        matrix_file(
            f"builds: {{a: {{ref: main}}}}\nremotes:\n  git: [{', '.join(map(str, urls))}]\n  "
            f"commits: {commits}\n"
        )

    return use


@pytest.mark.parametrize(
    ("ref", "version"),
    [("v1.28.9", "1.28.9"), ("V1.28.9", "1.28.9"), ("1.19.0", "1.19.0"), ("main", "1.33.0")],
)
def test_a_tag_or_branch_gives_a_clean_shallow_tree(ortpatch, upstream, remotes, ref, version):
    remotes(f"file://{upstream}")
    made = ortpatch("checkout", ref, "--json").json
    assert made["ort_version"] == version
    assert git(made["path"], "status", "--porcelain") == ""
    assert git(made["path"], "rev-list", "HEAD") == made["commit"]


@pytest.mark.parametrize("length", [40, 9])
def test_a_commit_that_no_ref_names(ortpatch, upstream, length):
    wanted = git(upstream, "rev-parse", "main~1")
    git(upstream, "tag", "-d", "v1.28.9")
    made = ortpatch("checkout", wanted[:length], "--source", upstream, "--json").json
    assert made["commit"] == wanted
    assert made["cudnn_frontend"] == "1.24.0"


def test_a_branch_is_fetched_again_but_offline_the_cache_answers(ortpatch, upstream):
    ortpatch("checkout", "main", "--source", upstream, "--out", "first")
    (upstream / "new").write_text("new")
    moved = commit(upstream, "move")
    assert (
        ortpatch("checkout", "main", "--source", upstream, "--out", "second", "--json").json["commit"]
        == moved
    )
    shutil.rmtree(upstream / ".git")
    assert ortpatch("--offline", "checkout", "main", "--source", upstream, "--json").json["commit"] == moved


def test_a_missing_tag_names_the_nearest(ortpatch, upstream):
    finished = ortpatch("checkout", "v1.28.8", "--source", upstream)
    assert finished.status == 2
    assert "Nearest: v1.28.9" in finished.err


@pytest.mark.parametrize("status", [401, 404])
def test_a_remote_that_is_gone_or_wants_a_login_fails_without_leaking(ortpatch, server, store, status):
    server.answers["*"] = [status]
    url = server.url.replace("//", "//me:hunter2@") if status == 404 else server.url
    finished = ortpatch("checkout", "main", "--source", f"{url}/ort.git")
    assert finished.status == 3
    assert f"{server.url.removeprefix('http://')}/ort.git is gone, asks for a login" in finished.err
    assert "hunter2" not in finished.err
    assert subprocess.run(["grep", "-rq", "hunter2", store.root]).returncode == 1


def test_a_mirror_serves_only_known_commits(ortpatch, upstream, server, remotes):
    known = git(upstream, "rev-parse", "v1.28.9^{commit}")
    remotes(
        f"{server.url}/gone.git", f"{{url: {upstream}, trusted: false}}", commits=f"{{v1.28.9: '{known}'}}"
    )
    assert ortpatch("checkout", "v1.28.9", "--json").json["commit"] == known
    assert ortpatch("checkout", "main").status == 3


def test_a_tag_at_an_unexpected_commit_is_refused(ortpatch, upstream, remotes):
    git(upstream, "tag", "v1.28.2")
    remotes(upstream)
    finished = ortpatch("checkout", "v1.28.2")
    assert finished.status == 3
    assert git(upstream, "rev-parse", "HEAD") in finished.err
    assert "33ca9628233dc8f002435e868d4c2e9f82766ca1 was expected" in finished.err
    assert not Path("checkouts").exists()


def test_the_users_edits_are_never_overwritten(ortpatch, upstream):
    arguments = ("checkout", "v1.28.9", "--source", upstream, "--out", "mine")
    assert ortpatch(*arguments).status == ortpatch(*arguments).status == 0
    Path("mine", CONV).write_text("edited")
    assert ortpatch(*arguments).status == 2
    assert Path("mine", CONV).read_text() == "edited"


def test_autocrlf_changes_nothing(ortpatch, upstream, tmp_path, monkeypatch):
    (tmp_path / "config").write_text("[core]\nautocrlf = true\n[apply]\nwhitespace = error\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    assert ortpatch("patch", "v1.28.9", "--source", upstream, "--out", "tree").status == 0
    patched = Path("tree", CONV).read_bytes()
    assert b"\r" not in patched
    assert patched.count(b"\n") == STOCK.count("\n") + 2


@pytest.mark.parametrize("damage", ["objects", "HEAD", "lock"])
def test_a_damaged_repository_is_fetched_again(ortpatch, upstream, store, damage):
    ortpatch("checkout", "v1.28.9", "--source", upstream, "--out", "first")
    repository = store.path("git", "onnxruntime")
    if damage == "objects":
        blob = git(upstream, "rev-parse", f"v1.28.9:{CONV}")
        (repository / "objects" / blob[:2] / blob[2:]).unlink()
    else:
        (repository / {"HEAD": "HEAD", "lock": "shallow.lock"}[damage]).write_text("junk")
    assert ortpatch("checkout", "v1.28.9", "--source", upstream, "--out", "second").status == 0
    assert ortpatch("checkout", "main", "--source", upstream).status == 0
    assert Path("second", CONV).read_text() == STOCK


@pytest.mark.parametrize("ref", ["--upload-pack=touch x", "a b", "../x", "$(id)"])
def test_a_ref_is_never_an_option_or_a_path(ortpatch, upstream, ref):
    assert ortpatch("checkout", "--source", upstream, "--", ref).status == 2


def test_inside_a_git_hook_the_users_repository_is_left_alone(ortpatch, upstream, tmp_path, monkeypatch):
    git(tmp_path, "init", "-q", "theirs")
    before = sorted((tmp_path / "theirs").rglob("*"))
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "theirs/.git"))
    assert ortpatch("checkout", "v1.28.9", "--source", upstream, "--json").json["ort_version"] == "1.28.9"
    assert sorted((tmp_path / "theirs").rglob("*")) == before


def test_a_local_clone_is_read_afresh_even_offline(ortpatch, upstream):
    ortpatch("checkout", "v1.28.9", "--source", upstream, "--out", "first")
    git(upstream, "tag", "-f", "v1.28.9", "main")
    assert (
        ortpatch("checkout", "v1.28.9", "--source", upstream, "--offline", "--json").json["ort_version"]
        == "1.33.0"
    )
