import numpy as np
import pytest

from fakes.samples import document, pair, result, sample
from ortpatch.api import bisect
from ortpatch.formats.results import ConformanceCase, Output, Sample
from ortpatch.report import answers
from ortpatch.report.verdicts import judge
from ortpatch.support.errors import CheckFailedError, UnavailableError
from ortpatch.workloads.tensors import fingerprint

STOCK = {"name": "stock", "expect": "regressed"}
PATCHED = {"name": "patched", "expect": "clean", "baseline": "stock"}


def outcomes(seeds=100, **settings):
    return [judge(pair(seed=seed, **settings)).comparisons[0].time.outcome for seed in range(seeds)]


@pytest.mark.parametrize(
    ("stock", "patched", "verdicts", "status"),
    [(77, 0, ["pass", "pass"], 0), (77, 1, ["pass", "fail"], 1), (0, 0, ["fail", "fail"], 1)],
)
def test_a_clean_build_needs_a_baseline_that_shows_the_fault(stock, patched, verdicts, status):
    judged = judge(
        document(
            [result("stock", [sample(queries=stock)]), result("patched", [sample(queries=patched)])],
            STOCK,
            PATCHED,
        )
    )
    assert [v.verdict for v in judged.verdicts] == verdicts
    assert judged.exit_status == status


def test_a_baseline_that_did_not_run_proves_nothing():
    missing = result("stock", [sample()]).model_copy(update={"status": "unavailable", "queries": None})
    judged = judge(document([missing, result("patched", [sample()])], STOCK, PATCHED))
    assert [v.verdict for v in judged.verdicts] == ["unavailable", "error"]
    assert judged.exit_status == 3


def test_queries_must_grow_with_shape_changes():
    unique = result("stock", [sample(queries=1)])
    steady = [result("stock", [sample(queries=1, plans=0)], pattern="fixed"), unique]
    replanning = [result("stock", [sample(queries=1)], pattern="fixed"), unique]
    assert judge(document(replanning, STOCK)).verdicts[0].observed == "regressed"
    assert judge(document(steady, STOCK)).verdicts[0].observed == "clean"
    (only_fixed,) = judge(document(steady[:1], {"name": "stock", "expect": "clean"})).verdicts
    assert only_fixed.verdict == "fail"
    assert only_fixed.observed is None


@pytest.mark.parametrize(("stock", "patched", "verdict"), [(77, 8, "pass"), (77, 9, "fail"), (8, 8, "fail")])
def test_plans_can_be_expected(stock, patched, verdict):
    results = [result("stock", [sample(queries=77, plans=stock)]), result("patched", [sample(plans=patched)])]
    assert (
        judge(document(results, STOCK, PATCHED | {"max_plans": {"fastconformer": 8}})).verdicts[1].verdict
        == verdict
    )


def test_a_limit_on_plans_is_an_expectation_by_itself():
    limited = {"name": "fast", "max_plans": {"fastconformer": 8}}
    assert judge(document([result("fast", [sample(plans=8)])], limited)).verdicts[0].verdict == "pass"


def test_a_limit_on_plans_needs_its_baselines_count_of_that_workload():
    limited = {"name": "fast", "baseline": "stock", "max_plans": {"fastconformer": 8}}
    missing = result("stock", [sample()]).model_copy(update={"status": "unavailable", "samples": []})
    for baseline in (missing, result("stock", [sample()], workload="other")):
        judged = judge(document([baseline, result("fast", [sample(plans=8)])], {"name": "stock"}, limited))
        assert judged.verdicts[1].verdict == "error"
        assert "gave no count" in judged.verdicts[1].reasons[0]


@pytest.mark.parametrize(
    ("expectation", "new_shape", "verdict"),
    [
        ({"expect": "clean"}, None, "fail"),
        ({"max_plans": {"fastconformer": 8}}, None, "fail"),
        ({"max_plans": {"fastconformer": 8}}, {"queries": 0, "plans": 77}, "fail"),
        ({"max_plans": {"fastconformer": 8}}, {"queries": 0, "plans": 8}, "pass"),
        ({"max_plans": {"fastconformer": 0}}, None, "pass"),
    ],
)
def test_kept_plans_say_nothing_of_new_shapes(expectation, new_shape, verdict):
    kept = result("a", [sample(plans=0, new_shape=new_shape)], pattern="alternating")
    assert judge(document([kept], {"name": "a", **expectation})).verdicts[0].verdict == verdict


