"""`--cuda` chooses a release's wheel, from loopback indexes that hold toys of one name."""

import os
from pathlib import Path

import pytest

from fakes import toy_ort
from ortpatch.config import reader
from ortpatch.support import resources

QUICK = ("--device", "null", "--workload", "vocoder", "--pattern", "unique", "--runs", "1", "--json")


@pytest.fixture
def publish(server, tmp_path, monkeypatch, matrix_file):
    """pip's own index is `usual`. The matrix file names the feeds."""
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/usual")
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
    for name in ("PIP_NO_INDEX", "PIP_FIND_LINKS", "PIP_EXTRA_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    matrix_file(
        f"remotes: {{cuda12_index: '{server.url}/12', cuda13_index: '{server.url}/13'}}\n"
        "builds:\n"
        "  usual: {release: 1.28.0}\n"
        "  twelve: {release: 1.28.0, cuda: cu12, expect: regressed}\n"
        "  repaired: {release: 1.28.0, cuda: 12, hotfix: true, baseline: twelve, expect: clean}\n"
        f"  own: {{release: 1.28.0, cuda: 12, index: '{server.url}/usual'}}\n"
    )

    def publish(index, major):
        wheel = toy_ort.wheel(tmp_path / index, major=major)
        server.answers[f"/{index}/onnxruntime-gpu/"] = [f'<a href="{wheel.name}">{wheel.name}</a>'.encode()]
        server.answers[f"/{index}/onnxruntime-gpu/{wheel.name}"] = [wheel.read_bytes()]
        return wheel

    return publish


def test_the_feed_is_asked_only_for_what_the_usual_index_lacks(ortpatch, publish, server):
    publish("usual", 13)
    publish("12", 12)
    assert ortpatch("inspect", "1.28.0", "--cuda", "13", "--json").json["cuda_major"] == 13
    assert all(path.startswith("/usual/") for path in server.requests)
    for more in ((), ("--offline",)):
        assert ortpatch("inspect", "1.28", "--cuda", "12", "--json", *more).json["cuda_major"] == 12
    ran = ortpatch("matrix", "usual", "repaired", *QUICK)
    builds = ran.json["invocations"][0]["builds"]
    assert {build["name"]: build["cuda_major"] for build in builds} == {
        "usual": 13,
        "twelve": 12,
        "repaired": 12,
    }
    assert ran.status == 0
    assert f"ORT 1.28.0 comes from {server.url.removeprefix('http://')}, by pip's settings." in ran.err


def test_the_users_other_places_do_not_outrank_the_feed(ortpatch, publish, monkeypatch):
    publish("12", 12)
    Path("pip.conf").write_text(f"[global]\nfind-links = {publish('links', 13).parent}\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(Path("pip.conf").absolute()))
    copy = ortpatch("hotfix", "1.28.0", "--cuda", "12", "--json").json["output"]
    assert ortpatch("inspect", copy, "--json").json["cuda_major"] == 12


@pytest.mark.parametrize("on_the_feed", [None, 13])
def test_the_other_cuda_is_never_substituted(ortpatch, publish, on_the_feed):
    publish("usual", 13)
    if on_the_feed:
        publish("12", on_the_feed)  # As a feed that passes requests on to PyPI would.
    refused = ortpatch("hotfix", "1.28.0", "--cuda", "12")
    assert refused.status == 3
    assert "No wheel of ORT 1.28.0 for CUDA 12 could be had" in refused.err
    assert "cuda12_index" in refused.err
    assert not Path("wheelhouse").exists()


def test_a_builds_own_index_is_its_only_one(ortpatch, publish, server):
    publish("usual", 13)
    publish("12", 12)
    (verdict,) = ortpatch("matrix", "own", *QUICK).json["verdicts"]
    assert verdict["verdict"] == "unavailable"
    assert "is for CUDA 13" in verdict["reasons"][0]
    assert not any(path.startswith("/12/") for path in server.requests)


def test_the_flag_does_not_turn_a_build_into_one_for_the_other_cuda(ortpatch, publish, server):
    refused = ortpatch("matrix", "twelve", "--cuda", "13", *QUICK)
    assert refused.status == 2
    assert "twelve is for CUDA 12" in refused.err
    assert server.requests == []


def test_a_file_is_held_to_the_cuda_that_is_asked_for(ortpatch, tmp_path):
    wheel = toy_ort.wheel(tmp_path, major=13)
    assert ortpatch("inspect", wheel, "--cuda", "CUDA 13").status == 0
    for command in (("inspect", wheel), ("hotfix", wheel), ("bench", wheel, *QUICK)):
        refused = ortpatch(*command, "--cuda", "12")
        assert refused.status == 2
        assert "is for CUDA 13, and CUDA 12 was asked for" in refused.err


@pytest.mark.parametrize("text", ["11", "12.4", "twelve", ""])
def test_a_cuda_that_cannot_be_chosen_is_refused(ortpatch, text):
    refused = ortpatch("inspect", "1.28.0", "--cuda", text)
    assert refused.status == 2
    assert "write 12 or 13" in refused.err


def test_the_shipped_group_is_all_for_cuda_12():
    matrix = reader.read(resources.MATRIX)
    builds = [matrix.builds[name] for name in matrix.groups["cuda12"]]
    assert {build.cuda for build in builds} == {12}
    assert [(build.expect, build.hotfix) for build in builds] == [
        ("clean", False),
        ("regressed", False),
        *(("clean", level) for level in (True, "fast", "fastest")),
    ]
