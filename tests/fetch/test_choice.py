"""The real uv and pip choose among loopback indexes, whose wheels of one name hold the index's name."""

import os
import venv
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from fakes import toy_ort
from ortpatch.cache.store import Store
from ortpatch.config.settings import RemoteSettings, Tags
from ortpatch.fetch import uv
from ortpatch.fetch.choice import Chooser
from ortpatch.fetch.index import Index
from ortpatch.support.errors import UnavailableError

FEED = '[[tool.uv.index]]\nname = "feed"\nurl = "URL/feed"\n'
PINNED = f"{FEED}explicit = true\n[tool.uv.sources]\n"


@pytest.fixture(autouse=True)
def indexes(isolated, server, tmp_path, monkeypatch):
    """pip is set to `usual`, and the developer's own settings are out of the way."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(uv, "program", find_uv_bin)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
    monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/usual")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user"))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "system"))
    for name in ("usual", "feed"):
        wheel = toy_ort.pack(tmp_path / f"{name} wheels", {"from.txt": name.encode()}, "1.0.0", "tool")
        server.answers[f"/{name}/tool/"] = [f'<a href="{wheel.name}">{wheel.name}</a>'.encode()]
        server.answers[f"/{name}/tool/{wheel.name}"] = [wheel.read_bytes()]


@pytest.fixture
def write(server):
    def write(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text.replace("URL", server.url))

    return write


@pytest.fixture
def pip_answers_at_once(server, monkeypatch):
    """For tests of uv alone, as pip is slow to start."""
    monkeypatch.setattr("ortpatch.fetch.choice.pip_settings", lambda: {"index-url": [f"{server.url}/usual"]})


def chosen():
    return Chooser(None).of_package("tool", "1.0.0", Tags()).settings["index-url"][0].rpartition("/")[2]


def downloaded(index):
    with zipfile.ZipFile(index.wheel("tool", "1.0.0")) as wheel:
        return wheel.read("from.txt").decode()


@pytest.mark.parametrize(
    ("file", "text", "index"),
    [
        ("pyproject.toml", FEED, "feed"),
        ("../pyproject.toml", f"{FEED}default = true", "feed"),
        ("../uv.toml", 'index-url = "URL/feed"', "feed"),
        ("uv.toml", '[pip]\nextra-index-url = ["URL/feed"]', "feed"),
        ("uv.toml", 'find-links = ["../feed wheels"]\nno-index = true', "feed wheels"),
        ("pyproject.toml", FEED.replace("/feed", "/empty") + FEED.replace('name = "feed"', ""), "feed"),
        ("pyproject.toml", FEED.replace("/feed", "/empty"), "usual"),
        ("pyproject.toml", f'{FEED}[tool.uv]\noverride-dependencies = ["tool>0.1"]', "feed"),
        ("pyproject.toml", f'{PINNED}other = {{index = "feed"}}', "usual"),
        ("../pyproject.toml", f'{PINNED}Tool = {{index = "feed"}}', "feed"),
        (
            "pyproject.toml",
            f"""{PINNED}tool = [{{index = "feed", marker = "sys_platform == 'linux'"}}]""",
            "feed",
        ),
        (
            "pyproject.toml",
            f"""{PINNED}tool = [{{index = "feed", marker = "sys_platform == 'win32'"}}]""",
            "usual",
        ),
    ],
)
def test_uvs_settings(pip_answers_at_once, write, file, text, index):
    write(file, text)
    assert chosen() == index


@pytest.mark.parametrize("marker", ["extra == 'cu12'", "'cu12' in extras"])
def test_a_pin_that_depends_on_an_extra_is_not_guessed(pip_answers_at_once, write, marker):
    write("pyproject.toml", f'{PINNED}tool = {{index = "feed", marker = "{marker}"}}')
    assert [pin.url for pin in uv.pins() if pin.holds_for("tool", Tags())] == [None]


def test_a_workspaces_pin_holds_for_its_member(pip_answers_at_once, write):
    write("../pyproject.toml", f'{PINNED}tool = {{index = "feed"}}\n[tool.uv.workspace]\nmembers = ["work"]')
    write("pyproject.toml", '[project]\nname = "member"\nversion = "1"')
    assert chosen() == "feed"


def test_pips_index_outranks_all_but_a_projects(pip_answers_at_once, write, notes):
    write("../user/uv/uv.toml", 'index-url = "https://feed.invalid/simple"')
    assert chosen() == "usual"
    assert "Passing over feed.invalid of uv's settings" in notes[0]


def test_uvs_own_settings_hold_where_pip_has_none(write, monkeypatch):
    monkeypatch.setattr("ortpatch.fetch.choice.pip_settings", dict)
    assert Chooser(None).of_package("tool", None, Tags()).named_by == "pip's settings"
    write("../user/uv/uv.toml", 'index-url = "URL/feed"')
    assert chosen() == "feed"


@pytest.mark.parametrize("status", [401, 400])
def test_a_feed_that_fails_is_not_passed_over(pip_answers_at_once, write, server, status):
    write("pyproject.toml", FEED.replace("/feed", "/SECRET"))
    server.answers["/SECRET/tool/"] = [status]
    with pytest.raises(UnavailableError, match="uv says") as raised:
        chosen()
    assert "SECRET" not in str(raised.value)


def test_asking_uv_changes_no_file(pip_answers_at_once, write):
    write("pyproject.toml", f'{FEED}[tool.uv.pip]\noutput-file = "mine.txt"\nall-extras = true')
    write("mine.txt", "mine")
    assert chosen() == "feed"
    assert (Path("mine.txt").read_text(), len(list(Path().iterdir()))) == ("mine", 2)


@pytest.mark.parametrize(
    ("text", "has_uv", "warning"),
    [
        (FEED, False, "uv is not on PATH"),
        (f'{FEED}[tool.uv]\nrequired-version = "<0.1"', True, "uv's settings are not followed"),
        (f'{PINNED}tool = {{index = "elsewhere"}}', True, "cannot tell which index uv gives tool"),
    ],
)
def test_what_cannot_be_followed_is_said(
    pip_answers_at_once, write, notes, monkeypatch, text, has_uv, warning
):
    write("pyproject.toml", text)
    if not has_uv:
        monkeypatch.setattr(uv, "program", lambda: None)
    assert chosen() == "usual"
    assert warning in notes[0]


def test_the_projects_wheel_is_taken_named_and_kept_apart(store, write, server, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", (tmp_path / "usual wheels").as_uri())
    assert downloaded(Index(store)) == "usual"
    write("pyproject.toml", FEED.replace("URL", server.url.replace("//", "//me:secret@")))
    index = Index(store)
    assert index.complete("tool", "1.0") == "1.0.0"
    assert downloaded(index) == "feed"
    server.requests.clear()
    offline = Index(Store.open(offline=True))
    origin = offline.origin(offline.wheel("tool", "1.0.0"), "tool", Tags())
    assert (origin, server.requests) == (f"{server.url.removeprefix('http://')}, by uv's settings", [])


def test_pip_gets_the_login_that_uv_has(pip_answers_at_once, write, server):
    url = f"{server.url.replace('//', '//me:secret@')}/feed"
    write("uv.toml", f'[[index]]\nurl = "{url}"')
    assert Chooser(None).of_package("tool", None, Tags()).variables["PIP_INDEX_URL"] == url


def test_pips_links_do_not_outrank_the_matrix_files_index(
    pip_answers_at_once, store, server, tmp_path, monkeypatch
):
    monkeypatch.setenv("PIP_FIND_LINKS", (tmp_path / "usual wheels").as_uri())
    with pytest.raises(UnavailableError, match="The cache lacks"):
        downloaded(Index(Store.open(offline=True), lambda: RemoteSettings(index=f"{server.url}/feed")))
    assert downloaded(Index(store, lambda: RemoteSettings(index=f"{server.url}/feed"))) == "feed"


def test_the_index_that_the_active_environment_installs_from(store, write, tmp_path, monkeypatch):
    write("empty.conf", "")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(Path("empty.conf").absolute()))
    monkeypatch.delenv("PIP_INDEX_URL")
    venv.create(tmp_path / "env", symlinks=True)
    write(tmp_path / "env/pip.conf", "[global]\nindex-url = URL/usual\n[install]\nindex-url = URL/feed")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "env"))
    assert chosen() == "feed"
