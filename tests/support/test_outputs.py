"""Nothing of the user's is lost: we replace only what we wrote and is unchanged."""

import os
import random
import shutil
import zipfile
from pathlib import Path

import pytest

from fakes import models, ort_tree, samples, toy_compiler, toy_ort
from ortpatch.recording import schema
from ortpatch.report import folders
from ortpatch.report.verdicts import judge

QUICK = "--device null --model plain.onnx --shape t=9..20 --pattern unique --runs 1"
WRITERS = {
    "bench": f"bench toy.whl {QUICK} --out",
    "matrix": f"matrix {QUICK} --out",
    "export": "matrix --model plain.onnx --export",
    "report": "report stored --out",
    "wheel": "hotfix toy.whl --out",
    "archive": "hotfix toy.tar --out",
    "folder": "hotfix site --out",
    "build": "build --source SOURCE --out",
    "checkout": "checkout v1.28.9 --source upstream --out",
    "patched checkout": "patch v1.28.9 --source upstream --out",
    "patched copy": "patch --source tree --out",
    "record": "record --out OUT -- true",
}
MEASURING = ("bench", "matrix")


@pytest.fixture
def write(ortpatch, request, tmp_path, matrix_file, monkeypatch):
    shutil.copy(toy_ort.wheel(tmp_path), "toy.whl")
    zipfile.ZipFile("toy.whl").extractall("site")
    shutil.make_archive("toy", "tar", "site")
    models.write("plain", external=True)
    matrix_file("builds: {a: {wheel: toy.whl}}")
    folders.write(Path("stored"), judge(samples.pair()))
    ort_tree.write(Path("tree"))
    ort_tree.repository(Path("upstream"))
    recording = schema.read(Path(__file__).parents[1] / "formats/c1fee5f/recording.json")
    monkeypatch.setattr("ortpatch.recording.draft.Draft.recording", lambda *_: recording)

    def run(name, out="out", *more):
        words = WRITERS[name].split()
        if "SOURCE" in words:
            words[2] = request.getfixturevalue("toy_build").source
            toy_compiler.skip_pip(tmp_path, monkeypatch)
        if "OUT" in words:
            words[words.index("OUT")] = out
        else:
            words.append(out)
        return ortpatch(*words, *more)

    return run


def files(folder):
    paths = (path for path in Path(folder).rglob("*") if ".git" not in path.parts and not path.is_dir())
    return {path: path.read_bytes() for path in sorted(paths)}


def meddle(folder, ours, draw):
    """Puts strangers' files under our names and beside them. Returns each one's content."""
    planted = {}
    names = [*draw.sample(ours, draw.randint(1, min(3, len(ours)))), draw.choice(ours).with_name("notes.txt")]
    for path in (folder / name for name in names):
        content = draw.randbytes(20)
        elsewhere = Path(f"theirs-{draw.random()}").absolute()
        kind = draw.choice(["file", "edit", "link", "hard link", "folder"])
        if kind == "edit" and path.exists():
            content = path.read_bytes() + b"\n# mine\n"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if kind == "folder":
            path.mkdir()
            path /= "inner"
        if "link" in kind:
            elsewhere.write_bytes(content)
            (os.symlink if kind == "link" else os.link)(elsewhere, path)
            planted[elsewhere] = content
        else:
            path.write_bytes(content)
        planted[path] = content
    return planted


@pytest.mark.parametrize("name", WRITERS)
def test_strangers_files_survive_every_command_that_writes(write, name):
    assert write(name, "first").status == 0
    ours = [path.relative_to("first") for path in files("first")]
    draw = random.Random(name)
    for attempt in range(4):
        folder = Path(f"out{attempt}")
        if attempt % 2:
            shutil.copytree("first", folder)
        planted = meddle(folder, ours, draw)
        finished = write(name, folder)
        now = files(folder)
        for path, content in planted.items():
            if not (path.is_file() and path.read_bytes() == content):
                kept = [place for place in now if now[place] == content and place.is_relative_to(folder)]
                aside = [part for place in kept for part in place.parts if part.startswith("earlier-")]
                # An edit to a file that the user asked to have patched stays in that file.
                is_patched = name == "patched checkout" and b"# mine" in now.get(path, b"")
                assert is_patched or any(part in finished.err for part in aside), (path, finished.err)
        if finished.status != 0:
            assert finished.status in (1, 2)
            assert "earlier-" not in finished.err
        elif name != "patched checkout":
            assert all((folder / path).is_file() for path in ours)


