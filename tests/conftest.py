import json
import os
from pathlib import Path
from typing import NamedTuple
from unittest.mock import Mock

import hypothesis
import platformdirs
import pytest

from fakes import compiled, ort_tree, toy_compiler
from fakes.server import Server
from ortpatch.cache.store import Store
from ortpatch.cli import main
from ortpatch.fetch import download, uv
from ortpatch.fetch.index import Index
from ortpatch.host import compilers
from ortpatch.project import Project
from ortpatch.source import origin
from ortpatch.support import progress, resources
from ortpatch.support.errors import UnavailableError
from ortpatch.workloads import generated

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
    deadline=None,
    max_examples=100,
    database=None,
)
hypothesis.settings.load_profile("seeded")

# Real packages are large, so they stay in the user's own cache between runs.
REAL_CACHE = os.environ.get("ORTPATCH_CACHE") or platformdirs.user_cache_dir("ortpatch")


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def pytest_collection_modifyitems(items):
    """Files with real packages are the slow ones. They go first, so that no core idles at the end."""
    slow = {item.path for item in items if item.get_closest_marker("real")}
    items.sort(key=lambda item: item.path not in slow)


@pytest.fixture(scope="session")
def shared_model_file(tmp_path_factory):
    """The built-in models are large, and would be made again for each empty cache."""
    shared, model_file = Store(tmp_path_factory.mktemp("models")), generated.model_file
    return lambda store, name, seed: model_file(shared, name, seed)


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, monkeypatch, shared_model_file):
    """An empty working folder. Tests that are not `real` get an empty cache, and no package index."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    for name in ("GITHUB_ACTIONS", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(download, "RETRY_PAUSES", (0, 0))
    if not request.node.get_closest_marker("real"):
        monkeypatch.setenv("ORTPATCH_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("PIP_NO_INDEX", "1")
        monkeypatch.setattr(uv, "program", lambda: None)  # The developer's own settings for uv stay out.
        monkeypatch.setattr(generated, "model_file", shared_model_file)
        monkeypatch.setattr(compilers, "_compile", compiled.remembering(compilers._compile))
        monkeypatch.setattr(compilers, "_zig", Mock(side_effect=UnavailableError("Zig is not to be had.")))


@pytest.fixture
def ortpatch(capfd):
    """Runs a command in this process. An exception that would be a traceback fails the test."""

    def run(*arguments):
        capfd.readouterr()
        status = main.run(list(map(str, arguments)))
        return Finished(status, *capfd.readouterr())

    return run


@pytest.fixture
def store():
    return Store.open()


@pytest.fixture
def notes(monkeypatch):
    said = []
    monkeypatch.setattr(progress, "note", said.append)
    return said


@pytest.fixture(scope="session")
def real_index():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ORTPATCH_CACHE", REAL_CACHE)
        return Index(Store.open())


@pytest.fixture(scope="session")
def wheel_1_28(real_index):
    return real_index.wheel("onnxruntime-gpu", "1.28.0")


@pytest.fixture
def debian_source():
    project = Project(Store.open(), resources.MATRIX)
    try:
        return origin.locate(project.locations, None, "debian-1.21.0").tree()
    except UnavailableError as error:
        if "apt knows no Debian mirror" in error.cause:
            pytest.skip("no Debian mirror is set")
        raise


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
def tree(tmp_path):
    return ort_tree.write(tmp_path / "ort")


@pytest.fixture
def upstream(tmp_path):
    return ort_tree.repository(tmp_path / "upstream")


@pytest.fixture
def toy_build(tmp_path, monkeypatch):
    return toy_compiler.install(tmp_path, monkeypatch)


@pytest.fixture
def matrix_file():
    def write(text):
        Path("matrix.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Path("matrix.yaml")

    return write
