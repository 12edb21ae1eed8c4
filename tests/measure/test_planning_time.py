"""`count` times planning, and nothing else."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from fakes import planning, toy_ort
from fakes.planning import (
    ATTENTION,
    CONVOLUTION,
    DESTROY,
    FRONTEND,
    GRAPH,
    HEURISTIC,
    IN_DESCRIPTION,
    IN_PLAN,
    NO_CONFIG,
    QUERY,
)
from ortpatch.measure import devices
from ortpatch.ort.binary import open_binary
from ortpatch.workloads import generated

_PRELUDE = f"""
import ctypes, os, threading
ort = ctypes.CDLL(os.environ["PROVIDER"])
def run(operation={CONVOLUTION}):
    ort.start_run(); ort.plan(operation, 0); ort.execute()
ort.query()
"""
TIMES = ("planning_s", "planning_share", "planning_thread_s", "attention_planning_s", "first_graphs_s")


def about(seconds):
    """The calls' real time comes on top of what the clock skips."""
    return pytest.approx(seconds + 0.4, abs=0.5)


@pytest.fixture
def count(ortpatch, tmp_path, monkeypatch):
    """Counts a program that goes on after its first run."""

    def run(program, flags=("--json",), copies=1, **kind):
        monkeypatch.setenv("PROVIDER", str(planning.provider(tmp_path / "ort", **kind)))
        monkeypatch.setenv("LD_PRELOAD", str(planning.clock(tmp_path)))
        script = '"$0" -Sc "$1" & ' * copies + "wait"
        finished = ortpatch(
            "count", *flags, "--", "sh", "-c", script, sys.executable, f"{_PRELUDE}run()\n{program}"
        )
        assert "Traceback" not in finished.err
        return finished

    return run


@pytest.mark.parametrize("repair", [None, "fast"])
@pytest.mark.parametrize("by_dlsym", [False, True])
def test_each_graph_but_the_first_is_timed_with_its_query_and_the_frontend(count, by_dlsym, repair):
    counted = count(
        "ort.idle(); run(); ort.idle(); run(); ort.execute()", by_dlsym=by_dlsym, repair=repair
    ).json
    assert counted["planning_s"] == about(2 * GRAPH)
    assert counted["first_graphs_s"] == about(GRAPH)
    assert (counted["attention_planning_s"], counted["plans"], counted["hotfix"]) == (0, 3, repair)


@pytest.mark.parametrize(
    ("program", "seconds"),
    [
        ("ort.start_run(); ort.destroy(); ort.plan({0}, 0); ort.execute()", DESTROY + GRAPH),
        ("ort.start_run(); ort.plan({0}, 0); ort.evict(); ort.execute()", GRAPH + DESTROY),
        ("ort.plan({0}, 0); ort.execute()", GRAPH),
        ("ort.destroy(); ort.idle(); run()", GRAPH),
        ("ort.destroy(); ort.idle()", 0),
        ("ort.query(); ort.launch(); ort.plan({0}, 0)", GRAPH),
        ("ort.plan({0}, 0); ort.idle(); ort.destroy(); run()", 2 * GRAPH),
    ],
    ids=["replaced", "evicted", "next node", "another session", "the end", "another's query", "never run"],
)
def test_destroying_and_querying_count_only_for_a_graph(count, program, seconds):
    assert count(program.format(CONVOLUTION)).json["planning_s"] == about(seconds)


@pytest.mark.parametrize(
    ("failure", "seconds"), [(IN_DESCRIPTION, 0), (NO_CONFIG, QUERY + FRONTEND + HEURISTIC), (IN_PLAN, GRAPH)]
)
def test_the_time_after_a_failed_graph_is_not_planning(count, failure, seconds):
    # As on a thread of ORT's own, nothing marks the start of the next run.
    counted = count(f"ort.plan({CONVOLUTION}, {failure}); ort.idle(); ort.plan({CONVOLUTION}, 0)").json
    assert counted["planning_s"] == about(seconds + GRAPH)


def test_attention_is_timed_apart_and_not_promised(count):
    program = f"for _ in range(3): run({ATTENTION})\nrun()"
    counted = count(program).json
    assert counted["planning_s"] == about(GRAPH)
    assert counted["attention_planning_s"] == about(2 * GRAPH)
    assert counted["first_graphs_s"] == about(2 * GRAPH)
    assert "which no repair saves" in count(program, flags=()).err


def test_the_clock_is_read_a_few_times_for_thousands_of_calls(count):
    reads = "ctypes.CDLL(None).clock_reads()"
    finished = count(f"before = {reads}; run(); print({reads} - before)", flags=())
    assert 0 < int(finished.out) < 10


