"""Kills, full disks, damage and concurrent runs: the next run succeeds, and no child is left."""

import hashlib
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from fakes import ort_tree, toy_ort
from ortpatch.support.files import digest

QUICK = ("--device", "null", "--workload", "vocoder", "--runs", "3", "--json")
# Runs the command, but stops for good in the given call of the given function.
_PAUSING = """
import pathlib, pkgutil, sys, time
from ortpatch.cli.main import main
owner, _, name = sys.argv.pop(1).rpartition(".")
calls, owner = int(sys.argv.pop(1)), pkgutil.resolve_name(owner)
real = getattr(owner, name)
def pausing(*arguments, **keywords):
    global calls
    result, calls = real(*arguments, **keywords), calls - 1
    if calls == 0:
        pathlib.Path("paused").touch()
        time.sleep(60)
    return result
setattr(owner, name, pausing)
main()
"""


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def start(*arguments, program=("-m", "ortpatch"), **options):
    command = [sys.executable, *program, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill(running, when, how=signal.SIGKILL):
    wait_for(lambda: when() or running.poll() is not None)
    assert running.poll() is None, running.communicate()
    children = psutil.Process(running.pid).children(recursive=True)
    running.send_signal(how)
    errors = running.communicate(timeout=30)[1]
    deadline = time.monotonic() + 15  # Less than any of them would live by itself.
    wait_for(lambda: not any(map(alive, children)) or time.monotonic() > deadline)
    assert not any(map(alive, children))
    return errors


def kill_in(function, call, *arguments):
    kill(start(function, call, *arguments, program=("-c", _PAUSING)), Path("paused").exists)


def test_killed_while_downloading(ortpatch, server, matrix_file, tree):
    archive = Path(shutil.make_archive("ort", "gztar", tree)).read_bytes()
    server.answers["/ort.tgz"] = [("stall", archive), archive]
    sha256 = hashlib.sha256(archive).hexdigest()
    matrix_file(
        f"builds: {{a: {{source: s}}}}\nsources: "
        f"{{s: {{archive: {{url: '{server.url}/ort.tgz', sha256: '{sha256}'}}}}}}"
    )
    kill(start("patch", "--source", "s", "--check"), server.stalled.is_set)
    assert "set-sm-version: applies" in ortpatch("patch", "--source", "s", "--check").out


def test_killed_while_fetching(ortpatch, server, upstream):
    server.answers["*"] = [("stall", b"001e# service=git-upload-pack\n0000")]
    kill(start("checkout", "main", "--source", f"{server.url}/ort.git"), server.stalled.is_set)
    assert ortpatch("checkout", "main", "--source", upstream).status == 0


def test_killed_while_checking_out(ortpatch, upstream):
    arguments = ("checkout", "v1.28.9", "--source", upstream)
    kill_in("ortpatch.source.checkout._git", 9, *arguments)
    assert [".partial-" in path.name for path in Path("checkouts").iterdir()] == [True]
    assert ortpatch(*arguments).status == 0
    assert [path.name for path in Path("checkouts").iterdir()] == ["v1.28.9"]


def test_killed_between_the_two_files_of_a_patch(ortpatch, tree):
    kill_in("pathlib.Path.replace", 1, "patch", "--source", tree)
    assert ortpatch("patch", "--source", tree).status == 0
    files = sorted((tree / ort_tree.NN).iterdir())
    assert [file.read_text().count("set_sm_version(Get") for file in files] == [1, 1]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_killed_while_compiling(ortpatch, toy_build, how):
    toy_build.fault.write_text("hang")
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731 - a background job ignores it.
    running = start("build", "--source", toy_build.source, preexec_fn=restore)
    errors = kill(running, lambda: toy_build.fault.read_text() == "hanging", how)
    assert "Traceback" not in errors
    resumed = ortpatch("build", "--source", toy_build.source)
    assert resumed.status == 0
    assert "Configuring" not in resumed.err


def test_killed_while_repacking(ortpatch, tmp_path):
    wheel = toy_ort.wheel(tmp_path)
    kill_in("ortpatch.ort.zipping._add", 2, "hotfix", wheel)
    assert not Path("wheelhouse").exists()
    assert ortpatch("hotfix", wheel, "--json").json["after"]["queries"] == 0


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_killed_while_measuring_and_resumed_without_repeats(ortpatch, tmp_path, how):
    log, gate = tmp_path / "log", tmp_path / "gate"
    on_start = (
        f"log = open({str(log)!r}, 'a+'); log.write('.'); log.seek(0); "
        f"log.read() == '...' and (open({str(gate)!r}, 'w'), time.sleep(60))"
    )
    arguments = ("bench", toy_ort.wheel(tmp_path, on_start=on_start), *QUICK)
    one_core = lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])  # noqa: E731
    kill(start(*arguments, preexec_fn=one_core), gate.exists, how)
    resumed = start(*arguments, preexec_fn=one_core)
    assert "had finished 2 samples" in resumed.communicate()[1]
    assert (resumed.returncode, log.read_text()) == (0, "....")
    ortpatch(*arguments)
    assert log.read_text() == "." * 7, "a finished run is measured afresh"


