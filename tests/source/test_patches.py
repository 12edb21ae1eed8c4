import difflib
import shutil
import subprocess
from pathlib import Path

import pytest

from fakes import ort_tree
from fakes.ort_tree import CONV, STOCK, TRANSPOSE
from ortpatch.source import patchfile, series
from ortpatch.support import resources

FIX = "s_.cudnn_fe_graph->set_sm_version("


def statuses(finished):
    return [patch["status"] for tree in finished.json["results"] for patch in tree["patches"]]


def write_patch(name, file, before, after, header=""):
    diff = difflib.unified_diff(
        before.splitlines(True), after.splitlines(True), f"a/{file}", f"b/{file}", n=1
    )
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(header + "".join(diff))


@pytest.mark.parametrize("file", sorted(resources.PATCHES.glob("*.patch")), ids=lambda file: file.stem)
def test_shipped_patches_are_ordinary_and_described(file):
    assert subprocess.run(["git", "apply", "--stat", file], capture_output=True).returncode == 0
    header = file.read_text().partition("diff --git")[0]
    assert [field for field in ("Purpose:", "Upstream:", "Versions:", "Tested:") if field not in header] == []


def test_fast_is_all_three_and_names_are_not_repeated():
    names = [patch.name for patch in patchfile.load(["set-sm-version", "fast"], Path())]
    assert names == ["set-sm-version", "share-conv-plans", "lazy-heuristics"]


def test_check_classifies_each_ref(ortpatch, upstream):
    finished = ortpatch("patch", "v1.19.0", "v1.28.9", "main", "--source", upstream, "--check", "--json")
    assert statuses(finished) == ["not for this version", "applies", "already present"]
    assert finished.status == 0
    assert list(Path().iterdir()) == []


def test_fast_is_not_for_a_tree_with_upstreams_plan_cache(ortpatch, upstream):
    finished = ortpatch("patch", "main", "--source", upstream, "--patch", "fast", "--check", "--json")
    assert statuses(finished) == ["already present", "not for this version", "not for this version"]


def test_both_files_are_patched_once(ortpatch, tree):
    assert statuses(ortpatch("patch", "--source", tree, "--check", "--json")) == ["applies"]
    assert (tree / CONV).read_text() == STOCK
    assert statuses(ortpatch("patch", "--source", tree, "--json")) == ["applies"]
    assert statuses(ortpatch("patch", "--source", tree, "--json")) == ["already present"]
    assert [(tree / name).read_text().count(FIX) for name in (CONV, TRANSPOSE)] == [1, 1]


def test_a_half_patched_tree_is_completed(ortpatch, tree):
    ortpatch("patch", "--source", tree)
    (tree / TRANSPOSE).write_text(STOCK)
    assert ortpatch("patch", "--source", tree, "--json").json["results"][0]["changed"] == [TRANSPOSE]


def test_a_tree_inside_another_repository_really_changes(ortpatch, tmp_path, monkeypatch):
    ort_tree.git(tmp_path, "init", "-q")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    tree = ort_tree.write(tmp_path / "third_party" / "ort")
    assert ortpatch("patch", "--source", tree).status == 0
    assert FIX in (tree / CONV).read_text()


@pytest.mark.parametrize("first_line_end", ["\r\n", "\n"])
def test_line_ends_are_kept(ortpatch, tmp_path, first_line_end):
    text = STOCK.rstrip("\n").replace("\n", "\r\n").replace("\r\n", first_line_end, 1)
    tree = ort_tree.write(tmp_path / "crlf", conv=text)
    ortpatch("patch", "--source", tree)
    lines = (tree / CONV).read_bytes().decode().splitlines(True)
    added = [line for line in lines if "Left unset" in line or FIX in line]
    assert [line[-2:] for line in added] == ["\r\n"] * 2
    assert "".join(line for line in lines if line not in added) == text


def test_a_conflict_changes_neither_file_and_names_the_hunk(ortpatch, tree):
    (tree / TRANSPOSE).write_text(STOCK.replace("variant_pack.clear()", "variant_pack = {}"))
    finished = ortpatch("patch", "--source", tree)
    assert finished.status == 1
    assert f"{TRANSPOSE}: hunk 1 at line" in finished.out
    assert (tree / CONV).read_text() == STOCK


