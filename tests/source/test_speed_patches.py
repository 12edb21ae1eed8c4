"""The new headers of share-conv-plans and lazy-heuristics, compiled and run apart from ORT."""

import subprocess
from pathlib import Path

import pytest

from ortpatch.checks import frontend_probe
from ortpatch.host import machine
from ortpatch.measure import devices, launch
from ortpatch.source import frontend
from ortpatch.support import resources

NATIVE = Path(__file__).parents[1] / "native"


def write_header(patch, name, folder):
    """Writes the file that a patch adds."""
    text = (resources.PATCHES / f"{patch}.patch").read_text()
    added = text.split(f"/{name}\n@@")[1].split("\ndiff --git")[0]
    (folder / name).write_text("".join(f"{line[1:]}\n" for line in added.splitlines()[1:]))


def test_the_plan_cache_is_bounded_per_session_and_thread_safe(tmp_path):
    write_header("share-conv-plans", "conv_plan_cache.h", tmp_path)
    command = [
        "g++",
        "-std=c++17",
        "-Wall",
        "-Werror",
        "-pthread",
        "-fsanitize=undefined",
        "-D_GLIBCXX_DEBUG",
    ]
    subprocess.run([*command, f"-I{tmp_path}", NATIVE / "plan_cache.cc", "-o", tmp_path / "test"], check=True)
    finished = subprocess.run([tmp_path / "test"], capture_output=True, text=True)
    assert finished.stderr == ""
    assert finished.returncode == 0


@pytest.fixture(scope="module", params=["1.24.0", pytest.param("1.27.0", marks=pytest.mark.slow)])
def choose(request, real_index, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lazy")
    write_header("lazy-heuristics", "lazy_heuristics.h", folder)
    includes, major = frontend_probe.cuda_headers(real_index)
    headers = frontend.headers(real_index, request.param).root / "include"
    probe = folder / "probe.so"
    frontend_probe.compile_probe(NATIVE / "lazy_choice.cc", [folder, headers, *includes], probe)

    def run(device, graphs):
        return launch.run_probe(device, probe, major, graphs).readings[0]

    return run


@pytest.mark.real
@pytest.mark.parametrize(
    ("configs", "rejected"), [(1, 0), (20, 0), (20, 1), (20, 7), (20, 8), (20, 19), (5, 5), (0, 0)]
)
def test_lazy_heuristics_go_on_past_rejected_configs(choose, real_index, configs, rejected):
    env = {"ORTPATCH_NULL_ENGINE_CONFIGS": str(configs), "ORTPATCH_NULL_REJECTED": str(rejected)}
    outcome = choose(devices.NullDevice(real_index, env), graphs=4)
    assert outcome.error is None
    if rejected < configs:
        assert {run.plans for run in outcome.runs} == {2 * (rejected + 1)}  # Each way tries each plan once.


@pytest.mark.real
@pytest.mark.skipif(not machine.gpu(), reason="no NVIDIA GPU")
def test_lazy_heuristics_choose_the_stock_plan_on_a_gpu(choose, real_index):
    outcome = choose(devices.GpuDevice(real_index), graphs=160)
    assert outcome.error is None
    assert sum(run.plans >= 2 for run in outcome.runs) > 130