def test_a_full_disk(ortpatch, tmp_path, store):
    wheel = toy_ort.wheel(tmp_path)
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))  # noqa: E731
    running = start("hotfix", wheel, preexec_fn=limit)
    assert "The disk is full" in running.communicate()[1]
    assert running.returncode == 3
    assert list(store.root.glob("unpacked/*")) == []
    assert ortpatch("hotfix", wheel).status == 0


@pytest.mark.parametrize("damage", ["truncate", "same size and date", "delete"])
def test_every_damaged_cache_file_is_made_again(ortpatch, tmp_path, store, damage):
    wheel = toy_ort.wheel(tmp_path)
    first = Path(ortpatch("hotfix", wheel, "--json").json["output"])
    for file in [path for path in store.root.glob("*/*/**/*") if path.is_file()]:
        status = file.stat()
        if damage == "delete":
            file.unlink()
        else:
            file.write_bytes(bytes(status.st_size if damage != "truncate" else status.st_size // 2))
            os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    for record in store.root.glob("digests/*"):
        record.write_bytes(b"\xff junk")
    assert digest(Path(ortpatch("hotfix", wheel, "--out", "again", "--json").json["output"])) == digest(first)


def test_two_runs_at_once_compile_once(toy_build):
    both = [start("build", "--source", toy_build.source, "--json") for _ in range(2)]
    outputs, errors = zip(*(running.communicate() for running in both), strict=True)
    assert [running.returncode for running in both] == [0, 0], errors
    assert outputs[0] == outputs[1]
    assert "".join(errors).count("Compiling the CUDA provider") == 1


def test_an_indexs_credentials_reach_no_log_or_report(
    ortpatch, server, matrix_file, store, tmp_path, monkeypatch
):
    wheel = toy_ort.wheel(tmp_path)
    server.answers["/simple/onnxruntime-gpu/"] = [f'<a href="/{wheel.name}">wheel</a>'.encode()]
    server.answers[f"/{wheel.name}"] = [wheel.read_bytes()]
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "")
    monkeypatch.setenv("UV_DEFAULT_INDEX", server.url.replace("//", "//me:hunter2@") + "/simple")
    source = server.url.replace("//", "//hunter2@")
    matrix_file(
        f"builds:\n  a: {{release: 1.28.0, hotfix: true}}\n  b: {{release: 1.28.5}}\n  c: "
        f"{{source: '{source}/x.git'}}"
    )
    finished = ortpatch("matrix", *QUICK, "--pattern", "unique", "--verbose")
    assert all(
        shown in finished.err
        for shown in (f"PIP_INDEX_URL={server.url} ", " ls-remote ", " -m pip download ")
    )
    assert [verdict["verdict"] for verdict in finished.json["verdicts"]] == [
        "measured",
        "unavailable",
        "unavailable",
    ]
    assert "hunter2" not in finished.out + finished.err
    assert subprocess.run(["grep", "-rq", "hunter2", store.root, "results"]).returncode == 1
