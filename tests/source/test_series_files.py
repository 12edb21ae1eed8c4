"""Which files a series stands for."""

from pathlib import Path

import pytest

from ortpatch.source import patchfile
from ortpatch.support.errors import InputError


@pytest.fixture(autouse=True)
def patches(tmp_path, monkeypatch):
    """Each adds its own path to a file."""
    monkeypatch.chdir(tmp_path)
    mine = ["fix.patch", "fix#2.patch", "a b.diff", "bare", "sub/fix.patch"]
    others = ["fix.patch", "sub/fix.patch", "patches/fix.patch", "patches/stray.patch", "stray.patch"]
    for name in (*(f"mine/{name}" for name in mine), *others):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"--- /dev/null\n+++ b/x\n@@ -0,0 +1 @@\n+{name}\n")
    Path("mine/sub/inner.series").write_text("fix.patch\n../bare\n")


def loaded(content, series="mine/all.series"):
    Path(series).write_bytes(content)
    patches = patchfile.load([series], Path.cwd())
    return [patch.commits[0][0].hunks[0].lines[0][1:-1].decode() for patch in patches]


@pytest.mark.parametrize(
    ("content", "files"),
    [
        (b"fix.patch\n", ["mine/fix.patch"]),
        (b"fix", ["mine/fix.patch"]),
        (b"./fix.patch\n../fix.patch\n", ["mine/fix.patch", "fix.patch"]),
        (b"sub/fix.patch\n", ["mine/sub/fix.patch"]),
        (b"sub/fix\n", ["mine/sub/fix.patch"]),
        (b"sub\\fix.patch\r\n", ["mine/sub/fix.patch"]),
        (b"sub/inner\n", ["mine/sub/fix.patch", "mine/bare"]),
        (b"fix#2.patch\t# why\n", ["mine/fix#2.patch"]),
        (b"\xef\xbb\xbf  a b.diff \r\n\r\n# caf\xe9\rbare", ["mine/a b.diff", "mine/bare"]),
    ],
)
def test_a_series_takes_its_patches_from_beside_itself(content, files):
    assert loaded(content) == files


@pytest.mark.parametrize("series", ["mine/series", "mine/ALL.SERIES"])
def test_other_names_of_a_series(series):
    assert loaded(b"fix.patch\n", series) == ["mine/fix.patch"]


def test_a_series_may_list_a_patch_of_its_own_name():
    assert loaded(b"fix.patch\n", "patches/fix.series") == ["patches/fix.patch"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"stray.patch\n", "no patch 'stray.patch' beside the series"),
        (b"stray\n", "no patch 'stray' beside the series"),
        (b"fix.patch -R\n", "no patch 'fix.patch -R'"),
        (b"", "lists no patch"),
        (b"\n# fix.patch\n \n", "lists no patch"),
        (b"fix\nbare\nfix\n", "lists fix again"),
        (b"../mine/all.series\n", "includes itself"),
        ("fix.patch\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_series_is_explained(content, message):
    with pytest.raises(InputError, match=message):
        loaded(content)
