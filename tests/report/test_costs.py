"""What the report concludes of pins, patches and attention, from made-up results."""

import pytest

from fakes import samples
from ortpatch.formats.provenance import PatchRecord, Provenance
from ortpatch.formats.results import Counts, Totals
from ortpatch.report.verdicts import judge

SET = "ORT_ENABLE_CUDNN_FLASH_ATTENTION=0"


def build(name, frontend, *patches, version="1.28.0", **more):
    records = [PatchRecord(name=patch, sha256="", status="applies") for patch in patches]
    made = Provenance(
        ortpatch="0", key="k", route="whole", ort_version=version, provider_sha256="0", patches=records
    )
    return {"name": name, "ort_version": version, "cudnn_frontend": frontend, "provenance": made, **more}


def processes(ms, queries=0, plans=0, sketch=1.0):
    """`ms` is a list with the time of each round, or one time for three rounds."""
    attention = Counts(queries=20 * queries, plans=20 * plans)
    times = ms if isinstance(ms, list) else [ms] * 3
    outputs = (str(sketch), sketch, [abs(sketch - 0.97)])  # The CPU's answer is 0.97.
    return [
        samples.sample(time, queries, plans, *outputs, round=n, order=n, attention=attention)
        for n, time in enumerate(times)
    ]


def attending(name, taken, own_kernels=(), pattern="unique"):
    more = {
        "attention": taken[0].attention,
        "attention_nodes": 1,
        "convolutions": 0,
        "own_kernels": own_kernels,
    }
    return samples.result(name, taken, workload="bert", pattern=pattern).model_copy(update=more)


def concluded(results, *builds):
    return judge(samples.document(results, *builds)).conclusions["r"]


def test_each_patch_gets_the_credit_for_its_own_queries():
    counts = {"stock": (77, 2), "patched": (0, 2), "both": (0, 0)}
    results = [samples.result(name, [samples.sample(queries=n)]) for name, (n, _) in counts.items()]
    results += [attending(name, processes(9, n, 1)) for name, (_, n) in counts.items()]
    builds = [
        build("stock", "1.24.0", "mine"),
        build("patched", "1.24.0", "mine", "set-sm-version"),
        build("both", "1.24.0", "mine", "set-sm-version", "set-sm-version-attention"),
    ]
    conclusion = concluded(results, *builds)
    assert "stock makes 77 device queries, and there are none with the patch set-sm-version." in conclusion
    assert (
        "stock makes 2 queries for attention, and there are none with the patch set-sm-version-attention."
        in conclusion
    )


def test_a_patch_gets_no_credit_against_another_release():
    results = [samples.result(name, [samples.sample(queries=n)]) for name, n in (("old", 77), ("new", 0))]
    conclusion = concluded(results, build("old", "1.24.0"), build("new", "1.27.0", "mine", version="1.32.0"))
    assert conclusion[1] == "old makes 77 device queries."


@pytest.mark.parametrize(("older", "moved"), [("1.12.0", True), ("1.24.0", False), (None, False)])
def test_a_pin_is_named_only_where_one_was_seen_to_move(older, moved):
    results = [samples.result(name, [samples.sample(queries=n)]) for name, n in (("old", 0), ("new", 77))]
    conclusion = concluded(results, build("old", older, version="1.27.0"), build("new", "1.24.0"))
    assert (conclusion[1] == "The device queries arrive with frontend 1.24.0 in new.") == moved


def test_a_pin_is_not_blamed_for_attention_that_the_older_build_kept_from_cudnn():
    results = [attending("old", processes(5)), attending("new", processes(55, 2, 1))]
    conclusion = concluded(results, build("old", "1.24.0"), build("new", "1.27.0", version="1.32.0"))
    assert "frontend" not in " ".join(conclusion)
    assert "new makes 2 queries for attention." in conclusion
    assert conclusion[0].startswith("From new on, attention needs a plan for each new length")


def test_attention_that_met_no_new_length_earns_no_zero():
    started = Totals(queries=3, plans=1, attention=Counts(queries=2, plans=1))
    taken = [sample.model_copy(update={"startup": started}) for sample in processes(5)]
    conclusion = concluded([attending("a", taken, processes(1))], build("a", "1.27.0"))
    assert conclusion[0] == "No new length reached the attention of bert, so vary a dimension that does."


def test_a_build_that_was_measured_on_less_is_not_called_the_best():
    results = [samples.result(name, [samples.sample()]) for name in ("lean", "full")]
    results.append(samples.result("full", [samples.sample()], workload="vocoder"))
    conclusion = concluded(results, build("lean", "1.24.0"), build("full", "1.24.0"))
    assert "lean" not in " ".join(conclusion)


