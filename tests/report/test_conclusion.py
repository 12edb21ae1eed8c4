import pytest

from fakes import samples
from ortpatch.formats.provenance import Provenance
from ortpatch.report.verdicts import judge

MADE = Provenance(ortpatch="0", key="k", route="hotfix", ort_version="1.28.0", provider_sha256="0")
BUILDS = {
    "stock": {"ort_version": "1.28.0"},
    "newer": {"ort_version": "1.32.0"},
    "fast": {"ort_version": "1.28.0", "speed": "fast", "provenance": MADE},
    "fastest": {"ort_version": "1.28.0", "speed": "fastest", "provenance": MADE},
}


def concluded(times, pattern="recorded", wrong="", **more):
    """`times` are by build, or by build and search."""
    results = []
    for key, ms in times.items():
        name, _, search = key.partition(" ")
        taken = [
            samples.sample(ms, round=n, order=n, output=str(name == wrong), sketch=1 + (name == wrong))
            for n in range(3)
        ]
        changes = {"source": "recording", "options": {"cudnn_conv_algo_search": search} if search else {}}
        changes["options"] |= more
        results.append(samples.result(name, taken, pattern=pattern).model_copy(update=changes))
    names = dict.fromkeys(result.build for result in results)
    builds = [
        {"name": name, "baseline": None if name == "stock" else "stock", **BUILDS[name]} for name in names
    ]
    return " ".join(judge(samples.document(results, *builds)).conclusions["r"])


@pytest.mark.parametrize(
    ("times", "said"),
    [
        (
            {"stock": 100, "fast": 50, "fastest": 2},
            "--install --fastest`. They then take 40 ms, which is 50 times",
        ),
        ({"stock": 100, "fast": 50, "fastest": 2}, "--fast keeps their bytes, and takes 1,000 ms"),
        ({"stock": 100, "newer": 70}, "is to move to ORT 1.32.0."),
        (
            {"stock EXHAUSTIVE": 100, "stock HEURISTIC": 10},
            "set the provider option cudnn_conv_algo_search=HEURISTIC",
        ),
        ({"stock": 100, "fastest": 97}, "Nothing that was measured is clearly faster"),
    ],
)
def test_the_step_is_the_one_that_measured_best(times, said):
    assert said in concluded(times)


def test_no_advice_leads_from_use_tf32_0_to_the_heuristic_search():
    assert "HEURISTIC" in concluded({"stock": 100})
    assert "HEURISTIC" not in concluded({"stock": 100}, use_tf32="0") + concluded(
        {"stock": 100}, use_tf32="false"
    )
    said = concluded({"stock EXHAUSTIVE": 100, "stock HEURISTIC": 10, "fast EXHAUSTIVE": 50}, use_tf32="0")
    assert ("=HEURISTIC" in said, "best step is to run `ortpatch hotfix --install --fast`." in said) == (
        False,
        True,
    )
    assert "may ignore use_tf32=0" in concluded({"stock HEURISTIC": 10}, use_tf32="0")


def test_a_build_with_wrong_outputs_is_never_advised():
    assert "--install --fast`" in concluded({"stock": 100, "fast": 50, "fastest": 2}, wrong="fastest")


def test_steady_shapes_need_no_step():
    assert "No step is needed" in concluded({"stock": 100, "fastest": 2}, pattern="fixed")