def test_one_expectation_that_holds_does_not_excuse_another_that_was_not_tested():
    for expected in ({"expect": "clean"}, {"max_plans": {"fastconformer": 8, "vocoder": 8}}):
        build = {"name": "a", "max_plans": {"vocoder": 8}} | expected
        judged = judge(document([result("a", [sample(plans=8)])], build))
        assert (judged.verdicts[0].verdict, judged.exit_status) == ("fail", 1)
        (reason,) = judged.verdicts[0].reasons
        assert "max_plans for vocoder was not tested" in reason


def test_a_build_that_keeps_some_plans_is_held_to_what_a_new_shape_built():
    partly = result("a", [sample(plans=3, new_shape={"queries": 0, "plans": 23})], pattern="alternating")
    limited = {"name": "a", "expect": "clean", "max_plans": {"fastconformer": 8}}
    assert "built 23 plans" in judge(document([partly], limited)).verdicts[0].reasons[0]


def test_real_changes_are_found():
    assert set(outcomes(ratio=0.7, noise=0.03)) == {"faster"}
    assert set(outcomes(ratio=1.4, noise=0.03)) == {"slower"}


def test_no_change_is_claimed_without_one():
    assert set(outcomes()) == {"no change"}
    noisy = outcomes(noise=0.15)
    assert noisy.count("inconclusive") >= 95


def test_a_tiny_change_is_not_a_change():
    assert set(outcomes(ratio=1.02, noise=0.001)) == {"no change"}


@pytest.mark.parametrize("ratio", [1, 0.8])
def test_a_drifting_clock_gives_no_verdict(ratio):
    time = judge(pair(ratio, clock=lambda order: 1.03**order)).comparisons[0].time
    assert time.outcome == "inconclusive"
    assert "drifted" in time.reason


def test_too_few_rounds_give_no_verdict():
    assert set(outcomes(5, ratio=0.1, rounds=2)) == {"inconclusive"}


@pytest.mark.parametrize(
    ("build", "baseline", "agreement"),
    [
        ([("a", 0)], [("a", 0), ("a", 0)], "identical"),
        ([("a", 0), ("b", 0)], [("a", 0), ("a", 0)], "different"),
        ([("c", 1.5)], [("a", 0), ("b", 1)], "within spread"),
        ([("c", 9)], [("a", 0), ("b", 1)], "different"),
        ([("c", 9)], [("a", 0)], "not comparable"),
    ],
)
def test_answers_are_judged_by_the_baselines_own_spread(build, baseline, agreement):
    samples = (
        [sample(output=output, sketch=sketch) for output, sketch in side] for side in (build, baseline)
    )
    assert answers.compare(*samples) == agreement


def test_another_shape_is_excused_only_if_the_baseline_changes_its_own():
    def samples(*processes):
        outputs = (
            [Output(sha256=f"{n}{run}", shapes=[[size]], sketch=[n]) for run, size in enumerate(sizes)]
            for n, sizes in enumerate(processes)
        )
        return [Sample(queries=[], plans=[], outputs=runs) for runs in outputs]

    build = samples([4, 9], [5, 9])
    assert answers.compare(build, samples([4, 9], [4, 9], [4, 9])) == "different"
    assert answers.compare(build, samples([4, 9], [4, 9], [4, 8])) == "within spread"


def test_a_run_whose_length_varies_in_the_baseline_cannot_fail_a_build():
    """On a GPU, Piper rounded up one phoneme's duration in stock, and another's in a sound repair."""

    def processes(*runs):
        outputs = [Output(sha256=str(sketch), shapes=[[size]], sketch=[sketch]) for size, sketch in runs]
        return [Sample(queries=[], plans=[], outputs=[output]) for output in outputs]

    shifted = processes((152320, 1.24))
    steady = [(152320, 1), (152320, 1.01)]
    assert answers.compare(shifted, processes(*steady, (152064, 1))) == "not comparable"
    assert answers.compare(shifted, processes(*steady)) == "different"


