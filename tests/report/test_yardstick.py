"""A build that may round differently is judged by its distance from the CPU's answer, beside stock's."""

from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from fakes import toy_ort
from fakes.devices import NullAsGpu
from fakes.samples import document, result
from ortpatch.formats.results import ConformanceCase, Output, Sample
from ortpatch.report import yardstick
from ortpatch.report.verdicts import judge
from ortpatch.workloads.tensors import BFLOAT16, distance, distances, fingerprint, load_answers, save_answers

ANSWER, NOISE, OTHER_NOISE = np.random.default_rng(0).standard_normal((3, 4096))
TF32 = 1e-3
QUICK = ("--workload", "vocoder", "--pattern", "unique", "--runs", "2", "--rounds", "1", "--json")


def process(*runs, answers=None):
    """Each run is an output, or a list of them. The CPU gave ANSWER for each."""
    outputs = []
    for run in runs:
        arrays = run if isinstance(run, list) else [run]
        from_cpu = distances(arrays, answers or [ANSWER] * len(arrays))
        outputs.append(Output(**fingerprint(arrays)._replace(from_cpu=from_cpu)._asdict()))
    return Sample(queries=[0], plans=[1], outputs=outputs)


def stock(error):
    return ANSWER + error * NOISE


def ours(error):
    return ANSWER + error * OTHER_NOISE


def compared(build, baseline, tolerance=TF32, **kind):
    results = [result("stock", [baseline] * 2), result("ours", [build])]
    results = [each.model_copy(update={"tolerance": tolerance}) for each in results]
    return judge(document(results, {"name": "stock"}, {"name": "ours", "baseline": "stock", **kind}))


@pytest.mark.parametrize("kind", [{"speed": "fastest"}, {"ort_version": "1.32.0"}])
@pytest.mark.parametrize(
    ("of_stock", "of_ours", "outputs"),
    [
        (2e-2, 3.8e-2, "within rounding"),
        (2e-2, 4.2e-2, "different"),
        (1e-6, 9e-4, "within rounding"),
        (5e-4, 4e-3, "different"),  # A fixed limit that lets the first row pass would let this pass too.
        (0.99, 1.3, "not judged"),
        (0.15, 0.6, "not judged"),
        (1.03, 2.2, "not judged"),  # On Kokoro, stock's own runs lie from 1.0 to 2.0.
        (0.99, 20, "different"),
    ],
)
def test_a_build_may_be_twice_as_far_as_stock_or_within_its_tolerance(kind, of_stock, of_ours, outputs):
    report = compared(process(ours(of_ours)), process(stock(of_stock)), **kind)
    (comparison,) = report.comparisons
    assert comparison.outputs == outputs
    assert (comparison.from_cpu, comparison.baseline_from_cpu) == pytest.approx((of_ours, of_stock), rel=0.05)
    assert report.exit_status == (1 if outputs == "different" else 0)
    assert bool(report.verdicts[1].reasons) == (outputs != "within rounding")


@pytest.mark.parametrize("speed", [None, "fast"])
def test_a_build_that_promises_stocks_bytes_is_held_to_them(speed):
    report = compared(process(ANSWER), process(stock(1e-4)), speed=speed)
    assert report.comparisons[0].outputs == "different"


def test_without_an_answer_from_the_cpu_the_difference_is_shown_and_not_judged():
    report = compared(process(ANSWER * 1.5), process(ANSWER), tolerance=None, speed="fastest")
    (comparison,) = report.comparisons
    assert (comparison.outputs, comparison.difference) == ("not judged", pytest.approx(0.5))
    assert report.verdicts[1].reasons == [
        "its outputs on fastconformer were not judged, as there is no answer from the CPU"
    ]
    assert report.exit_status == 0


@pytest.mark.parametrize(
    ("build", "baseline"),
    [
        ([ours(1e-4), ours(1e-4)[1:]], [stock(1e-4), stock(1e-4)]),
        ([ours(1e-4), ours(1e-4)], [stock(1e-4), stock(1e-4)[1:]]),
    ],
)
def test_a_length_that_changes_proves_nothing(build, baseline):
    assert yardstick.judge([process(*build)], [process(*baseline)], TF32).outputs == "not judged"


@pytest.mark.parametrize(
    ("errors", "outputs"),
    [
        ([0.029, 0.036, 0.026, 0.017, 0.043], "within rounding"),
        ([0.029, 0.036, 0.026, 0.017, 0.088], "not judged"),
        ([0.029, 0.036, 0.026, 0.017, 0.5], "different"),
        ([0.029, 0.036, 0.088, 0.088, 0.088], "different"),
    ],
)
def test_a_model_that_magnifies_rounding_may_have_an_unlucky_run(errors, outputs):
    baseline = process(*map(stock, [0.035, 0.027, 0.015, 0.038, 0.033]))
    assert yardstick.judge([process(*map(ours, errors))], [baseline], TF32).outputs == outputs


@pytest.mark.parametrize(
    ("build", "baseline"),
    [
        ([process(*[ours(1e-4)] * 99, ours(2e-3))], [process(*[stock(1e-4)] * 100)]),
        ([process(ours(1e-4)), process(ours(2e-3))], [process(stock(1e-4))]),
        ([process([ours(1), ours(2e-3)])], [process([stock(1), stock(1e-4)])]),
        ([process(np.append(ours(1)[1:], np.nan))], [process(stock(1))]),
    ],
)
def test_no_run_process_or_output_hides_behind_another(build, baseline):
    assert yardstick.judge(build, baseline, TF32).outputs == "different"


