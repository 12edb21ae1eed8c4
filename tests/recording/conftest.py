import sys
from pathlib import Path

import pytest

from fakes import models, programs
from ortpatch.measure import devices
from ortpatch.ort import binary


@pytest.fixture
def real_ort(real_index, wheel_1_28):
    return binary.open_binary(real_index.store, wheel_1_28)


@pytest.fixture
def app(real_ort, monkeypatch):
    """Writes a program and its models, and returns its command."""
    Path("theirs").mkdir()
    Path("theirs/sitecustomize.py").write_text("import sys; sys.theirs = 'kept'")
    monkeypatch.setenv("PYTHONPATH", f"{real_ort.root}:theirs")
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")

    def write(text, *names):
        for name in names:
            models.write(name, external=name == "branch")
        Path("app.py").write_text(programs.PRELUDE + text)
        return [sys.executable, "-B", "app.py"]

    return write


@pytest.fixture
def on_null_device(real_index, real_ort):
    """What goes before a command, to run it on the null libraries."""
    return [
        "env",
        f"LD_LIBRARY_PATH={devices.null_libraries(real_index, real_ort.provider, real_ort.cuda_major)}",
    ]
