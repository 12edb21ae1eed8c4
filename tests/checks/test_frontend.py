import difflib
import os
import re
from pathlib import Path
from unittest.mock import Mock

import pytest

from fakes.devices import NullAsGpu
from ortpatch.checks import frontend_probe
from ortpatch.checks.frontend_probe import GraphCounts
from ortpatch.fetch.index import Index
from ortpatch.source import frontend
from ortpatch.support.errors import UnavailableError

TOY = (Path(__file__).parents[1] / "fakes/toy_frontend.h").read_text()
HEADER = "include/cudnn_frontend.h"
VERSION = "".join(
    f"#define CUDNN_FRONTEND_{part}_VERSION {number}\n"
    for part, number in (("MAJOR", 1), ("MINOR", 99), ("PATCH", 0))
)


def write(include, text=TOY):
    Path(include).mkdir(parents=True)
    Path(include, "cudnn_frontend.h").write_text(text)
    Path(include, "cudnn_frontend_version.h").write_text(VERSION)


def queries(result):
    """Those of convolutions and then of attention, each without and with set_sm_version."""
    kinds = (result, result["attention"])
    return [kind[field] for kind in kinds for field in ("queries", "queries_with_sm_version")]


@pytest.fixture
def screen(ortpatch):
    return lambda *arguments: ortpatch("frontend", "--device", "null", *arguments)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frontend")
    (folder / "cuda").mkdir()
    for header in ("cuda_runtime.h", "nvrtc.h"):
        (folder / "cuda" / header).touch()
    return folder


@pytest.fixture
def toy(shared, monkeypatch):
    """The toy frontend in the folder `fe`. Tests share a cache, so that it is compiled once."""
    monkeypatch.setenv("ORTPATCH_CACHE", str(shared / "cache"))
    monkeypatch.setattr(frontend_probe, "cuda_headers", lambda index: ([shared / "cuda"], 13))
    write("fe/include")


@pytest.fixture
def counted(monkeypatch):
    """Makes a folder whose graphs have these queries each, in the order of `queries`. Nothing is compiled."""

    def count_both(device, tree, name):
        figures = [None if word == "None" else 10 * int(word) for word in tree.text(HEADER).split()]
        return [
            GraphCounts(
                graphs=10,
                queries=without,
                queries_with_sm_version=with_version,
                message="It <broke>.\n  Badly." if without is None else "",
            )
            for without, with_version in (figures[:2], figures[2:])
        ]

    def make(name, *figures):
        write(name, " ".join(map(str, figures)))
        return name

    monkeypatch.setattr(frontend_probe, "count_both", count_both)
    return make


@pytest.fixture
def no_wheels(monkeypatch):
    monkeypatch.setattr(frontend, "headers", Mock(side_effect=UnavailableError("It has no wheel.")))


def test_an_edit_is_noticed_even_behind_a_link(screen, toy):
    Path("fe", HEADER).rename("real.h")
    Path("fe", HEADER).symlink_to("../../real.h")
    (before,) = screen("fe", "--json").json["results"]
    assert queries(before) == [100, 0, 40, 0]
    assert (before["version"], before["folder"], before["clean"]) == ("1.99.0", "fe", False)
    Path("real.h").write_text(re.sub(r"(_QUERIES) \d", r"\1 0", TOY))
    after = screen("fe", "--json", "--expect", "clean")
    assert (after.status, queries(after.json["results"][0])) == (0, [0, 0, 0, 0])


def test_a_patch_acts_and_leaves_the_folder_alone(screen, toy):
    patched = TOY.replace(" sdpa(", " renamed(")
    diff = difflib.unified_diff(TOY.splitlines(True), patched.splitlines(True), f"a/{HEADER}", f"b/{HEADER}")
    Path("mine.patch").write_text("".join(diff))
    before = {path: path.stat().st_ctime_ns for path in Path("fe").rglob("*")}
    finished = screen("fe/include", "--patch", "mine.patch", "--json")
    assert {path: path.stat().st_ctime_ns for path in Path("fe").rglob("*")} == before
    (result,) = finished.json["results"]
    # Attention no longer compiles, and convolutions still get their answer.
    assert (finished.status, queries(result)) == (0, [100, 0, None, None])
    assert re.search(r"\n  frontend_probe.cc:.* no member named .sdpa", result["attention"]["message"])


