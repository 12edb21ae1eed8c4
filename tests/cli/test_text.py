"""Broken streams and early signals give no traceback, and odd names stay text."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from fakes import models, ort_tree, samples, toy_ort
from ortpatch.report import folders
from ortpatch.report.verdicts import judge
from ortpatch.support import printable

LATIN_1, CONTROLS = os.fsdecode(b"caf\xe9"), "a\x1b]0;title\x07\rb"


@pytest.mark.parametrize(
    ("rest", "status", "message"),
    [
        ("--help >&-", 3, "it is closed"),
        ("cache --json >/dev/full", 3, "no space left"),
        ("nope --json >/dev/full 2>&-", 2, ""),
        ("--help >&$GONE", 141, ""),
    ],
)
def test_a_lost_answer_is_no_success_and_no_failed_expectation(rest, status, message):
    reader, writer = os.pipe()
    os.close(reader)
    command = ["bash", "-c", f'"$0" -m ortpatch {rest.replace("$GONE", str(writer))}', sys.executable]
    finished = subprocess.run(command, capture_output=True, text=True, pass_fds=[writer])
    os.close(writer)
    assert finished.returncode == status
    assert message in finished.stderr
    assert len(finished.stderr.splitlines()) == (2 if message else 0)


def test_a_reader_that_is_slow_gets_it_all_through_a_pipe_that_does_not_block():
    code = "from ortpatch.cli import streams; import os; os.set_blocking(1, False); streams.protect()"
    finished = subprocess.run([sys.executable, "-c", f"{code}; print('x' * 10**7)"], capture_output=True)
    assert (finished.returncode, len(finished.stdout)) == (0, 10**7 + 1)


# The signal comes as click is imported. The import then fails in its own words, or drops the exception.
_SIGNALLED = """
import signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)
class Dropped:
    def __del__(self): signal.raise_signal(signal.{name})
class Finder:
    def find_spec(self, name, *_):
        if name == "click" and {is_dropped}:
            Dropped()
            time.sleep(20)
        elif name == "click":
            try: signal.raise_signal(signal.{name})
            finally: raise ImportError("half made")
sys.meta_path.insert(0, Finder())
from ortpatch.cli.main import main
main()
"""


@pytest.mark.parametrize(("name", "is_dropped"), [("SIGINT", False), ("SIGTERM", False), ("SIGINT", True)])
def test_a_signal_during_start_up(name, is_dropped):
    script = _SIGNALLED.format(name=name, is_dropped=is_dropped)
    finished = subprocess.run([sys.executable, "-c", script, "cache"], capture_output=True, text=True)
    assert (finished.returncode, finished.stderr) == (130, "Interrupted. Run the same command to resume.\n")


@pytest.mark.parametrize("name", [LATIN_1, CONTROLS])
def test_odd_names_work_and_are_shown_escaped(ortpatch, tmp_path, name):
    zipfile.ZipFile(toy_ort.wheel(tmp_path, on_start="model.encode(), open(model).close()")).extractall(name)
    shutil.move(models.write("plain"), name)
    ort_tree.repository(Path(f"u{name}"))
    for call in (
        [
            "bench",
            name,
            "--model",
            f"{name}/plain.onnx",
            "--shape",
            "t=9..20",
            "--runs",
            "1",
            "--out",
            f"r{name}",
        ],
        ["report", f"r{name}", "--markdown"],
        ["hotfix", name, "--out", f"o{name}"],
        ["patch", "v1.28.9", "--source", f"u{name}", "--out", f"k{name}", "--verbose"],
    ):
        finished = ortpatch(*call, *(["--device", "null"] if call[0] == "bench" else []))
        shown = finished.out + finished.err
        assert (finished.status, printable.visible(shown)) == (0, shown)
    pages = [file.read_bytes().decode() for file in Path(f"r{name}").glob("report.*")]
    assert [printable.visible(page) == page for page in pages] == [True, True]
    assert ortpatch("report", f"r{name}", "--json").json["results"][0]["build"] == name


@pytest.mark.parametrize("word", [LATIN_1, CONTROLS, "it's\n$HOME\\", "é plain"])
def test_a_printed_word_can_be_typed_back(word):
    assert subprocess.check_output(["bash", "-c", f"printf %s {printable.quoted(word)}"]) == os.fsencode(word)
    assert printable.quoted(word).isprintable()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_results_that_an_editor_saved(ortpatch, encoding):
    Path("results.json").write_text(folders.to_json(judge(samples.pair())), encoding)
    assert ortpatch("report", ".").status == 0


@pytest.mark.parametrize(
    ("old", "new"), [('"runs": 20', f'"runs": {10**400}'), ('"parts": 1', '"parts": 999999999999')]
)
def test_results_with_an_impossible_number(ortpatch, old, new):
    Path("results.json").write_text(folders.to_json(judge(samples.pair())).replace(old, new))
    assert "is damaged" in ortpatch("report", ".").err
