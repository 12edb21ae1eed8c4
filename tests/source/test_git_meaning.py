"""A patch does to a tree what git does with it."""

import os
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fakes.ort_tree import commit, git
from ortpatch.source import in_place, patchfile, series
from ortpatch.source.mirror import mirror
from ortpatch.source.trees import File, Tree
from ortpatch.support.files import remove, walk

NUMBERS = "".join(f"{number}\n" for number in range(40))
TWICE = "A\nB\nC\n{}D\nE\nF\ngap\nA\nB\nC\n{}D\nE\nF\nend\n"


def snapshot(root):
    return {name: File.at(root / name) for name, _ in walk(root)}


def shell(root, script):
    return subprocess.run(["bash", "-c", script], cwd=root, stdout=subprocess.PIPE).stdout


@pytest.fixture
def repository(tmp_path):
    root = tmp_path / "repository"
    files = {"VERSION_NUMBER": "1.28.2\n", "src/a.cc": NUMBERS, "src/b.cc": NUMBERS.replace("\n", "b\n")}
    files |= {
        "a.cc": NUMBERS,
        "src/twice.cc": TWICE.format("fix\n", ""),
        "src/never.cc": TWICE.format("", ""),
    }
    for name, text in files.items():
        File(content=text.encode()).create(root / name)
    git(root, "init", "-q")
    git(root, "config", "user.name", "test")
    git(root, "config", "user.email", "test@example.invalid")
    commit(root, "base")
    git(root, "tag", "base")
    shutil.copytree(root, "tree", ignore=shutil.ignore_patterns(".git"))
    return root


def mail(message="Change"):
    return f"git add -A; git commit -qm $'{message}'; git format-patch -C --stdout base"


def statuses(ortpatch, times=2):
    runs = [ortpatch("patch", "--source", "tree", "--patch", "p.patch", "--json") for _ in range(times)]
    return [run.json["results"][0]["patches"][0]["status"] for run in runs]


SCRIPTS = {
    "rename": f"git mv src/a.cc src/z.cc; echo 99 >> src/z.cc; {mail()}",
    "rename and edit": f"git mv src/a.cc src/z.cc; echo 99 >> src/b.cc; {mail()}",
    "copy": f"cp src/b.cc src/c.cc; echo 99 >> src/b.cc; {mail()}",
    "second of repeated contexts": f"sed -i '11a fix' src/twice.cc; {mail()}",
    "first of repeated contexts": "sed -i '3a fix' src/never.cc; git diff | grep -v ^index",
    "message like a header": "echo 99 >> src/a.cc; " + mail(r"Subject\n\nNeeds: a rebuild\nTarget: sm_90"),
    "git show": "echo 99 >> src/a.cc; git commit -qam $'Subject\\n\\nTarget: sm_90'; git show",
    "new executable": f"echo true > src/run.sh; chmod +x src/run.sh; {mail()}",
    "mode alone": f"chmod +x src/a.cc; {mail()}",
    "new CRLF file": f"printf 'a\\r\\n' > src/run.bat; {mail()}",
    "line ends alone": f"sed -i 's/$/\\r/' src/a.cc; {mail()}",
    "new link": f"ln -s a.cc src/link.cc; {mail()}",
    "a file becomes a folder": f"rm a.cc; mkdir a.cc; echo new > a.cc/b; {mail()}",
    "a folder becomes a link": f"git mv src lib; ln -s lib src; {mail()}",
    "binary": f"printf 'a\\0\\r\\nb' > src/blob; {mail()}",
    "odd names": f"echo 1 > 'src/é [*].cc'; echo 2 > $'src/\\xe9'; {mail()}",
    "two mails": f"echo 99 >> src/b.cc; git commit -qam One; git mv src/b.cc src/z.cc; {mail()}",
    "attached": f"echo 99 >> src/a.cc; {mail()} --attach",
    "no prefix": "git mv src/b.cc src/z.cc; echo 99 >> src/a.cc; git diff --no-prefix HEAD",
    "no prefix, rename alone": "git mv src/b.cc src/z.cc; git diff --no-prefix HEAD",
    "diff -u": "cp src/a.cc src/a.cc.orig; echo 99 >> src/a.cc; diff -u src/a.cc.orig src/a.cc; rm src/*.orig",
    "diff -u at the top": "cp a.cc a.cc.orig; echo 99 >> a.cc; diff -u a.cc.orig a.cc; rm *.orig",
    "diff -u with ./": "cp src/a.cc ../old; echo 99 >> src/a.cc; diff -u $PWD/../old ./src/a.cc",
    "diff -ruN": "echo 99 >> src/a.cc; echo 1 > src/n.cc; cd ..; diff -ruN -x .git work/tree repository"
    " | sed s,work/tree,old,",
}


