import pytest

from fakes import samples
from ortpatch.formats.provenance import Provenance
from ortpatch.report import rendering
from ortpatch.report.summary import summarize
from ortpatch.report.verdicts import judge

MADE = Provenance(ortpatch="0", key="k", route="hotfix", ort_version="1.28.0", provider_sha256="0")
BUILDS = {
    "stock": {"ort_version": "1.28.0"},
    "newer": {"ort_version": "1.32.0"},
    "fast": {"ort_version": "1.28.0", "speed": "fast", "provenance": MADE},
    "fastest": {"ort_version": "1.28.0", "speed": "fastest", "provenance": MADE},
}


def concluded(times, pattern="recorded", wrong="", **more):
    """`times` are by build, or by build and search. The build `wrong` gives other outputs than stock."""
    results = []
    for key, ms in times.items():
        name, _, search = key.partition(" ")
        error = 1 if name == wrong else 0
        outputs = {"output": str(error), "sketch": 1 + error, "from_cpu": [error]}
        taken = [samples.sample(ms, round=n, order=n, **outputs) for n in range(3)]
        changes = {"source": "recording", "options": {"cudnn_conv_algo_search": search} if search else {}}
        changes["options"] |= more
        results.append(samples.result(name, taken, pattern=pattern).model_copy(update=changes))
    names = dict.fromkeys(result.build for result in results)
    builds = [
        {"name": name, "baseline": None if name == "stock" else "stock", **BUILDS[name]} for name in names
    ]
    return " ".join(judge(samples.document(results, *builds)).conclusions["r"])


@pytest.mark.parametrize(
    ("times", "advice"),
    [
        (
            {"stock": 100, "fast": 50, "fastest": 2},
            "--install --fastest`, which cuts that to 40 ms",
        ),
        ({"stock": 100, "fast": 50, "fastest": 2}, "--fast keeps every byte and takes 1,000 ms"),
        ({"stock": 100, "fast": 50, "fastest": 49}, "--install --fast`, which cuts that to 1,000 ms"),
        ({"stock DEFAULT": 100}, "slow fallback engines, and no repair changes that. Remove that option."),
        ({"stock": 100, "newer": 70}, "is to move to ORT 1.32.0,"),
        (
            {"stock EXHAUSTIVE": 100, "stock HEURISTIC": 10},
            "set the provider option cudnn_conv_algo_search=HEURISTIC",
        ),
        ({"stock": 100, "fastest": 97}, "Nothing that was measured is clearly faster"),
    ],
)
def test_the_step_is_the_one_that_measured_best(times, advice):
    assert advice in concluded(times)


def test_the_step_is_chosen_among_however_many_options():
    times = {f"stock {search}": 100 for search in "ABCDE"} | {"stock HEURISTIC": 5}
    assert "set the provider option cudnn_conv_algo_search=HEURISTIC, which cuts that to 100 ms" in concluded(
        times
    )


def test_no_advice_leads_from_use_tf32_0_to_the_heuristic_search():
    assert "HEURISTIC" in concluded({"stock": 100})
    assert "HEURISTIC" not in concluded({"stock": 100}, use_tf32="0")
    assert "HEURISTIC" not in concluded({"stock": 100}, use_tf32="false")
    text = concluded({"stock EXHAUSTIVE": 100, "stock HEURISTIC": 10, "fast EXHAUSTIVE": 50}, use_tf32="0")
    assert "=HEURISTIC" not in text
    assert "best step is to run `ortpatch hotfix --install --fast`," in text
    assert "may ignore use_tf32=0" in concluded({"stock HEURISTIC": 10}, use_tf32="0")


def test_a_build_with_wrong_outputs_is_never_advised():
    assert "--install --fast`" in concluded({"stock": 100, "fast": 50, "fastest": 2}, wrong="fastest")


def replayed(build, times, control=(), workload="app"):
    """`times` and `control` have one item for each round."""
    taken = [samples.sample(ms, round=n, order=2 * n) for n, ms in enumerate(times)]
    taken += [samples.sample(ms, round=n, order=2 * n + 1, control=True) for n, ms in enumerate(control)]
    result = samples.result(build, taken, workload=workload, pattern="recorded")
    return result.model_copy(update={"source": "recording"})


def whole_report(*results):
    stock = {"name": "stock", **BUILDS["stock"]}
    repair = {"name": "fastest", "baseline": "stock", **BUILDS["fastest"]}
    return rendering.markdown(summarize(judge(samples.document(list(results), stock, repair))))


def test_one_slow_round_does_not_make_the_report_contradict_itself():
    stock = [100, 101, 99, 100, 100]
    text = whole_report(replayed("stock", stock, control=stock), replayed("fastest", [45, 46, 92, 45, 45]))
    assert "1.92\u00d7 faster" in text
    assert "clearly faster" not in text
    assert "The best step is to run" in text
    assert "| 1.92\u00d7 faster than stock |" in text


@pytest.mark.parametrize(
    ("repair", "control", "is_faster"),
    [
        ([93, 93, 93], [100, 100, 100], True),
        ([97, 97, 97], [100, 100, 100], False),
        ([20, 85, 50], [100, 100, 100], False),
        ([80, 80, 80], [130, 95, 100], False),
    ],
)
def test_a_step_is_advised_exactly_when_the_table_says_faster(repair, control, is_faster):
    text = whole_report(replayed("stock", [100] * 3, control), replayed("fastest", repair))
    assert ("| faster |" in text) == is_faster
    assert ("The best step" in text) == is_faster


@pytest.mark.parametrize("rounds", [1, 2])
def test_too_few_rounds_give_no_advice(rounds):
    text = whole_report(replayed("stock", [100] * rounds, [100] * rounds), replayed("fastest", [2] * rounds))
    assert "Which build is faster is unknown." in text
    assert "measure again with --rounds 3 or more" in text
    assert "The best step" not in text
    assert "clearly faster" not in text


def test_a_gain_on_a_small_model_is_not_denied():
    text = whole_report(
        replayed("stock", [100] * 3, [100] * 3, "large"),
        replayed("fastest", [100] * 3, workload="large"),
        replayed("stock", [2] * 3, [2] * 3, "small"),
        replayed("fastest", [1] * 3, workload="small"),
    )
    assert "2\u00d7 faster on small" in text
    assert "is clearly faster than stock, over all the models together." in text


def test_the_gain_of_a_build_that_failed_is_not_denied():
    text = concluded({"stock": 100, "fast": 2}, wrong="fast")
    assert "Nothing that can be advised is clearly faster" in text


def test_steady_shapes_need_no_step():
    assert "need no repair" in concluded({"stock": 100, "fastest": 2}, pattern="fixed")


def test_a_repair_whose_outputs_were_wrong_is_not_called_untried():
    assert "was not tried" in concluded({"stock": 100, "fast": 50})
    assert "--fastest" not in concluded({"stock": 100, "fastest": 2}, wrong="fastest")
