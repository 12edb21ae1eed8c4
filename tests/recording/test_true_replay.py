"""Seeded properties: a replay counts what its program does, stock and repaired, or its recording says why not."""

import json
import random
import subprocess
from pathlib import Path

import onnx
import pytest

from fakes import generated_programs
from fakes.generated_programs import HAZARDS
from ortpatch.hotfixes import repairing
from ortpatch.ort import binary
from ortpatch.project import opened
from ortpatch.recording import instrumentation

pytestmark = pytest.mark.real
LEFT_ON_CPU = "Runs of m2.onnx on the CPU are left out, as other sessions asked for CUDA."
QUICK_SEEDS = (0,)
SEEDS = [pytest.param(seed, marks=() if seed in QUICK_SEEDS else pytest.mark.slow) for seed in range(24)]


def program(app, on_null_device, seed, hazard=""):
    """Its command, and that by which it is recorded. An odd seed has it recorded with no GPU."""
    has_cuda = seed % 2 == 0
    sessions = generated_programs.sessions(random.Random(seed), has_cuda, hazard)
    Path("sessions.json").write_text(json.dumps(sessions))
    command = [*app(generated_programs.PROGRAM), "parent"]
    return command, [*on_null_device, *command] if has_cuda else command


@pytest.mark.parametrize("seed", SEEDS)
def test_a_replay_equals_count(ortpatch, app, on_null_device, real_ort, wheel_1_28, monkeypatch, seed):
    """These programs do nothing that excuses a difference."""
    command, recorded = program(app, on_null_device, seed)
    assert ortpatch("record", "--json", "--", *recorded).json["warnings"] == [LEFT_ON_CPU]
    level = ("fastest", "fastest", "fast")[seed % 3]
    Path("matrix.yaml").write_text(
        f"builds:\n  stock: {{release: 1.28.0}}\n  repaired: {{release: 1.28.0, hotfix: {level}}}\n"
        "workloads:\n  app: {recording: recording}"
    )
    results = ortpatch("matrix", "--device", "null", "--json").json["results"]
    with opened(file=None, offline=False) as project:
        repaired = repairing.repaired(project, real_ort, level).output
    for build, wheel in (("stock", wheel_1_28), ("repaired", repaired)):
        monkeypatch.setenv("PYTHONPATH", str(binary.open_binary(project.store, wheel).root))
        counted = ortpatch("count", "--null", wheel, "--json", "--", *command).json
        of_build = [result for result in results if result["build"] == build]
        assert {result["message"] for result in of_build} == {""}
        assert {
            "start-up": sum(result["startup"]["plans"] for result in of_build),
            "plans": sum(result["plans"] for result in of_build),
            "queries": sum(result["queries"] for result in of_build),
            "attention": sum(result["attention"]["plans"] for result in of_build),
        } == {
            "start-up": counted["startup"]["plans"],
            "plans": counted["shape_changes"]["plans"],
            "queries": counted["shape_changes"]["queries"],
            "attention": counted["shape_changes"]["attention"]["plans"],
        }, build
        assert counted["shape_changes"]["plans"] > 0


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))])
@pytest.mark.parametrize("hazard", HAZARDS)
def test_what_a_replay_cannot_repeat_is_warned_of(ortpatch, app, on_null_device, hazard, seed):
    _, recorded = program(app, on_null_device, seed, hazard)
    warnings = ortpatch("record", "--json", "--", *recorded).json["warnings"]
    warnings.remove(LEFT_ON_CPU)
    assert [HAZARDS[hazard] in warning for warning in warnings] == [True]


OPTIMIZE = """
for name in sys.argv[1:]:
    options = ort.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC, 4
    options.optimized_model_filepath, options.intra_op_num_threads = "optimized-" + name, 1
    session(name, options)
"""


def test_the_convolutions_of_a_recording_are_those_that_ort_leaves(app):
    def convolutions(path, optimized):
        nodes = instrumentation.instrument(onnx.load(path), optimized).nodes
        return sorted((node.op, node.bias, node.attributes.get("pads", [0, 0])) for node in nodes)

    names = [f"m{seed}.onnx" for seed in range(100)]
    for seed, name in enumerate(names):
        generated_programs.write_convolutions(name, random.Random(seed), blocks=2)
    subprocess.run([*app(OPTIMIZE), *names], check=True)
    changed = 0
    for name in names:
        truth = convolutions(f"optimized-{name}", optimized=False)
        assert convolutions(name, optimized=True) == truth, onnx.printer.to_text(onnx.load(name))
        changed += convolutions(name, optimized=False) != truth
    assert changed > 50