def counter(counts):
    def count(version):
        if counts[version] is None:
            raise UnavailableError("deleted")
        return counts[version]

    return count


@pytest.mark.parametrize("change_at", range(1, 9))
@pytest.mark.parametrize(("before", "after", "change"), [(0, 92, "regression"), (92, 0, "fix")])
def test_bisection_finds_any_change(change_at, before, after, change):
    counts = {f"1.{n}": after if n >= change_at else before for n in range(9)}
    forwards = bisect.search(list(counts), counter(counts))
    assert forwards.last_good == f"1.{change_at - 1}"
    assert forwards.first_bad == f"1.{change_at}"
    assert forwards.change == change
    assert len(forwards.queries) <= 5
    backwards = bisect.search(list(counts)[::-1], counter(counts))
    assert backwards.last_good == forwards.first_bad
    assert backwards.first_bad == forwards.last_good
    assert backwards.change == change


def test_bisection_skips_and_says_what_is_left_open():
    counts = {"1.0": 0, "1.1": 0, "1.2": None, "1.3": 5, "1.4": 5}
    bisection = bisect.search(list(counts), counter(counts))
    assert bisection.last_good == "1.1"
    assert bisection.first_bad == "1.3"
    assert bisection.undecided == ["1.2"]


def test_bisection_checks_its_ends():
    with pytest.raises(CheckFailedError, match="No change was found"):
        bisect.search(["1.0", "1.1", "1.2"], counter({"1.0": 0, "1.1": 5, "1.2": 0}))


AUDIO, NOISE = np.random.default_rng(0).standard_normal((2, 4096)) / 10


def process(outputs, factor=1):
    summary = fingerprint([outputs[0] * factor, *map(np.array, outputs[1:])])
    return Sample(queries=[], plans=[], outputs=[Output(**summary._asdict())])


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ([AUDIO, [48000]], [AUDIO * 0, [48000]]),
        ([np.append(AUDIO, -np.inf)], [np.append(NOISE, -np.inf)]),
        ([np.append(AUDIO, 0)], [np.append(AUDIO, np.nan)]),
        ([AUDIO, ["dog"]], [AUDIO, ["cat"]]),
    ],
)
def test_no_output_hides_behind_another(right, wrong):
    noisy = [process(right), process(right, 1.0001)]
    assert answers.compare([process(right, 1.0002)], noisy) == "within spread"
    assert answers.compare([process(wrong)], noisy) == "different"


@pytest.mark.parametrize(
    ("factor", "agreement"), [(0, "different"), (1.1, "different"), (1.0001, "within spread")]
)
def test_a_noisy_output_excuses_only_rounding_in_a_steady_one(factor, agreement):
    baseline = [process([AUDIO, NOISE]), process([AUDIO, -NOISE])]
    assert answers.compare([process([AUDIO, NOISE], factor)], baseline) == agreement


def test_lengths_that_vary_do_not_excuse_nans():
    baseline = [process([AUDIO]), process([AUDIO], 1.01), process([AUDIO[1:]])]
    assert answers.compare([process([AUDIO], np.nan)], baseline) == "different"


@pytest.mark.parametrize(
    ("of_stock", "outputs", "verdict"),
    [("fail", "not comparable", "measured"), ("pass", "different", "fail")],
)
def test_a_build_does_not_fail_for_a_case_that_its_baseline_could_not_run(of_stock, outputs, verdict):
    def ran(status, output):
        error = None if status == "fail" else 0
        cases = [
            ConformanceCase(name="a", status=status, error=error),
            ConformanceCase(name="b", status="pass", error=0),
        ]
        whole = sample(output=output)
        kept = whole.outputs[:1] if status == "fail" else whole.outputs[:2]
        return [whole.model_copy(update={"cases": cases, "timing": None, "outputs": kept})] * 2

    results = [
        result(build, ran(status, build), workload="conformance", pattern="cases")
        for build, status in (("stock", of_stock), ("ours", "pass"))
    ]
    report = judge(document(results, {"name": "stock"}, {"name": "ours", "baseline": "stock"}))
    assert report.comparisons[0].outputs == outputs
    assert report.verdicts[1].verdict == verdict