@pytest.mark.parametrize("case", SCRIPTS)
def test_it_applies_once(ortpatch, repository, case):
    Path("p.patch").write_bytes(shell(repository, SCRIPTS[case]))
    assert statuses(ortpatch) == ["applies", "already present"]
    assert snapshot(Path("tree")) == snapshot(repository)


def test_our_header_above_a_mail_is_read(repository):
    content = b"Versions: <1.0\n" + shell(repository, SCRIPTS["message like a header"])
    patch = patchfile.parse("p", content)
    assert str(patch.versions) == "<1.0"
    assert patch.needs is None
    assert patch.target == "onnxruntime"


@pytest.mark.parametrize(
    ("script", "drift"),
    [
        (SCRIPTS["second of repeated contexts"], "sed -i '1i 1\\n2\\n3\\n4\\n5\\n6' twice.cc"),
        (SCRIPTS["second of repeated contexts"], "sed -i '1i 1\\n2\\n3\\n4\\n5\\n6\\n7\\n8' twice.cc"),
        (SCRIPTS["second of repeated contexts"], "sed -i 13s/E/E2/ twice.cc"),
        ("sed -i /fix/d src/twice.cc; git diff", "sed -i s/fix/other/ twice.cc"),
        ("sed -i 10d src/a.cc; git diff -U0", ""),
    ],
)
def test_lines_that_only_look_like_its_work_are_not_taken_for_it(ortpatch, repository, script, drift):
    Path("p.patch").write_bytes(shell(repository, script))
    shell("tree/src", drift)
    assert statuses(ortpatch, 1) == ["conflicts"]


@pytest.mark.parametrize("edit", ["20a new", "20d"])
def test_a_patch_is_known_again_in_a_tree_whose_lines_have_moved(ortpatch, repository, edit):
    Path("p.patch").write_bytes(shell(repository, f"sed -i '{edit}' src/a.cc; git diff"))
    shell("tree/src", "sed -i '1i moved' a.cc")
    assert statuses(ortpatch) == ["applies", "already present"]


@pytest.mark.parametrize("obstacle", ["mkdir -p new/file; touch new/file/x", "touch new", "ln -s src new"])
def test_a_new_file_replaces_nothing(ortpatch, repository, obstacle):
    Path("p.patch").write_bytes(shell(repository, f"mkdir new; echo 1 > new/file; {mail()}"))
    shell("tree", obstacle)
    before = snapshot(Path("tree"))
    assert statuses(ortpatch, 1) == ["conflicts"]
    assert snapshot(Path("tree")) == before


@pytest.mark.parametrize("failing", range(3))
@pytest.mark.parametrize("error", [PermissionError(13, "Permission denied"), KeyboardInterrupt()])
def test_a_failure_while_writing_leaves_the_tree_as_it_was(ortpatch, repository, monkeypatch, failing, error):
    script = f"git mv src lib; git mv lib/a.cc lib/z.cc; echo 9 >> a.cc; {mail()}"
    Path("p.patch").write_bytes(shell(repository, script))
    before = snapshot(Path("tree"))
    replace = Path.replace
    calls = iter(range(99))

    def faulty(path, target):
        if path.name.startswith("new") and next(calls) == failing:
            raise error
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", faulty)
    assert ortpatch("patch", "--source", "tree", "--patch", "p.patch").status in (3, 130)
    assert snapshot(Path("tree")) == before
    assert sorted(os.listdir("tree")) == ["VERSION_NUMBER", "a.cc", "src"]  # noqa: PTH208


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another user")
def test_owners_and_permissions_are_kept(ortpatch, repository):
    script = f"echo 9 >> src/a.cc; chmod +x src/b.cc; mkdir src/d; echo 1 > src/d/n; {mail()}"
    Path("p.patch").write_bytes(shell(repository, script))
    shell("tree", "chown -R 1234:567 .; chmod 640 src/a.cc src/b.cc")
    assert statuses(ortpatch, 1) == ["applies"]
    assert {(path.stat().st_uid, path.stat().st_gid) for path in Path("tree").rglob("*")} == {(1234, 567)}
    assert [stat.S_IMODE(Path("tree/src", n).stat().st_mode) for n in ("a.cc", "b.cc")] == [0o640, 0o750]


