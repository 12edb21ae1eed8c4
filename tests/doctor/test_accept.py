"""`doctor --accept`: its one verdict, and what each check may conclude."""

from pathlib import Path

import numpy as np
import pytest

from fakes import installs, models, samples
from ortpatch.doctor import acceptance
from ortpatch.doctor.acceptance import user_workloads
from ortpatch.formats.results import CASES, Check, ConformanceCase, Sample
from ortpatch.project import Project
from ortpatch.report import folders
from ortpatch.report.verdicts import judge
from ortpatch.workloads import precision, reference
from ortpatch.workloads.tensors import materialize


def accepted(results, *checks, speed="fastest"):
    builds = {"name": "stock"}, {"name": "repaired", "baseline": "stock", "speed": speed}
    document = samples.document(results, *builds)
    run = document.invocations[0].model_copy(update={"checks": [Check(name="Any", status="pass"), *checks]})
    return judge(document.model_copy(update={"invocations": [run]}))


def cases(build, statuses):
    conformance_cases = [
        ConformanceCase(name=f"case {n}", status=status, error=1e-6)
        for n, status in enumerate(statuses.split())
    ]
    return samples.result(
        build, [Sample(queries=[0], plans=[1], cases=conformance_cases)], workload="precision", pattern=CASES
    )


@pytest.mark.parametrize(
    ("stock", "repaired", "status", "verdict"),
    [
        ("pass pass", "pass pass", 0, "Accepted."),
        ("pass pass", "pass fail", 1, "Rejected. What failed: precision under use_tf32=0."),
        ("pass pass fail", "pass pass fail", 0, "Accepted."),
        ("pass fail", "pass fail", 3, "Unproved."),
        ("fail pass", "pass fail", 1, "Rejected."),
        ("fail fail", "fail fail", 3, "Unproved."),
        ("ran ran", "ran ran", 3, "Unproved."),
    ],
)
def test_a_repair_answers_for_what_stock_does_right(ortpatch, stock, repaired, status, verdict):
    folders.write(Path("stored"), accepted([cases("stock", stock), cases("repaired", repaired)]))
    finished = ortpatch("report", "stored")
    assert finished.status == status
    assert finished.out.lstrip().startswith(verdict)
    for name in ("report.md", "report.html"):
        assert verdict[:8] in Path("stored", name).read_text()


def timed(stock_from_cpu, from_cpu, varies=0.0):
    """With `varies`, stock's processes disagree by that much, and the repair is one more such process."""
    stock = [
        samples.sample(100, 0, 77, str(n * varies), 1 + n * varies, stock_from_cpu, round=n) for n in range(3)
    ]
    repaired = [samples.sample(5, 0, 8, "other", 1.001 + varies, from_cpu, round=n) for n in range(3)]
    return [samples.result("stock", stock), samples.result("repaired", repaired)]


@pytest.mark.parametrize(
    ("results", "status", "detail"),
    [
        (
            timed([5e-4], [6e-4]),
            "pass",
            "1e-03. They are 6.0e-04 from the CPU's answer, and stock's are 5.0e-04",
        ),
        (timed([5e-4], [4e-3]), "fail", "too much"),
        (timed([0.99], [0.99]), "unproved", "as the baseline is far from the CPU's answer too"),
        (timed([], []), "unproved", "as there is no answer from the CPU"),
    ],
)
def test_a_users_model_adds_its_gain_and_its_difference(results, status, detail):
    check = accepted(results).acceptances["r"].checks[-1]
    assert check.status == status
    assert "20 times as fast" in check.detail
    assert detail in check.detail


@pytest.mark.parametrize(("varies", "status"), [(0.001, "pass"), (0.5, "unproved")])
def test_a_wide_spread_in_stock_proves_nothing_of_its_bytes(varies, status):
    check = accepted(timed([], [], varies), speed="fast").acceptances["r"].checks[-1]
    assert (check.status, "stock's own vary as much" in check.detail) == (status, True)


