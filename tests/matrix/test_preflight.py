"""Settings that a run leaves nothing to decide."""

import numpy as np
import pytest

from fakes import toy_ort
from ortpatch.config.settings import WorkloadSettings
from ortpatch.matrix import preflight
from ortpatch.project import Project
from ortpatch.support.errors import IdleFlagError


@pytest.fixture
def vocoder():
    np.savez("mel.npz", x=np.zeros((1, 80, 9), "f"))
    return WorkloadSettings(builtin="vocoder", inputs=["mel.npz"], shape="t=100..120", patterns=["fixed"])


def test_an_idle_flag_is_refused_for_a_built_in_workload(store, vocoder):
    with pytest.raises(IdleFlagError, match="--shape for t cannot act here"):
        preflight.benchmark_cases(Project(store), {"saved": vocoder}, shape_flag=True)


def test_an_idle_key_only_warns(store, vocoder, notes):
    cases = preflight.benchmark_cases(Project(store), {"saved": vocoder}, shape_flag=False)
    assert [case.pattern for case in cases] == ["fixed"]
    assert notes == ["warning: `shape` for t is not used: the saved inputs decide that."]


def test_a_limit_for_a_workload_that_is_left_out_is_named(ortpatch, matrix_file, tmp_path):
    matrix_file(f"builds: {{a: {{wheel: {toy_ort.wheel(tmp_path)}, max_plans: {{attention: 8}}}}}}")
    flags = ("--workload", "vocoder", "--pattern", "unique", "--runs", "1")
    ran = ortpatch("matrix", *flags, "--device", "null")
    assert ran.status == 1
    assert "a cannot pass: it has max_plans for attention" in ran.err
    assert "`max_plans` of a for attention is not used" in ortpatch("matrix", *flags, "--export", "out").err


def test_a_flag_that_acts_on_another_workload_is_taken(store, vocoder):
    workloads = {"saved": vocoder, "generated": vocoder.model_copy(update={"inputs": []})}
    cases = preflight.benchmark_cases(Project(store), workloads, shape_flag=True)
    assert [case.workload for case in cases] == ["saved", "generated"]
