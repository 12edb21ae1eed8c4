"""`doctor` leads with its answer, and leaves out what does not concern its reader."""

import shlex
from unittest.mock import Mock

import pytest

from fakes import installs, toy_ort
from ortpatch.checks.readiness import unproved
from ortpatch.doctor.advice import Attention, about_attention
from ortpatch.host.machine import Gpu
from ortpatch.support.errors import UnavailableError


@pytest.fixture(autouse=True)
def plans_each_convolution(monkeypatch):
    """The toy builds one plan for a whole run, which would pass for sharing."""
    monkeypatch.setattr("ortpatch.checks.inspection.Inspection.shares_plans", False)


@pytest.fixture
def doctor(ortpatch):
    """The opening paragraph's lines, and all that follows it."""

    def run(*arguments):
        finished = ortpatch("doctor", *arguments)
        assert finished.status == 0
        opening, _, rest = finished.out.partition("\n\n")
        return opening.splitlines(), rest

    return run


def pose_as(monkeypatch, arch):
    monkeypatch.setattr("ortpatch.host.machine.gpu", lambda: arch and Gpu("a GPU", arch, "580", "GPU-0"))


def test_the_answer_and_the_command_come_before_the_evidence(doctor, tmp_path):
    installs.with_toy(tmp_path)
    (finding, cure, step), rest = doctor("--env", "env")
    assert finding.startswith("Every new input shape is slow")
    assert cure.startswith("The best step is the --fast repair")
    assert step == f"Next: ortpatch hotfix --install --fast --env {tmp_path}/work/env"
    assert "4 cuDNN plans and 4 device queries" in rest


def test_compiling_is_for_those_with_no_ort_or_source_and_those_who_ask(doctor, tmp_path, tree, monkeypatch):
    installs.with_toy(tmp_path)
    monkeypatch.setattr("ortpatch.ort.environments.at_hand", list)
    assert "Compile:" not in doctor("--env", "env")[1]
    for arguments in (["--env", "env", "--verbose"], [tree], []):
        assert "Compile:" in doctor(*arguments)[1], arguments


def test_a_missing_c_compiler_is_the_answer_as_the_proof_needs_it(doctor, tmp_path, monkeypatch):
    installs.with_toy(tmp_path)
    lack = UnavailableError("There is no C compiler.", "Install gcc.")
    monkeypatch.setattr("ortpatch.measure.devices.null_libraries", Mock(side_effect=lack))
    opening, rest = doctor("--env", "env")
    assert opening[:3] == ["This ORT could not be run, so its speed is unknown.", lack.cause, lack.cure]
    assert opening[-1] == f"Next: ortpatch doctor --env {tmp_path}/work/env"
    assert "Null device:" in rest


def test_the_cpu_package_is_replaced_by_the_next_command(doctor, tmp_path):
    (installs.with_toy(tmp_path) / toy_ort.PROVIDER).unlink()
    opening, _ = doctor("--env", "env")
    assert "is a CPU-only ORT" in opening[0]
    remove, add = (shlex.split(command) for command in opening[-1].split(" && "))
    assert remove[-4:] == ["uninstall", "-y", "onnxruntime", "onnxruntime-gpu"]
    assert add[-3:] == [f"{tmp_path}/work/env/bin/python3", "install", "onnxruntime-gpu"]


def test_a_gpu_that_cannot_be_used_is_the_answer(doctor, tmp_path, monkeypatch):
    installs.with_toy(tmp_path)
    broken = Gpu("a GPU", 90, "580", "GPU-0", "CUDA does not start here.")
    monkeypatch.setattr("ortpatch.host.machine.gpu", lambda: broken)
    assert doctor("--env", "env")[0][:2] == ["This ORT cannot use the GPU here.", broken.fault]


def test_a_warning_comes_right_after_the_answer(doctor, tmp_path):
    installs.package(installs.with_toy(tmp_path), "onnxruntime", {})
    assert doctor("--env", "env")[1].startswith("- The CPU package, onnxruntime 1.0, is installed here too")


@pytest.mark.parametrize(
    ("kind", "arch", "lines"), [("queries", None, 1), ("queries", 90, 1), ("queries", 89, 0), (None, 86, 0)]
)
def test_attention_is_for_an_ort_and_a_gpu_that_give_it_to_cudnn(
    ortpatch, tmp_path, monkeypatch, kind, arch, lines
):
    pose_as(monkeypatch, arch)
    monkeypatch.setattr("ortpatch.doctor.diagnosis.on_this_gpu", lambda *_: (unproved(""), None))
    printed = ortpatch("doctor", toy_ort.wheel(tmp_path, attention=kind)).out.replace(str(tmp_path), "")
    assert printed.lower().count("attention") == lines
    assert printed.startswith("Every new input shape is slow")


@pytest.mark.parametrize(
    ("version", "arch", "is_said"), [("1.28.0", 90, True), ("1.28.0", 86, False), ("1.27.0", 90, False)]
)
def test_unknown_attention_is_admitted_where_it_could_matter(monkeypatch, version, arch, is_said):
    pose_as(monkeypatch, arch)
    assert bool(about_attention(None, version)) == is_said


def test_attention_that_builds_no_plans_is_not_mentioned(monkeypatch):
    pose_as(monkeypatch, 90)
    assert about_attention(Attention(queries=0, plans=0, on_this_gpu=None), "1.27.0") is None


def test_a_run_on_the_gpu_outranks_its_architecture(monkeypatch):
    pose_as(monkeypatch, 120)
    assert about_attention(Attention(queries=8, plans=4, on_this_gpu=False), "1.28.0") is None
    pose_as(monkeypatch, 86)
    assert "On this GPU" in about_attention(Attention(queries=8, plans=4, on_this_gpu=True), "1.28.0")
