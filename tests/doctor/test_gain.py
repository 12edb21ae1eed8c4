"""The gain that `doctor` measures on a GPU."""

import statistics
from pathlib import Path
from unittest.mock import Mock

import pytest

from fakes import installs
from fakes.devices import NullAsGpu
from ortpatch.doctor.gain import measure_gain
from ortpatch.hotfixes import installing
from ortpatch.matrix.targets import Target
from ortpatch.ort import installed
from ortpatch.project import Project
from ortpatch.support.errors import OrtpatchError


@pytest.fixture
def gain_with(store, tmp_path, monkeypatch):
    """Of a toy that sleeps in each run, where other toys are the repaired copies."""

    def measure(**kinds):
        installs.with_toy(tmp_path, on_run="time.sleep(0.01)")
        copies = {
            level: installs.with_toy(tmp_path / level, level, **kind) / "onnxruntime"
            for level, kind in kinds.items()
        }
        monkeypatch.setattr(installing, "proven_copy", lambda *given: Mock(output=copies.get(given[-1])))
        project = Project(store)
        install = installed.in_environment(Path("env"), as_run=True)
        return measure_gain(project, install, NullAsGpu(project.index))

    return measure


@pytest.mark.parametrize(("outcome", "level"), [("faster", "fastest"), ("inconclusive", "fast")])
def test_fastest_is_set_against_fast(gain_with, monkeypatch, outcome, level):
    compare = Mock(return_value=Mock(outcome=outcome))
    monkeypatch.setattr("ortpatch.doctor.gain.compare", compare)
    gain = gain_with(fast={"on_run": "time.sleep(0.03)"}, fastest={"affected": False})
    assert (gain.installed_ms >= 10, gain.fast_ms >= 30, gain.level) == (True, True, level)
    fastest, fast = ([process.ms for process in processes] for processes in compare.call_args.args)
    assert (len(fastest), len(fast)) == (3, 3)
    assert (statistics.median(fastest), statistics.median(fast)) == (gain.fastest_ms, gain.fast_ms)


@pytest.mark.real
@pytest.mark.slow
def test_a_wheel_is_timed_beside_its_real_repairs(store, wheel_1_28):
    project = Project(store)
    gain = measure_gain(project, Target(place=wheel_1_28).open(project), NullAsGpu(project.index))
    assert min(gain.installed_ms, gain.fast_ms, gain.fastest_ms) > 0


def test_a_repair_that_does_not_run_gives_no_gain(gain_with):
    with pytest.raises(OrtpatchError, match="ended early"):
        gain_with(fastest={"on_start": "os.abort()"})