@pytest.mark.parametrize(
    ("of_stock", "of_repair", "convolutions", "verdict"),
    [
        (0.99, 0.99, "pass", "accepted"),
        (0.99, 0.99, "fail", "rejected"),
        (0.99, 0.99, "skipped", "unproved"),
        (5e-4, 5e-4, "skipped", "accepted"),
        (5e-4, 5e-4, "fail", "rejected"),
        (5e-4, 4e-3, "pass", "rejected"),
    ],
)
def test_a_model_must_pass_in_one_way_and_fail_in_neither(of_stock, of_repair, convolutions, verdict):
    checks = [
        Check(name="The convolutions of fastconformer", status=convolutions),
        Check(name="The convolutions of another", status="pass"),
    ]
    assert accepted(timed([of_stock], [of_repair]), *checks).acceptances["r"].verdict == verdict


def test_the_precision_cases_tell_tf32_from_float32(store):
    case = precision.case(store)
    layer = case.answers[2]
    x = materialize(case.session_specs[2].runs[0], 0)["x"][-1:]

    def with_bits(mantissa):
        mask = np.uint32(-1 << 23 - mantissa & 0xFFFFFFFF)
        cut = ((values.view(np.uint32) & mask).view(np.float32) for values in (x, layer._weight))
        return layer.judge([reference.conv(*cut, reference.Geometry()).astype(np.float32)]).status

    assert with_bits(23) == "pass"
    assert with_bits(10) == "fail"


def test_an_install_with_no_repair_is_rejected_with_the_command(ortpatch, tmp_path):
    installs.with_toy(tmp_path)
    finished = ortpatch("doctor", "--accept", "--env", "env")
    assert finished.status == 1
    assert "has no repair.\nRun: ortpatch hotfix --install" in finished.err


def test_a_shape_that_the_saved_inputs_decide_is_refused(ortpatch, tmp_path):
    installs.with_toy(tmp_path)
    np.savez("run.npz", x=np.zeros((1, 8, 9), "f"))
    workload = ("--model", models.write("plain"), "--inputs", "run.npz", "--shape", "t=9..20")
    finished = ortpatch("doctor", "--accept", "--env", "env", *workload)
    assert finished.status == 2
    assert "--shape for t cannot act here" in finished.err


def test_every_listed_check_is_in_the_verdict(ortpatch, tmp_path, monkeypatch):
    installs.with_toy(tmp_path)
    assert ortpatch("hotfix", "--install", "--env", "env").status == 0
    new_check = Check(name="A new check", status="fail")
    monkeypatch.setattr(acceptance, "CHECKS", [*acceptance.CHECKS, lambda subject: new_check])
    workload = ("--model", models.write("plain"), "--shape", "t=9..20")
    finished = ortpatch("doctor", "--accept", "--env", "env", *workload, "--json")
    assert finished.status == 1
    (verdict,) = finished.json["acceptances"].values()
    statuses = {check["name"]: check["status"] for check in verdict["checks"]}
    assert statuses["The repair"] == "pass"
    assert statuses["A run on the GPU"] == "unproved"
    assert statuses["The baseline"] == "pass"
    assert statuses["A new check"] == "fail"
    assert statuses["The convolutions of plain.onnx"] == "skipped"
    assert statuses["The outputs of plain.onnx"] == "unproved"
    (invocation,) = finished.json["invocations"]
    baselines = {build["name"]: build["baseline"] for build in invocation["builds"]}
    assert baselines == {"stock": None, "repaired": "stock"}


@pytest.mark.parametrize("flags", ["--model m.onnx", "--out x", "--accept --inputs a.npz"])
def test_a_flag_that_cannot_act_is_refused(ortpatch, flags):
    finished = ortpatch("doctor", *flags.split())
    assert finished.status == 2
    assert "goes with" in finished.err


def test_inputs_of_one_shape_are_timed_as_a_repeated_one(store):
    models.write("plain")
    for name, length in (("a", 9), ("b", 9), ("c", 12)):
        np.savez(name, x=np.zeros((1, 8, length), "f"))
    for inputs, patterns in (("ab", ["fixed"]), ("ac", ["unique"])):
        flags = {"model": "plain.onnx", "inputs": [f"{name}.npz" for name in inputs]}
        assert user_workloads(Project(store), flags)["plain.onnx"].patterns == patterns