@pytest.mark.parametrize("name", [name for name in WRITERS if name not in MEASURING])
def test_a_second_run_keeps_no_copy_of_what_it_can_make_again(write, name):
    assert [write(name).status for _ in range(2)] == [0, 0]
    assert list(Path("out").rglob("earlier-*")) == []


@pytest.mark.parametrize("name", MEASURING)
def test_a_second_measurement_keeps_the_first(write, name):
    assert write(name).status == 0
    first = files("out")
    again = write(name)
    assert again.status == 0
    replaced = {path: content for path, content in first.items() if path.read_bytes() != content}
    assert Path("out/results.json") in replaced
    kept = list(Path("out").glob("earlier-*"))
    assert sorted(path.read_bytes() for path in kept) == sorted(replaced.values())
    for path in kept:
        assert path.name in again.err


def test_merging_into_a_results_folder_keeps_its_files_and_counts_each_run_once(ortpatch):
    folders.write(Path("a"), judge(samples.pair(run="monday")))
    folders.write(Path("b"), judge(samples.pair(run="tuesday")))
    before = files("a")
    assert ortpatch("report", "a", "b", "--out", "a").status == 0
    assert {path.read_bytes() for path in Path("a").glob("earlier-*")} == set(before.values())
    assert [run.id for run in folders.read([Path("a")]).invocations] == ["monday", "tuesday"]


def test_what_was_added_to_a_repaired_folder_stays_in_it(write):
    added = Path(write("folder", "out", "--json").json["output"], "mine.txt")
    added.write_text("mine")
    again = write("folder")
    assert again.status == 0
    assert added.read_text() == "mine"
    assert "such as mine.txt" in again.err


def test_a_copy_with_another_file_is_not_called_the_patched_tree(write):
    assert "Wrote" in write("patched copy").out
    assert "Wrote" not in write("patched copy").out
    Path("out/from-another-patch.cc").touch()
    assert write("patched copy").status == 2


def test_an_export_replaces_its_own_file_and_keeps_an_edited_one(write):
    write("export")
    write("export", "out", "--runs", "7")
    file = Path("out/matrix.yaml")
    assert "runs: 7" in file.read_text()
    assert list(Path("out").glob("earlier-*")) == []
    edited = file.read_text().replace("runs: 7", "runs: 9")
    file.write_text(edited)
    write("export")
    assert [kept.read_text() for kept in Path("out").glob("earlier-*")] == [edited]


def test_a_kept_wheel_is_not_taken_for_one(write):
    Path(write("wheel", "out", "--json").json["output"]).write_text("mine")
    write("wheel")
    assert len(files("out")) == 2
    assert len(list(Path("out").glob("*.whl"))) == 1


@pytest.mark.parametrize("command", ["checkout", "patch"])
def test_the_folder_that_the_shell_stands_in_stays(ortpatch, upstream, command):
    assert ortpatch(command, "v1.28.9", "--source", upstream, "--out", ".").status == 0
    assert sorted(os.listdir()) == [".git", "VERSION_NUMBER", "cmake", "onnxruntime"]  # noqa: PTH208


@pytest.mark.parametrize("is_archive", [False, True])
def test_patching_a_copy_leaves_the_source(ortpatch, tree, is_archive):
    before = files(tree)
    source = shutil.make_archive("ort", "tar", tree) if is_archive else tree
    patched = ortpatch("patch", "--source", source, "--out", "copy", "--json")
    assert patched.json["results"][0]["source"] == "copy"
    assert files(tree) == before
    assert "already present" in ortpatch("patch", "--source", "copy", "--check").out
    assert ortpatch("patch", "--source", tree, "--out", tree / "inner").status == 2


def test_an_install_keeps_a_strangers_file_under_one_of_its_names(ortpatch, tmp_path):
    zipfile.ZipFile(toy_ort.wheel(tmp_path)).extractall("site")
    Path("site/onnxruntime/capi/.ortpatch-original").write_text("mine")
    assert [ortpatch("hotfix", "site", flag).status for flag in ("--install", "--undo")] == [0, 0]
    assert b"mine" in files("site").values()


@pytest.mark.parametrize("name", WRITERS)
def test_a_link_loop_is_refused_before_any_work(write, name):
    Path("loop").symlink_to("loop")
    finished = write(name, "loop/inner")
    assert finished.status == 2
    assert "loop is a link that leads to no folder" in finished.err
