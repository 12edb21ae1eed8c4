"""`doctor` advises the mildest cure that gets most of the gain."""

from pathlib import Path

import pytest

from fakes import installs, toy_ort
from ortpatch.checks import expecting
from ortpatch.checks.inspection import Inspection
from ortpatch.doctor.advice import advise
from ortpatch.doctor.gain import Gain
from ortpatch.ort.installed import Install

STOCK = {"ort_version": "1.28.0", "queries": 4, "plans": 4, "convolutions": 2, "shape_changes": 2}
FAST = {"queries": 0, "plans": 2, "hotfix": "fast", "in_force": "fast"}


def inspected(**facts):
    return Inspection(target="", kind="binary", **STOCK | facts)


def advice(level=None, **facts):
    gain = level and Gain(installed_ms=100, fast_ms=10, fastest_ms=5, level=level)
    conclusion, step = advise(Install(Path("lib"), None), inspected(**facts), gain)
    return " ".join(conclusion), step


@pytest.mark.parametrize(
    ("facts", "measured", "step"),
    [
        ({}, None, "hotfix --install --fast lib"),
        ({}, "fast", "hotfix --install --fast lib"),
        ({}, "fastest", "hotfix --install --fastest lib"),
        (FAST, None, "inspect lib --expect fast"),
        (FAST, "fast", "inspect lib --expect fast"),
        (FAST, "fastest", "hotfix --install --fastest lib"),
    ],
)
def test_fastest_is_advised_only_where_it_was_clearly_faster(facts, measured, step):
    conclusion, advised = advice(measured, **facts)
    assert advised == f"ortpatch {step}"
    assert "=DEFAULT, remove that" in conclusion


def test_a_few_shapes_need_only_1_32():
    assert "upgrade to 1.32 is cure enough if a few shapes recur" in advice()[0]
    assert "only for CUDA 13" in advice(cuda_major=12)[0]
    assert "you need no repair" in advice(ort_version="1.32.0", queries=0)[0]


def test_an_ort_from_before_the_fault_is_told_so():
    assert "begin with ORT 1.20" in advice(ort_version="1.18.0", queries=None)[0]


@pytest.mark.parametrize("variable", ["ORT_CUDA_CONV_PLAN_CACHE_SIZE", "ORTPATCH_CHOICE_CACHE_MB"])
def test_a_cache_of_nothing_fails_the_expectation(monkeypatch, variable):
    monkeypatch.setenv(variable, "10")
    assert not expecting.held_to(inspected(**FAST), ["fast"]).unmet
    monkeypatch.setenv(variable, "0")
    assert f"{variable}=0" in expecting.held_to(inspected(**FAST), ["fast"]).unmet
    assert not expecting.held_to(inspected(**FAST), ["clean", "same-bytes"]).unmet
    assert advice(**FAST)[1] == f"unset {variable}"


def test_a_wheel_is_repaired_as_a_copy(ortpatch, tmp_path):
    wheel = toy_ort.wheel(tmp_path)
    diagnosis = ortpatch("doctor", wheel, "--json").json
    assert diagnosis["next"] == f"ortpatch hotfix --fast {wheel}"
    assert diagnosis["installed_detail"].startswith(f"1.28.0 in {wheel.name}: its convolutions are affected")
    assert ortpatch("doctor", wheel, "--env", ".").status == 2


def test_source_code_is_read_and_never_accepted(ortpatch, tree):
    assert ortpatch("doctor", tree, "--json").json["installed"]["kind"] == "source"
    assert ortpatch("doctor", tree, "--accept").status == 2


def test_the_cpu_package_is_named_even_where_it_lost(ortpatch, tmp_path):
    installs.package(installs.with_toy(tmp_path), "onnxruntime", {})
    diagnosis = ortpatch("doctor", "--env", "env", "--json").json
    for said in (diagnosis["conclusion"], diagnosis["installed"]["notes"]):
        assert "onnxruntime 1.0, is installed here too" in " ".join(said)


def test_an_ort_that_shares_plans_and_queries_is_not_told_to_keep_what_it_has():
    conclusion, step = advice(plans=2)
    assert step == "ortpatch hotfix --install --fast lib"
    assert "keep what you have" not in conclusion.lower()
