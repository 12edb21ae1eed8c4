"""The one screen that `matrix` and `bench` print, from made-up results."""

import re

import pytest

from fakes import samples
from fakes.samples import pair
from ortpatch.formats.provenance import PatchRecord, Provenance
from ortpatch.formats.results import Counts
from ortpatch.report import rendering
from ortpatch.report.summary import summarize
from ortpatch.report.verdicts import judge

SEARCH = "cudnn_conv_algo_search"


def release(name, level=None, **more):
    build = {"name": name, "ort_version": "1.32.0", "cudnn_frontend": "1.27.0", "cuda_major": 13, **more}
    if level:
        patches = [PatchRecord(name=f"hotfix-{level}", sha256="", status="applies")]
        made = Provenance(
            ortpatch="0", key="k", route="hotfix", ort_version="1.32.0", provider_sha256="0", patches=patches
        )
        build |= {"speed": level, "provenance": made, "baseline": "stock"}
    return build


def measured(build, ms, plans=77, workload="model", pattern="unique", **changes):
    taken = [samples.sample(ms, plans=plans, round=n, order=n) for n in range(3)]
    return samples.result(build, taken, workload=workload, pattern=pattern).model_copy(update=changes)


def headline(document):
    (section,) = summarize(judge(document)).sections
    return section.headline


def answer(results, *builds):
    (only,) = headline(samples.document(results, *builds)).answers
    return only


def column(table, name):
    return [row[table.columns.index(name)] for row in table.rows]


def repairs(stock, fast, fastest):
    results = [measured("stock", stock), measured("fast", fast, 8), measured("fastest", fastest, 8)]
    return answer(results, release("stock"), release("fast", "fast"), release("fastest", "fastest"))


def test_a_row_for_each_build_sums_one_new_shape_of_each_workload():
    results = []
    for build, ms, plans in (("stock", 100, 77), ("fast", 5, 8)):
        results += [measured(build, ms, plans), measured(build, 2 * ms, 2 * plans, "other")]
        results.append(measured(build, 1, 0, pattern="fixed"))
    shown = answer(results, release("stock"), release("fast", "fast"))
    assert shown.table.title == "What one new shape costs, summed over model and other"
    assert shown.table.rows == [
        ["stock", "1.27.0", "13", "0", "231", "300", "", "clean"],
        ["fast", "1.27.0", "13", "0", "24", "15", "20\u00d7 faster than stock", "clean"],
    ]
    assert shown.sentences[0].endswith(
        "`ortpatch hotfix --install --fast` cuts the time from 300 ms to 15 ms."
    )


def test_a_build_that_lacks_a_workload_has_no_sum():
    results = [measured("stock", 100), measured("stock", 100, workload="other"), measured("fast", 99)]
    shown = answer(results, release("stock"), release("fast", "fast"))
    assert column(shown.table, "Plans") == ["154", ""]
    assert column(shown.table, "Time (ms)") == ["200", ""]
    assert "cuts" not in shown.sentences[0]


def test_a_regressed_build_is_no_green_pass():
    (shown,) = headline(pair()).answers
    regressed, clean = column(shown.table, "Result")
    assert (regressed, rendering.tone("Result", regressed)) == ("regressed, as expected", "warn")
    assert (clean, rendering.tone("Result", clean)) == ("clean, as expected", "good")


@pytest.mark.parametrize(
    ("times", "advice"),
    [
        ((100, 50, 2), "--fastest`, which rounds differently, cuts the time from 100 ms to 2 ms."),
        ((100, 50, 49), "--fast` cuts the time from 100 ms to 50 ms."),
        ((100, 99, 99), "--fast` cuts 77 plans to 8."),
    ],
)
def test_the_mildest_repair_that_gets_the_gain_is_named(times, advice):
    assert repairs(*times).sentences[0].endswith(advice)


@pytest.mark.parametrize("times", [(1539, 330, 36.8), (100, 99, 99), (3, 5, 7)])
def test_every_number_in_the_sentences_is_in_the_table(times):
    shown = repairs(*times)
    numbers = re.findall(r"\d[\d,.]*\d|\d", " ".join(shown.sentences))
    assert 0 < len(shown.sentences) <= 4
    assert numbers
    assert set(numbers) <= {cell for row in shown.table.rows for cell in row}


def test_a_build_with_wrong_outputs_is_not_advised_and_says_why():
    wrong = [samples.sample(1, plans=8, output="other", sketch=9, round=n, order=n) for n in range(3)]
    results = [measured("stock", 100), samples.result("fast", wrong, workload="model")]
    said = headline(samples.document(results, release("stock"), release("fast", "fast")))
    assert column(said.answers[0].table, "Result") == ["clean", "failed"]
    assert "--fast" not in " ".join(said.answers[0].sentences)
    assert said.warnings == ["fast: its outputs on model, unique differ from those of stock"]


def test_a_slower_case_shows_though_the_sum_is_faster():
    results = [measured("stock", 100), measured("fast", 5)]
    results += [measured("stock", 2, pattern="fixed"), measured("fast", 3, pattern="fixed")]
    said = headline(samples.document(results, release("stock"), release("fast", "fast")))
    assert said.warnings == ["fast is slower than stock on model, fixed (1.5\u00d7)."]