def test_a_build_tree_gets_the_patch_and_loses_it_again(store, repository):
    script = f"chmod +x a.cc; git mv src lib; ln -s lib src; {mail()}"
    stock = Tree(root=Path("tree").absolute())
    build = Path("build-tree")
    patched, _ = series.classify(stock, "", [patchfile.parse("p", shell(repository, script))])
    for tree, wanted in [(stock, stock.root), (patched, repository), (stock, stock.root)]:
        mirror(store, tree, build)
        assert snapshot(build) == snapshot(wanted)


# Few distinct lines make contexts repeat.
lines = st.lists(st.sampled_from([b"A\n", b"B\n", b"C\n", b"\n", b"-- x\n", b"D\r\n"]), max_size=14)
contents = st.builds(
    lambda body, end: b"".join(body) + end, lines, st.sampled_from([b"", b"", b"end", b"\0"])
)
files = st.builds(File, content=contents, kind=st.sampled_from(["plain", "plain", "executable"]))
files |= st.builds(File, content=st.sampled_from([b"a", b"../out"]), kind=st.just("link"))
names = st.sampled_from(["a", "b", "d/a", "d/e/f", "x y", "é"])
edits = st.tuples(
    st.sampled_from(["write", "edit", "edit", "move", "copy", "delete"]), names, names, files, lines
)


def edited(tree, steps):
    tree = dict(tree)
    for verb, name, other, file, added in steps:
        old = tree.get(name)
        if verb == "write" or not old:
            tree[name] = file
        elif verb == "edit" and old.kind != "link":
            kept = old.content.splitlines(True)
            middle = len(file.content) % (len(kept) + 1)
            tree[name] = File(content=b"".join([*kept[:middle], *added[:2], *kept[middle:]]), kind=old.kind)
        elif verb == "copy":
            tree[other] = old
        elif verb == "move":
            del tree[name]
            tree[other] = old
        elif verb == "delete":
            del tree[name]
    return tree


def lay_out(root, tree):
    root.mkdir(exist_ok=True)
    for path in root.iterdir():
        if path.name != ".git":
            remove(path)
    for name, file in tree.items():
        file.create(root / name)
    return root


@settings(max_examples=int(os.environ.get("ORTPATCH_TEST_COMMITS", 60)))
@given(st.dictionaries(names, files, min_size=1), st.lists(edits, min_size=1, max_size=4), st.booleans())
def test_generated_commits_do_what_git_apply_does(before, steps, no_prefix):
    after = edited(before, steps)
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs, repository = (lay_out(Path(scratch, name), before) for name in "123")
        git(repository, "init", "-q")
        commit(repository, "base")
        git(lay_out(repository, after), "add", "-A")
        prefix_flag = "--no-prefix" if no_prefix else ""
        diff = shell(repository, f"git diff --cached --binary -C -C {prefix_flag}")
        if not diff:
            return
        subprocess.run(["git", "apply", "-p0" if no_prefix else "-p1"], input=diff, cwd=theirs, check=True)
        for status in ("applies", "already present"):
            tree, (outcome,) = series.classify(Tree(root=ours), "", [patchfile.parse("p", diff)])
            in_place.write(tree)
            assert outcome.status == status
            assert snapshot(ours) == snapshot(theirs)