@pytest.mark.parametrize(
    ("how", "why"), [("refused", "No engine fits"), ("skipped", "get a plan"), ("crashing", "ended early")]
)
def test_attention_that_gets_no_plan_is_unknown(screen, toy, monkeypatch, how, why):
    monkeypatch.setenv("TOY_ATTENTION", how)
    (result,) = screen("fe", "--json").json["results"]
    assert queries(result) == [100, 0, None, None]
    assert why in result["attention"]["message"]


def test_a_frontend_that_asks_only_once_counts_nothing(screen, toy, monkeypatch):
    monkeypatch.setenv("TOY_ATTENTION", "remembering")
    assert screen("fe", "--json").json["results"][0]["attention"]["queries"] == 0


def test_a_gpu_gives_a_time_beside_each_count(screen, toy, monkeypatch):
    monkeypatch.setattr("ortpatch.api.frontend.choose", lambda name, index: NullAsGpu(index))
    row = screen("fe", "--markdown").out.splitlines()[4]
    assert re.findall(r"(\d) \(\d+\.\d\d ms\)", row) == ["1", "0", "2", "0"]


def test_bisect_counts_convolutions_and_compiles_no_attention(ortpatch, toy, monkeypatch):
    for version, count in (("1.1.0", "0"), ("1.2.0", "1")):
        write(version, TOY.replace("CONVOLUTION_QUERIES 1", f"CONVOLUTION_QUERIES {count}"))
    monkeypatch.setattr(frontend, "headers", lambda index, version: frontend.in_folder(Path(version)))
    monkeypatch.setattr(Index, "versions", lambda index, project: [])
    finished = ortpatch("bisect", "frontend", "1.1.0", "1.2.0", "--json", "-v")
    assert finished.json["queries"] == {"1.1.0": 0, "1.2.0": 100}
    assert "frontend_probe.cc" in finished.err
    assert "WITH_ATTENTION" not in finished.err


@pytest.mark.parametrize("include", ["fe/include", "fe/cudnn/include", "fe"])
def test_headers_are_found_in_each_layout(include):
    write(include)
    Path(include, "circle").symlink_to(".")
    tree = frontend.in_folder(Path("fe"))
    assert (tree.text(HEADER), frontend.version_of(tree)) == (TOY, "1.99.0")
    assert not [name for name in tree.changes if "circle/" in name]


@pytest.mark.parametrize(
    ("target", "cause"),
    [("empty", "holds no cuDNN frontend"), ("1.x", "neither a version"), ("", "neither a version")],
)
def test_a_wrong_target_is_refused_before_any_compile(screen, toy, monkeypatch, target, cause):
    monkeypatch.delattr(frontend_probe, "count_both")
    Path("empty").mkdir()
    finished = screen("fe", target, "--json")
    assert finished.status == 2
    assert cause in finished.json["error"]
    assert "folder" in finished.json["cure"]


def test_a_version_is_never_taken_for_a_folder(screen, counted, no_wheels):
    counted("1.2.3", 0, 0, 0, 0)
    finished = screen("1.2.3", "./1.2.3", "--json")
    assert [result["status"] for result in finished.json["results"]] == ["unavailable", "ok"]
    assert "write ./1.2.3" in finished.err


