"""The gain that `doctor` measures on a GPU."""

from pathlib import Path
from unittest.mock import Mock

import pytest

from fakes import installs
from fakes.devices import NullAsGpu
from ortpatch.doctor.gain import measure_gain
from ortpatch.hotfixes import installing
from ortpatch.ort import installed
from ortpatch.project import Project
from ortpatch.support.errors import OrtpatchError


@pytest.fixture
def gain_with(store, tmp_path, monkeypatch):
    """Of a toy that sleeps in each run, where another toy is the repaired copy."""

    def measure(**kind):
        installs.with_toy(tmp_path, on_run="time.sleep(0.5)")
        repaired = installs.with_toy(tmp_path / "repaired", "repaired", **kind) / "onnxruntime"
        monkeypatch.setattr(installing, "proven_copy", lambda *_: Mock(output=repaired))
        project = Project(store)
        install = installed.in_environment(Path("env"), as_run=True)
        return measure_gain(project, install, NullAsGpu(project.index))

    return measure


def test_the_install_is_timed_beside_its_repair(gain_with):
    gain = gain_with(affected=False)
    assert gain.installed_ms >= 500
    assert gain.fastest_ms < gain.installed_ms


def test_a_repair_that_does_not_run_gives_no_gain(gain_with):
    with pytest.raises(OrtpatchError, match="ended early"):
        gain_with(on_start="os.abort()")
