"""Every answer about queries says what they cost with that ORT's CUDA."""

import re

import pytest

from fakes import installs, samples, toy_ort
from ortpatch.host.machine import Gpu
from ortpatch.report.verdicts import judge

COSTS = {12: "costs about (1 ms|a millisecond)", 13: "next to nothing"}


def costs_in(text):
    return [major for major, cost in COSTS.items() if re.search(cost, " ".join(text.split()))]


@pytest.mark.parametrize("major", COSTS)
def test_each_command_says_the_cost_of_its_own_cuda(ortpatch, tmp_path, major):
    installs.with_toy(tmp_path, major=major)
    wheel = toy_ort.wheel(tmp_path / "toy", major=major)
    bench = (
        "bench",
        wheel,
        "--device",
        "null",
        "--workload",
        "vocoder",
        "--pattern",
        "unique",
        "--runs",
        "1",
    )
    for command in (("inspect", wheel), ("hotfix", wheel), ("doctor", "--env", "env"), bench):
        assert costs_in(ortpatch(*command).out) == [major], command
        assert costs_in(ortpatch(*command, "--json").out) == [major], command


def test_a_cost_measured_without_an_ort_names_its_cuda(ortpatch, monkeypatch):
    monkeypatch.setattr("ortpatch.host.machine.gpu", lambda: Gpu("a GPU", 90, "580", "GPU-0"))
    monkeypatch.setattr("ortpatch.doctor.diagnosis._start", lambda device, major: 1.3)
    installs.environment()
    printed = ortpatch("doctor", "--env", "env").out
    assert "1.3 \u00b5s with CUDA 13" in printed
    assert costs_in(printed) == [12, 13]


def test_source_code_is_for_either_cuda(ortpatch, tree):
    for command in (("inspect", tree), ("patch", "--source", tree)):
        assert costs_in(ortpatch(*command).out) == [12, 13], command


@pytest.mark.parametrize(
    ("majors", "costs"), [((13, 12), [13]), ((12, 13), [12]), ((None, None), [12, 13])], ids=str
)
def test_a_report_speaks_of_the_builds_that_query(majors, costs):
    results = [samples.result(name, [samples.sample(queries=n)]) for name, n in (("a", 77), ("b", 0))]
    builds = [{"name": name, "cuda_major": major} for name, major in zip("ab", majors, strict=True)]
    assert costs_in(" ".join(judge(samples.document(results, *builds)).conclusions["r"])) == costs


@pytest.mark.parametrize(("major", "is_advised"), [(12, True), (13, False)])
def test_a_replay_advises_removing_queries_only_where_they_cost(major, is_advised):
    results = [
        samples.result(
            name, [samples.sample(queries=n).model_copy(update={"timing": None})], pattern="recorded"
        ).model_copy(update={"source": "recording"})
        for name, n in (("1.28.0", 77), ("1.32.0", 0))
    ]
    builds = [{"name": r.build, "ort_version": r.build, "cuda_major": major} for r in results]
    conclusions = " ".join(judge(samples.document(results, *builds)).conclusions["r"])
    advice = "The best step is to move to ORT 1.32.0"
    if is_advised:
        assert advice in conclusions
    else:
        assert advice not in conclusions