def test_a_series_applies_whole_or_not_at_all(ortpatch, tree):
    write_patch("patches/mine.patch", CONV, "no such\nlines\n", "no such\nother lines\n")
    Path("patches/both.series").write_text("set-sm-version\nmine  # ours\n")
    finished = ortpatch("patch", "--source", tree, "--patch", "both", "--json")
    assert finished.status == 1
    assert statuses(finished) == ["applies", "conflicts"]
    assert (tree / CONV).read_text() == STOCK


def test_a_patch_for_another_version_fails_the_whole_series(ortpatch, tree):
    write_patch("patches/old.patch", CONV, STOCK, STOCK.replace("// top", "// mine"), "Versions: <1.0\n")
    finished = ortpatch("patch", "--source", tree, "--patch", "set-sm-version,old", "--json")
    assert (finished.status, statuses(finished)) == (1, ["applies", "not for this version"])
    assert (tree / CONV).read_text() == STOCK


def test_a_users_patch_with_crlf_and_no_header(ortpatch, tree):
    write_patch("my fix.patch", CONV, STOCK, STOCK.replace("// top", "// mine"))
    Path("my fix.patch").write_bytes(Path("my fix.patch").read_bytes().replace(b"\n", b"\r\n"))
    assert ortpatch("patch", "--source", tree, "--patch", "my fix.patch").status == 0
    assert (tree / CONV).read_text().startswith("// mine\n")


def test_a_hard_link_to_the_old_file_keeps_it(ortpatch, tree):
    Path("link").hardlink_to(tree / CONV)
    ortpatch("patch", "--source", tree)
    assert Path("link").read_text() == STOCK


def test_a_frontend_folder_takes_frontend_patches(ortpatch):
    header = Path("frontend/include/cudnn_frontend.h")
    header.parent.mkdir(parents=True)
    header.write_text("one\ntwo\n")
    write_patch("fe.patch", "include/cudnn_frontend.h", "one\ntwo\n", "one\nthree\n")
    assert ortpatch("patch", "--source", "frontend", "--patch", "fe.patch").status == 0
    assert header.read_text() == "one\nthree\n"
    assert ortpatch("patch", "--source", "frontend").status == 2


def test_an_archive_is_checked_but_never_changed(ortpatch, tree):
    archive = shutil.make_archive("ort", "xztar", tree.parent, tree.name)
    assert statuses(ortpatch("patch", "--source", archive, "--check", "--json")) == ["applies"]
    assert ortpatch("patch", "--source", archive).status == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("just words\n", "holds no diff"),
        ("--- a/x\n+++ b/x\n@@ -1,5 +1,5 @@\n-a\n", "is malformed"),
        ("--- a/../x\n+++ b/../x\n@@ -0,0 +1 @@\n+a\n", "outside the tree"),
        ("Versions: soon\n--- a/x\n+++ b/x\n@@ -0,0 +1 @@\n+a\n", "unreadable Versions"),
        ("Needs: (\n--- a/x\n+++ b/x\n@@ -0,0 +1 @@\n+a\n", "bad pattern"),
    ],
)
def test_a_bad_patch_is_explained(ortpatch, tree, text, message):
    Path("bad.patch").write_text(text)
    finished = ortpatch("patch", "--source", tree, "--patch", "bad.patch")
    assert finished.status == 2
    assert message in finished.err


def test_a_misspelt_patch_suggests_the_nearest(ortpatch, tree):
    assert (
        "Did you mean 'set-sm-version'?"
        in ortpatch("patch", "--source", tree, "--patch", "set-sm-verison").err
    )


@pytest.mark.real
def test_real_source_takes_each_patch_alone_and_all_together(ortpatch, debian_source):
    for names in ("fast", "share-conv-plans", "lazy-heuristics,share-conv-plans,set-sm-version"):
        finished = ortpatch("patch", "--source", "debian-1.21.0", "--patch", names, "--check", "--json")
        assert set(statuses(finished)) == {"applies"}
    fast = patchfile.load(["fast"], Path())
    patched, _ = series.classify(debian_source, "1.21.0", fast)
    assert {outcome.status for outcome in series.classify(patched, "1.21.0", fast)[1]} == {"already present"}