@pytest.mark.parametrize(
    ("new", "repeated", "advice"),
    [
        ((55, 5), (4, 12), f"Unless each length recurs 7 times or more in a thread, set the environment variable {SET}."),
        ((55, 5), (0.52, 0.5), "not shown to win, however often a length recurs. Set the"),
        ((55, 5), None, "add --pattern fixed"),
        (None, (4, 12), "of this shape, change nothing"),
        (None, (12, 4), f"of this shape, set the environment variable {SET}"),
        ((60, 90), (4, 12), "not clearly faster on a new length, so change nothing"),
        (([100, 101, 99, 100, 100], [45, 46, 97, 45, 45]), None, f"If your lengths seldom recur, set the environment variable {SET}"),
        ((55, 5), (4, [5, 30, 12]), "Which attention is faster on a repeated shape is unknown"),
    ],
)  # fmt: skip
def test_the_advice_follows_both_costs(new, repeated, advice):
    results = [
        attending("a", processes(times[0], 2, 1), processes(times[1], sketch=1.002), pattern)
        for pattern, times in (("unique", new), ("fixed", repeated))
        if times
    ]
    conclusion = concluded(results, build("a", "1.27.0"))[-1]
    assert advice in conclusion
    assert "differ by 0.2%" in conclusion


@pytest.mark.parametrize("pattern", ["unique", "fixed", "recorded"])
@pytest.mark.parametrize(
    ("cudnn", "own_kernels", "why"),
    [([55, 55], [5, 5], "it takes 3 rounds"), ([55] * 3, [5, 50, 20], "any difference is within this host's noise")],
)  # fmt: skip
def test_inconclusive_times_give_no_advice_on_attention(pattern, cudnn, own_kernels, why):
    result = attending("a", processes(cudnn, 2, 1), processes(own_kernels), pattern)
    conclusion = concluded([result], build("a", "1.27.0"))[-1]
    assert f"Which attention is faster is unknown, as {why}" in conclusion
    assert SET not in conclusion
    assert "change nothing" not in conclusion


def test_a_noisy_control_counts_against_advice_on_attention():
    cudnn = processes(100, 2, 1)
    own_kernels = processes(80)
    control = [sample.model_copy(update={"control": True}) for sample in processes([130, 100, 110], 2, 1)]
    assert SET in concluded([attending("a", cudnn, own_kernels)], build("a", "1.27.0"))[-1]
    assert SET not in concluded([attending("a", cudnn + control, own_kernels)], build("a", "1.27.0"))[-1]


@pytest.mark.parametrize(
    ("own_kernels", "why"),
    [
        (processes(5, sketch=3), "more than rounding explains"),
        (processes(5, 2, 1), "goes to cuDNN even with"),
    ],
)
def test_the_setting_is_not_advised_where_it_is_wrong_or_idle(own_kernels, why):
    conclusion = concluded([attending("a", processes(55, 2, 1), own_kernels)], build("a", "1.27.0"))[-1]
    assert why in conclusion
    assert "set the env" not in conclusion.lower()


@pytest.mark.parametrize(("plans", "outputs"), [(1, "within rounding"), (0, "different")])
def test_other_attention_kernels_may_round_otherwise(plans, outputs):
    results = [attending("old", processes(5)), attending("new", processes(55, 0, plans, sketch=1.02))]
    builds = build("old", "1.12.0"), build("new", "1.24.0", baseline="old")
    assert judge(samples.document(results, *builds)).comparisons[0].outputs == outputs


def test_wrong_outputs_of_orts_own_attention_show_beside_other_workloads():
    results = [
        samples.result("a", [samples.sample()]),
        attending("a", processes(55, 2, 1), processes(5, sketch=3)),
    ]
    (warning,) = judge(samples.document(results, build("a", "1.27.0"))).headlines["r"].warnings
    assert "the outputs of bert differ by more than rounding explains" in warning


def test_orts_own_attention_gets_a_row_with_the_number_that_the_advice_uses():
    results = [
        attending("a", processes(55, 2, 1), processes(5)),
        attending("a", processes(4), processes(12), "fixed"),
    ]
    (shown,) = judge(samples.document(results, build("a", "1.27.0"))).headlines["r"].answers
    assert shown.table.rows[1][0] == "a with ORT's own attention"
    assert shown.table.rows[1][-3:] == [
        "5",
        "11\u00d7 faster than cuDNN's",
        "wins unless a length recurs 7 times",
    ]
    assert shown.sentences[1].startswith("Unless each length recurs 7 times")


def test_a_stray_plan_for_a_known_length_is_no_finding():
    report = judge(
        samples.document([attending("a", processes(5, 2, 1), pattern="fixed")], build("a", "1.27.0"))
    )
    assert report.headlines["r"].answers[0].sentences == []