@pytest.mark.parametrize(
    ("figures", "status", "finding"),
    [
        ((0, 0, 0, 0), 0, "made no device queries in convolutions or attention"),
        ((1, 0, 0, 0), 1, "queried the device in convolutions, but not with set_sm_version"),
        ((0, 0, 1, 1), 1, "queried the device in attention, even with set_sm_version"),
        (
            (1, 0, 2, 1),
            1,
            "queried the device in convolutions and attention, and in attention even with set_sm_version",
        ),
        ((0, 0, None, None), 3, "made no device queries in convolutions; attention is unknown"),
        (
            (1, 1, None, None),
            1,
            "queried the device in convolutions, even with set_sm_version; attention is unknown",
        ),
    ],
)
def test_the_verdict_comes_first_and_only_clean_passes(screen, counted, figures, status, finding):
    finished = screen(counted("fe", *figures))
    assert (finished.status, finished.out.splitlines()[0]) == (0, f"Frontend fe (1.99.0) {finding}.")
    expecting = screen(counted("good", 0, 0, 0, 0), "fe", "--expect", "clean")
    assert expecting.status == status
    assert ("fe (1.99.0) is" in expecting.err) == bool(status)


def test_a_version_that_cannot_be_had_is_not_clean(screen, no_wheels):
    finished = screen("1.2.3", "--expect", "clean", "--json")
    assert (finished.status, finished.json["results"][0]["clean"]) == (3, None)
    assert finished.json["unmet"] == "It is unknown whether frontend 1.2.3 is clean."


def test_markdown_fits_in_ten_lines_even_with_an_unknown(screen, counted):
    finished = screen(counted("a", 1, 0, 2, 0), counted("b", 0, 0, None, None), "--markdown")
    verdict, _, _, _, first, second, _, method = finished.out.splitlines()
    assert verdict.startswith("Frontend a (1.99.0) queried")
    assert verdict.endswith("Attention with b (1.99.0): It &lt;broke&gt;. Badly.")
    assert first == "| a (1.99.0) | queries | 1 | 0 | 2 | 0 |"
    assert second == "| b (1.99.0) | unknown | 0 | 0 | unknown | unknown |"
    assert "on the null device" in method
    assert method.endswith("ortpatch frontend --device null a b --markdown")


def test_markdown_is_refused_with_json(screen):
    finished = screen("1.24.0", "--markdown", "--json")
    assert finished.status == 2
    assert finished.json["error"].startswith("--markdown cannot act here")


def test_a_folders_name_stays_text(screen, counted):
    marked = counted("[red]my |<b>*fork* @me", 0, 0, 0, 0)
    hidden = counted(os.fsdecode(b"two\nlines\x1b[2J\xff"), 0, 0, 0, 0)
    shown = screen(marked, hidden).out
    assert shown.count(marked) == shown.count(r"two\x0alines\x1b[2J\xff") == 2
    pasted = screen(marked, hidden, "--markdown").out
    assert pasted.count(r"\[red\]my \|&lt;b&gt;\*fork\* @&#8203;me") == 3
    assert len(pasted.splitlines()) == 8
    assert [result["folder"] for result in screen(marked, hidden, "--json").json["results"]] == [
        marked,
        hidden,
    ]


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("1.7.0", [0, 0, 0, 0]),
        ("1.9.0", [0, 0, 0, 0]),
        ("1.12.0", [0, 0, 40, 40]),
        ("1.24.0", [100, 0, 40, 0]),
        ("1.27.0", [100, 0, 40, 0]),
        ("1.32.0", [0, 0, 0, 0]),
    ],
)
def test_real_frontends(screen, version, expected):
    (result,) = screen(version, "--json").json["results"]
    assert (queries(result), result["graph_ms"]) == (expected, None)


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.parametrize("release", ["1.28.0", "1.32.0"])
def test_a_pin_counts_as_the_release_that_has_it(ortpatch, screen, release):
    real = ortpatch("inspect", release, "--json").json
    (pin,) = screen(real["cudnn_frontend"], "--json").json["results"]
    attention = real["attention"]
    assert (
        attention["queries"] / attention["plans"] == pin["attention"]["queries"] / pin["attention"]["graphs"]
    )
    # From 1.32 on, ORT's convolutions call set_sm_version.
    field = "queries" if release == "1.28.0" else "queries_with_sm_version"
    assert real["queries"] / real["plans"] == pin[field] / pin["graphs"]
