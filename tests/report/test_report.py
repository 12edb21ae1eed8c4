import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from fakes import samples
from fakes.samples import pair
from ortpatch.report import folders
from ortpatch.report.summary import summarize
from ortpatch.report.verdicts import judge

HOSTILE = "<img src=x onerror=alert(1)> | [bold]*a*"
REPOSITORY = Path(__file__).parents[2]


def stored(folder, results):
    folders.write(Path(folder), judge(results))
    return Path(folder).absolute()


def need(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def test_the_full_report_says_in_words_whether_the_time_changed(ortpatch):
    faster = ortpatch("report", stored("a", pair(0.5, noise=1e-4)), "--verbose")
    assert "patched against stock: the time changed: 2\u00d7 faster" in faster.out
    same = ortpatch("report", stored("b", pair()), "--verbose")
    assert "patched against stock: no change in time was shown" in same.out


def test_one_round_is_no_claim_either_way(ortpatch):
    printed = ortpatch("report", stored("a", pair(0.1, rounds=1)), "--verbose").out
    assert "no verdict on the time" in printed
    assert "inconclusive (" in printed
    assert "cuts the time" not in printed


def test_folders_merge_but_times_never_cross_runs(ortpatch):
    here = pair(run="here")
    there = pair(run="there")
    stored("all/here", here.model_copy(update={"results": here.results[:1]}))
    stored("all/there", there.model_copy(update={"results": there.results[1:]}))
    merged = ortpatch("report", "all", "all/here", "--out", "merged", "--json")
    assert [result["run"] for result in merged.json["results"]] == ["here", "there"]
    assert merged.json["comparisons"] == []
    assert "its baseline stock gave no count" in merged.json["verdicts"][-1]["reasons"][0]
    assert merged.status == 1  # Each run lacks a build, whose expectation is therefore unmet.
    assert ortpatch("report", "merged", "--json").json == merged.json


def test_a_merged_report_names_the_run_of_each_verdict(ortpatch):
    stored("all/a", pair(run="monday"))
    stored("all/b", pair(run="tuesday"))
    text = ortpatch("report", "all", "--markdown").out
    for run in ("monday", "tuesday"):
        assert f"### Run {run}\n\n**What one new shape costs" in text
    assert "monday" not in ortpatch("report", "all/a", "--markdown").out


def test_one_change_among_many_cases_may_be_chance(ortpatch):
    steady = pair(workloads=20)
    changed = pair(0.5)
    mixed = steady.model_copy(update={"results": changed.results + steady.results[2:]})
    text = ortpatch("report", stored("a", mixed), "--markdown").out
    assert "1 of 20 cases differ" in text
    assert "the time changed" not in text


def test_markdown_keeps_text_as_text(ortpatch):
    text = ortpatch("report", stored("a", pair(names=("stock", HOSTILE))), "--markdown").out
    assert r"| &lt;img src=x onerror=alert(1)&gt; \| \[bold\]\*a\* | 0 | 77 |" in text
    assert "a GPU, driver 580" in text
    assert "\n    ortpatch matrix" in text
    assert HOSTILE in ortpatch("report", "a").out


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "is damaged"), ('{"schema": 2}', "Upgrade ortpatch"), (None, "holds no results.json")],
)
def test_bad_results(ortpatch, text, message):
    if text:
        Path("results.json").write_text(text)
    finished = ortpatch("report", ".")
    assert finished.status == 2
    assert message in finished.err


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        flags = [
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-quic",
            "--disable-gpu",
        ]
        yield playwright.chromium.launch(executable_path=need("chromium"), args=flags)


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_in_a_browser(browser, scheme, width):
    url = (stored("a", pair(0.5, names=("stock", HOSTILE))) / "report.html").as_uri()
    page = browser.new_page(color_scheme=scheme, viewport={"width": width, "height": 700}, offline=True)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url)
    assert requests == [url]
    assert page.locator("img, script").count() == 0
    assert page.locator("h1").inner_text() == "What one new shape costs in model0"
    assert HOSTILE in page.locator("table").first.inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    red = page.evaluate("getComputedStyle(document.body).backgroundColor").removeprefix("rgb(").split(",")[0]
    assert (int(red) < 50) == (scheme == "dark")
    stock, patched = (
        bar.bounding_box()["width"]
        for bar in page.locator("figure", has_text="Time (ms)").locator(".bar").all()
    )
    assert patched / stock == pytest.approx(0.5, abs=0.03)
    assert page.locator("figcaption").all_inner_texts() == ["Plans", "Queries", "Time (ms)"]


def test_the_workflows_pass_actionlint():
    workflows = sorted((REPOSITORY / ".github/workflows").glob("*.yml"))
    finished = subprocess.run([need("actionlint"), *workflows], capture_output=True, text=True)
    assert workflows
    assert finished.stdout == ""
    assert finished.returncode == 0


@pytest.mark.parametrize(("gpu_mb", "shown"), [(1190.8, "1,191"), (None, "-")])
def test_peak_memory_is_shown_where_it_was_measured(gpu_mb, shown):
    def memory_rows(sample):
        (section,) = summarize(
            judge(samples.document([samples.result("a", [sample])], {"name": "a"}))
        ).sections
        return [row[3:] for table in section.tables if "memory" in table.title for row in table.rows]

    older = samples.sample()
    timing = older.timing.model_copy(update={"host_mb": 876.2, "gpu_mb": gpu_mb})
    assert memory_rows(older) == []
    assert memory_rows(older.model_copy(update={"timing": timing})) == [["876", shown]]