@pytest.mark.parametrize(
    ("build", "baseline"),
    [
        ([ours(1e-4) * 1000] * 2, [stock(1e-4), stock(1e-4)[1:]]),
        ([ours(1e-4)[1:]] * 3, [stock(error) for error in (1e-4, 2e-4, 3e-4)]),
        ([ANSWER * 0] * 4, [stock(error) for error in (1e-4, 2e-4, 3e-4, 0.11)]),
    ],
)
def test_one_odd_run_does_not_excuse_a_build_that_is_all_wrong(build, baseline):
    assert yardstick.judge([process(*build)], [process(*baseline)], TF32).outputs == "different"


@pytest.mark.parametrize(
    ("labels", "outputs"),
    [([3, 4, 5], "within rounding"), ([3, 900, 5], "not judged"), ([9, 9, 9], "different")],
)
def test_rounding_may_flip_a_label_but_not_all(labels, outputs):
    def labelling(labels):
        runs = [
            process(np.array(ours), answers=[np.array(right)])
            for ours, right in zip(labels, (3, 4, 5), strict=True)
        ]
        return Sample(queries=[], plans=[], outputs=[run.outputs[0] for run in runs])

    assert yardstick.judge([labelling(labels)], [labelling([3, 4, 5])], TF32).outputs == outputs


def test_a_spread_does_not_take_the_place_of_the_cpus_answer():
    results = [
        result("stock", [process(stock(0.05)), process(stock(-0.05))]),
        result("ours", [process(ours(0.05))]),
    ]
    results = [each.model_copy(update={"tolerance": None}) for each in results]
    for speed, outputs in (("fast", "within spread"), ("fastest", "not judged")):
        builds = {"name": "stock"}, {"name": "ours", "baseline": "stock", "speed": speed}
        assert judge(document(results, *builds)).comparisons[0].outputs == outputs


def test_saved_answers_keep_their_order_and_need_no_pickle():
    outputs = [np.array(["a"], object), np.ones(2, np.uint16).view(BFLOAT16), *map(np.array, range(1, 12))]
    save_answers(Path("run.npz"), outputs)
    assert distances(outputs, load_answers(Path("run.npz"))) == (0,) * 12


def test_a_resumed_run_measures_again_what_had_no_answer(ortpatch, tmp_path, monkeypatch):
    monkeypatch.setattr("ortpatch.measure.devices.choose", lambda name, index: NullAsGpu(index))
    old = toy_ort.wheel(
        tmp_path, "1.28.0", on_run=f"assert 'CUDA' in self.name or os.path.exists('{tmp_path}/go')"
    )
    command = ("bench", old, toy_ort.wheel(tmp_path, "1.28.1", on_run="y = y * 1.5"), *QUICK)
    with monkeypatch.context() as interrupted:
        interrupted.setattr("ortpatch.matrix.resuming.remove", Mock(side_effect=KeyboardInterrupt))
        assert ortpatch(*command).status == 130
    (tmp_path / "go").touch()
    assert ortpatch(*command).json["comparisons"][0]["outputs"] == "different"


def test_infinities_in_their_right_places_hide_nothing():
    masked = np.array([3.0, 4.0, -np.inf])
    assert distance(masked * 1.01, masked) == pytest.approx(0.01)
    assert distance(masked[::-1], masked) == 1
    assert (distance(np.zeros(3), np.zeros(3)), distance(np.ones(3), np.zeros(3))) == (0, 1)


@pytest.mark.parametrize(
    ("of_stock", "of_ours", "outputs"),
    [(1e-6, 9e-4, "within rounding"), (3e-3, 5e-3, "within rounding"), (3e-3, 7e-3, "different")],
)
def test_a_conformance_case_that_stock_fails_excuses_only_twice_its_error(of_stock, of_ours, outputs):
    build, baseline = (
        Sample(
            queries=[], plans=[], cases=[ConformanceCase(name="a", status="fail", error=e, tolerance=TF32)]
        )
        for e in (of_ours, of_stock)
    )
    assert yardstick.judge_cases(build, baseline).outputs == outputs


@pytest.mark.parametrize(
    ("on_cpu", "factor", "options", "outputs"),
    [
        ("pass", 1.0005, [], "within rounding"),
        ("pass", 1.0005, ["--option", "use_tf32=0"], "different"),
        ("pass", 1.003, [], "different"),
        ("raise RuntimeError('No kernel.')", 1.003, [], "not judged"),
    ],
)
def test_bench_runs_the_cpu_for_another_version(
    ortpatch, tmp_path, monkeypatch, on_cpu, factor, options, outputs
):
    monkeypatch.setattr("ortpatch.measure.devices.choose", lambda name, index: NullAsGpu(index))
    old = toy_ort.wheel(tmp_path, "1.28.0", on_run=f"if 'CPU' in self.name: {on_cpu}")
    # Only the first build's CPU answers, so a fault that the second has on both devices shows too.
    new = toy_ort.wheel(tmp_path, "1.28.1", on_run=f"y = y * {factor}")
    finished = ortpatch("bench", old, new, *QUICK, *options)
    (comparison,) = finished.json["comparisons"]
    assert comparison["outputs"] == outputs
    if outputs == "not judged":
        assert "The CPU gives no answer for vocoder. No kernel." in finished.err
    else:
        assert (comparison["from_cpu"], comparison["baseline_from_cpu"]) == (
            pytest.approx(factor - 1, 0.01),
            0,
        )
