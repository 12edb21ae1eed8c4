"""One version's wheels from two places never share a cache entry."""

import os
import sys
from pathlib import Path

import pytest

from fakes import toy_ort
from ortpatch.fetch.index import Index


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)


def test_two_link_folders_of_one_name_give_their_own_wheels(ortpatch, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", "links")
    for major in (12, 13):
        toy_ort.wheel(tmp_path / str(major) / "links", major=major)
        monkeypatch.chdir(tmp_path / str(major))
        assert ortpatch("inspect", "1.28.0", "--json").json["cuda_major"] == major


def test_every_place_that_pip_looks_in_is_part_of_the_key(store, monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", str(Path("pip.conf").absolute()))

    def identity(text):
        Path("pip.conf").write_text(text)
        return Index(store).identity

    url = "https://me:secret@feed.invalid/simple"
    places = [
        f"[global]\nindex-url={url}",
        f"[download]\nindex-url={url}",
        f"[global]\nquiet=1\nextra-index-url={url}",
    ]
    assert len({identity(text) for text in ["", *places]}) == 3
    assert identity("[global]\nextra-index-url=https://feed.invalid/t/token") != identity("")
    assert (
        identity(places[0])
        == identity(places[1])
        == identity(places[0].replace("secret", "renewed") + "\ntimeout=5")
    )


@pytest.mark.parametrize("where", ["variable", "file"])
def test_the_users_constraints_do_not_bind_our_tools(store, tmp_path, monkeypatch, where):
    monkeypatch.setenv(
        "PIP_FIND_LINKS", str(toy_ort.pack(tmp_path / "index", {"tool.py": b""}, "2", "tool").parent)
    )
    constraints = tmp_path / "constraints.txt"
    constraints.write_text("tool==1\n")
    if where == "variable":
        monkeypatch.setenv("PIP_CONSTRAINT", str(constraints))
    else:
        (tmp_path / "pip.conf").write_text(f"[global]\nconstraint = {constraints}\n")
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    index = Index(store)
    assert (index.tools("a tool", ["tool==2"]) / "tool.py").exists()
    index.new_environment(Path(sys.executable), tmp_path / "env", ["tool==2"], "a tool")
    assert list(tmp_path.glob("env/lib/*/site-packages/tool.py"))