def test_the_cpu_gets_a_row_of_its_own():
    shown = answer([measured("stock", 100), measured("stock", 10, device="cpu")], release("stock"))
    assert shown.table.rows[1] == ["stock on CPU", "", "", "", "", "10", "10\u00d7 faster than stock", ""]


def test_a_few_sets_of_options_get_rows_and_many_are_averaged():
    def with_options(values):
        results = [measured("stock", 10 * (n + 1), options={SEARCH: value}) for n, value in enumerate(values)]
        return answer(results, release("stock"))

    assert column(with_options("AB").table, SEARCH) == ["A", "B"]
    many = with_options("ABCDE")
    assert column(many.table, "Time (ms)") == ["30"]
    assert "mean over the sets of options" in many.note


def test_attention_alone_does_not_blur_the_time_of_convolutions():
    attending = {"convolutions": 0, "attention_nodes": 1, "attention": Counts(queries=0, plans=20)}
    shown = answer([measured("stock", 100), measured("stock", 50, 1, "bert", **attending)], release("stock"))
    assert shown.table.rows == [["stock", "1.27.0", "13", "0", "77", "1", "100", "clean"]]
    assert "The times leave out bert." in shown.note


def test_a_chart_of_zeros_is_left_out_and_the_rest_share_a_scale():
    plans, time = repairs(100, 50, 2).charts
    assert (plans.title, time.title) == ("Plans", "Time (ms)")
    assert [bar.percent for bar in time.groups[""]] == pytest.approx([100, 50, 2])


def test_the_terminal_keeps_the_full_tables_for_verbose(capsys):
    summary = summarize(judge(pair(0.5)))
    rendering.show(summary)
    assert "p95" not in capsys.readouterr().out
    rendering.show(summary, verbose=True)
    assert "p95" in capsys.readouterr().out


def test_markdown_folds_all_but_the_answer():
    results = [measured("stock", 100), measured("fast", 5, 8)]
    text = rendering.markdown(
        summarize(judge(samples.document(results, release("stock"), release("fast", "fast"))))
    )
    shown, folded = text.split("<details>")
    assert len(shown.splitlines()) < 20
    assert "and `ortpatch hotfix --install --fast` cuts the time" in shown
    assert "**Counts**" in folded
    assert folded.endswith("</details>\n")


def said_of(results, *builds):
    said = headline(samples.document(results, *builds))
    return " ".join([*said.answers[0].sentences, *said.warnings])


def querying(build, ms, **changes):
    taken = [samples.sample(ms, queries=77, round=n, order=n) for n in range(3)]
    return samples.result(build, taken, workload="model").model_copy(update=changes)


def test_a_regression_that_fails_its_build_is_named():
    builds = release("old", expect="clean", cudnn_frontend="1.12.0"), release("new", expect="clean")
    text = said_of([measured("old", 9), querying("new", 9)], *builds)
    assert "The device queries arrive with frontend 1.27.0 in new." in text
    assert "No build" not in text


def test_a_regression_in_runs_that_are_not_shown_is_not_denied():
    shown = answer([measured("a", 9, workload="other"), querying("a", 9, pattern="recurring")], release("a"))
    assert "No build" not in " ".join(shown.sentences)
    assert "There are no such runs of model." in shown.note


@pytest.mark.parametrize(
    "results",
    [
        [measured("stock", 100), measured("fast", 200, 8)],
        [measured("stock", 100), measured("fast", 5, status="unavailable", message="It is gone.")],
        [measured("stock", 100), measured("stock", 1, pattern="fixed", status="error", message="It died."), measured("fast", 5, 8)],
    ],
    ids=["slower", "unavailable", "its baseline broke"],
)  # fmt: skip
def test_a_repair_is_advised_only_on_sound_evidence(results):
    assert "--fast" not in said_of(results, release("stock"), release("fast", "fast"))


def test_counts_never_advise_fastest_without_its_rounding():
    results = [measured("stock", 100), measured("fastest", 100, 8)]
    text = said_of(results, release("stock"), release("fastest", "fastest"))
    assert "--fastest`, which rounds differently, cuts 77 plans to 8." in text


def test_a_gain_names_its_options():
    results = [
        measured(build, ms, options={SEARCH: search})
        for search, times in (("EXHAUSTIVE", (100, 200)), ("HEURISTIC", (100, 10)))
        for build, ms in zip(("stock", "fast"), times, strict=True)
    ]
    assert f"to 10 ms with {SEARCH}=HEURISTIC." in said_of(results, release("stock"), release("fast", "fast"))


def test_a_gain_from_the_queries_is_not_credited_to_the_plans():
    shown = answer(
        [querying("stock", 180), measured("new", 100)], release("stock"), release("new", baseline="stock")
    )
    assert shown.sentences[0].endswith("the repair for that is `ortpatch hotfix --install --fast`.")
    assert "Against stock, new cuts the time from 180 ms to 100 ms." in shown.sentences


def test_a_workload_that_broke_is_named():
    results = [measured("a", 9), measured("a", 9, workload="big", status="error", message="out of memory")]
    assert "a could not be measured on big." in said_of(results, release("a"))
