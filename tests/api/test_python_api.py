"""The functions of `ortpatch` do what the commands do, and leave the caller's process alone."""

import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import ortpatch as api
from fakes import toy_ort
from ortpatch.support.files import replacing

QUICK = {"device": "null", "workloads": "vocoder", "patterns": "unique", "runs": 3}


class Heard(api.Listener):
    def __init__(self):
        self.titles, self.commands = [], []

    def begin(self, title):
        self.titles.append(title)

    def command(self, text):
        self.commands.append(text)


def test_each_returns_what_json_prints_and_prints_nothing(ortpatch, toy_build, tmp_path, matrix_file, capfd):
    wheel = toy_ort.wheel(tmp_path)
    matrix_file(f"builds: {{a: {{wheel: '{wheel}', expect: clean}}}}")
    records = [
        api.inspect(wheel),
        api.hotfix(wheel, out="fixed"),
        api.build(source=toy_build.source, patches="set-sm-version", arch=90, jobs=1),
        api.bench(wheel, options={"use_tf32": [False, 1]}, **QUICK),
        api.run_matrix("a", **QUICK),
    ]
    assert capfd.readouterr() == ("", "")
    commands = [
        ["inspect", wheel],
        ["hotfix", wheel, "--out", "fixed"],
        ["build", "--source", toy_build.source, "--patch", "set-sm-version"],
        *(["report", record.folder] for record in records[3:]),
    ]
    assert [r.model_dump(mode="json") for r in records] == [ortpatch(*c, "--json").json for c in commands]
    assert [(r.options["use_tf32"], r.queries) for r in records[3].results] == [("0", 3), ("1", 3)]
    assert (records[4].exit_status, records[4].invocations[0].command[:24]) == (1, "ortpatch.run_matrix('a',")
    assert ortpatch("cache", "prune").status == 0, "a call that has ended holds no lock"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: api.inspect("nothing.whl"), "There is nothing at"),
        (lambda: api.hotfix("1.28.0", python="two"), "is not a Python version"),
        (lambda: api.build(arch="ninety"), "is not a GPU architecture"),
        (lambda: api.build(jobs=0), "jobs: "),
        (lambda: api.inspect(1.28), "1.28 cannot be an argument"),
        (lambda: api.bench("1.28.0", options="use_tf32=0"), "cannot be options"),
        (lambda: api.build(patch="fast", dependencies=None), "Did you mean 'patches'?"),
        (lambda: api.inspect("https://me:secret@host.invalid/a.whl?sig=secret"), "a.whl?***"),
        (lambda: api.bench(), "no build to measure"),
        (lambda: api.bench("1.28.0", workload="vocoder"), "Did you mean 'workloads'?"),
        (lambda: api.bench("1.28.0", device="nul"), "Did you mean 'null'?"),
        (lambda: api.run_matrix(out="/dev/null/results", **QUICK), "Check the path"),
    ],
)
def test_bad_input_raises_our_error(call, message):
    with pytest.raises(api.InputError, match=re.escape(message)):
        call()


def test_a_call_leaves_the_environment_alone(tmp_path):
    program = "import os, sys, ortpatch; was = dict(os.environ); ortpatch.inspect(sys.argv[1]); assert os.environ == was"
    subprocess.run([sys.executable, "-c", program, toy_ort.wheel(tmp_path)], check=True)


def test_two_threads_may_write_one_file():
    both = threading.Barrier(2, timeout=60)

    def write(text):
        with replacing(Path("file")) as temporary:
            temporary.write_text(text)
            both.wait()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, "ab"))
    assert [file.read_text() for file in Path().iterdir()] in (["a"], ["b"])


def test_two_calls_keep_their_own_progress_and_children(tmp_path):
    started, finished = tmp_path / "started", tmp_path / "finished"
    wait = f"open({str(started)!r}, 'w'); [time.sleep(0.05) for _ in range(1200) if not os.path.exists({str(finished)!r})]"
    wheels = [toy_ort.wheel(tmp_path, "1.28.0", on_start=wait), toy_ort.wheel(tmp_path, "1.28.1")]

    def measure(wheel):
        with api.listening(heard := Heard()):
            return api.bench(wheel, **QUICK).results[0].status, heard

    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(measure, wheels[0])
        while not (started.exists() or slow.done()):
            time.sleep(0.02)
        quick = measure(wheels[1])
        finished.touch()
    for wheel, (status, heard) in zip(wheels, (slow.result(), quick), strict=True):
        assert status == "ok"
        assert [title for title in heard.titles if "Unpacking" in title] == [f"Unpacking {wheel.name}"]
        assert sum("measure.worker" in command for command in heard.commands) == 1
