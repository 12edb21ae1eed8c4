"""Which processes a run starts, and in what order."""

import time

import pytest

from fakes import samples, toy_ort
from fakes.devices import NullAsGpu
from ortpatch.host import machine
from ortpatch.measure import sampling

QUICK = ("--workload", "vocoder", "--pattern", "unique", "--runs", "1", "--json")


def test_a_lean_build_skips_what_needs_contrib_operators(ortpatch, tmp_path):
    lean = toy_ort.claiming(tmp_path, profile="lean")
    finished = ortpatch("bench", lean, "--device", "null", "--workload", "attention", *QUICK)
    assert finished.status == 0
    assert [result["workload"] for result in finished.json["results"]] == ["vocoder"]
    assert finished.err.count("is a lean build, so it does not run the workload attention") == 1


def test_builds_take_turns_and_the_baseline_has_a_control(ortpatch, tmp_path, monkeypatch):
    monkeypatch.setattr("ortpatch.measure.devices.choose", lambda name, index: NullAsGpu(index))
    wheels = [toy_ort.wheel(tmp_path, version) for version in ("1.28.0", "1.28.1")]
    baseline, other = ortpatch("bench", *wheels, *QUICK, "--rounds", "2").json["results"]
    assert [sample["order"] for sample in baseline["samples"] if not sample["control"]] == [0, 5]
    assert [sample["order"] for sample in baseline["samples"] if sample["control"]] == [2, 4]
    assert [sample["order"] for sample in other["samples"]] == [1, 3]


@pytest.mark.parametrize(("free_gib", "at_once"), [(0, 1), (15, 1), (80, 3)])
def test_only_untimed_processes_share_a_gpu_that_has_room(ortpatch, tmp_path, monkeypatch, free_gib, at_once):
    monkeypatch.setattr("ortpatch.measure.devices.choose", lambda name, index: NullAsGpu(index))
    monkeypatch.setattr(machine, "free_gpu_memory", lambda: free_gib << 30)
    monkeypatch.setattr(machine, "available_memory", lambda: 64 << 30)
    monkeypatch.setattr(machine, "cores", lambda: 16)
    running, crowds = [], {"conformance": [], "vocoder": []}

    def sample(device, binary, case, *rest):
        running.append(case)
        time.sleep(0.1)
        crowds[case.workload].append(len(running))
        running.pop()
        return samples.sample()

    monkeypatch.setattr(sampling, "sample", sample)
    wheels = [toy_ort.wheel(tmp_path / name) for name in "ab"]
    ortpatch("bench", *wheels, *QUICK, "--workload", "conformance", "--rounds", "1")
    assert (max(crowds["conformance"]), crowds["vocoder"]) == (at_once, [1, 1, 1])