@pytest.mark.parametrize(("threads", "copies"), [(8, 1), (1, 8)])
def test_a_moment_counts_once_however_many_plan(count, monkeypatch, threads, copies):
    monkeypatch.setenv("SLEEP_US", "500")
    program = f"""
os.environ["SLEEP_US"] = "40000"
for _ in range({threads}): threading.Thread(target=ort.plan, args=({CONVOLUTION}, 0)).start()
"""
    counted = count(program, copies=copies).json
    assert counted["planning_thread_s"] > 7.9 * GRAPH * 0.04
    assert 0.99 * GRAPH * 0.04 < counted["planning_s"] < counted["planning_thread_s"] / 2
    assert counted["planning_share"] == pytest.approx(counted["planning_s"] * 1e3 / counted["wall_ms"])
    assert counted["planning_share"] < 1


def test_a_process_that_is_killed_while_planning_keeps_what_it_had_done(count):
    program = f"""
run()
os.environ["SLEEP_US"] = "1000000"
threading.Thread(target=ort.plan, args=({CONVOLUTION}, 0)).start()
ctypes.CDLL(None).usleep(1200000)
os.kill(os.getpid(), 9)
"""
    assert count(program).json["planning_s"] == about(GRAPH)


@pytest.mark.parametrize(
    ("program", "repair", "speed", "advice"),
    [
        ("run()", None, "", "--fastest` would save. Next: ortpatch doctor {}"),
        ("run(); os.remove(os.environ['PROVIDER'])", None, "", "the folder or the archive"),
        ("", None, "", "little to gain"),
        ("run()", "fast", "", "repaired already, with --fast."),
        ("run()", "fastest", "", "repaired already, with --fastest"),
        ("run()", "fastest", "off", "would save"),
    ],
)
def test_the_answer_and_the_next_step_come_first(
    count, tmp_path, monkeypatch, program, repair, speed, advice
):
    monkeypatch.setenv("ORTPATCH_SPEED", speed)
    figure, step, *_ = count(program, flags=(), repair=repair).err.splitlines()
    assert figure.startswith("Planning convolutions took ")
    assert advice.format(tmp_path / "ort") in step


def test_a_run_that_planned_nothing_gives_no_verdict(ortpatch, tmp_path, monkeypatch):
    monkeypatch.setenv("PROVIDER", str(planning.provider(tmp_path / "ort")))
    monkeypatch.setenv("LD_PRELOAD", str(planning.clock(tmp_path)))
    assert ortpatch("count", "--", sys.executable, "-Sc", _PRELUDE).err.startswith("ORT planned nothing")


def test_the_time_is_unknown_where_it_was_not_measured(ortpatch, count, tmp_path):
    no_provider = ortpatch("count", "--json", "--", "true").json
    on_null = count("run()", flags=("--json", "--null", toy_ort.wheel(tmp_path)), by_dlsym=True)
    assert on_null.json["calls"]
    for counted in (no_provider, on_null.json):
        assert [counted[field] for field in TIMES] == [None] * len(TIMES)


def test_a_preload_that_wraps_cudnn_is_not_bypassed(ortpatch, tmp_path, monkeypatch):
    source = '#include <unistd.h>\nint cudnnBackendFinalize(int *d) { if (*d == 5) write(2, "theirs", 6); return 0; }'
    source += " int cudnnBackendDestroyDescriptor(int *d) { return 0; }"
    theirs = toy_ort.library(tmp_path / "theirs.so", source)
    monkeypatch.setenv("PROVIDER", str(planning.provider(tmp_path / "ort")))
    monkeypatch.setenv("LD_PRELOAD", f"{planning.clock(tmp_path)}:{theirs}")
    finished = ortpatch("count", "--json", "--", sys.executable, "-Sc", f"{_PRELUDE}run(); run()")
    assert finished.err.count("theirs") == finished.json["plans"] == 2
    assert finished.json["planning_s"] is None


def test_a_program_that_is_not_python_is_not_sent_in_a_circle(ortpatch, count, tmp_path):
    refusal = ortpatch("record", "--", "true").err
    assert "On a GPU, `ortpatch count -- PROGRAM`" in refusal
    assert "ortpatch doctor PROGRAM" in refusal
    warnings = count("", flags=("--json", "--null", toy_ort.wheel(tmp_path))).json["warnings"]
    assert "Count on a GPU" in warnings[-1]
    assert "ortpatch record" not in json.dumps(warnings)


@pytest.mark.real
def test_real_ort_is_timed_on_new_shapes_alone(ortpatch, real_index, wheel_1_28, monkeypatch):
    ort = open_binary(real_index.store, wheel_1_28)
    source = Path(__file__).parents[1] / "native" / "changing_shapes.c"
    subprocess.run(["cc", "-std=gnu11", source, "-o", "user", "-ldl"], check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(devices.null_libraries(real_index, ort.provider, 13)))
    command = ("./user", ort.c_api, generated.model_file(real_index.store, "vocoder", 0), 999, 1, 80)
    fixed, changing = (ortpatch("count", "--json", "--", *command, t).json for t in ("100", "100:1098:1"))
    assert changing["plans"] == 999 * fixed["plans"]
    assert 0 < fixed["planning_s"] < changing["planning_s"] < changing["wall_ms"] / 1e3
