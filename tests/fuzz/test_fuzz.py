"""The first inputs of each target. `run.py` takes the same seeds, and goes on."""

import pytest

from fuzz import run
from fuzz.damage import Damage

INPUTS = {
    "elf": 80,
    "archives": 300,
    "stored": 50,
    "matrix": 40,
    "patches": 40,
    "models": 200,
    "recordings": 120,
}


@pytest.mark.parametrize("name", run.TARGETS)
def test_whole_files_are_read_and_damaged_ones_are_read_or_refused(name, tmp_path):
    def outcomes(inputs, harmless):
        return {
            run.attempt(run.TARGETS[name], Damage(seed, harmless), tmp_path / str(seed))
            for seed in range(inputs)
        }

    assert outcomes(10, harmless=True) == {"read"}
    assert outcomes(INPUTS[name], harmless=False) == {"read", "refused"}


def spin(damage):
    while True:
        pass


@pytest.mark.parametrize(("target", "fault"), [(spin, run.Hang), (lambda _: bytearray(2 << 30), MemoryError)])
def test_a_reader_that_passes_a_limit_is_stopped(target, fault, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "CPU_SECONDS", 0.1)
    with pytest.raises(fault):
        run.attempt(target, Damage(0), tmp_path / "kept")
