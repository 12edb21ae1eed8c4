"""`bisect` names the version first, and claims no more than it counted."""

import pytest

from fakes import toy_ort
from ortpatch.api import bisect
from ortpatch.support.errors import CheckFailedError, UnavailableError


def search(counts, backwards=False):
    """Of versions 1.0, 1.1 and so on. None stands for one that cannot be had."""
    by_version = {f"1.{minor}": count for minor, count in enumerate(counts)}

    def count(version):
        if by_version[version] is None:
            raise UnavailableError("It was deleted.")
        return by_version[version]

    return bisect.search(sorted(by_version, reverse=backwards), count)


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(
    ("counts", "answer"),
    [
        ([0, 0, 92, 92], "Introduced in 1.2."),
        ([92, 92, 92, 0], "Fixed in 1.3."),
        ([46, 92, 92], "Made worse in 1.1."),
        ([92, 46, 46], "Partly fixed in 1.1."),
        ([0, None, 92], "Introduced in 1.1 or 1.2."),
        ([92, None, None, 0], "Fixed in 1.1, 1.2 or 1.3."),
    ],
)
def test_the_first_line_is_the_answer_from_either_end(counts, answer, backwards):
    assert bisect.conclusion(search(counts, backwards), "releases").splitlines()[0] == answer


def test_what_is_left_open_is_said():
    assert "1.1 could not be tested. It was deleted." in bisect.conclusion(search([0, None, 92]), "frontend")
    assert "other versions too" in bisect.conclusion(search([0, 46, 92]), "frontend")
    assert "other versions too" not in bisect.conclusion(search([0, 92, 92]), "frontend")


def test_equal_ends_say_nothing_of_the_versions_between():
    with pytest.raises(CheckFailedError, match=r"(?s)between them were not tested.*such as 1\.1"):
        search([0, 92, 0])


def test_the_command_leads_with_the_answer(ortpatch, tmp_path, monkeypatch):
    for version in ("1.27.0", "1.28.0"):
        toy_ort.wheel(tmp_path / "index", version, affected=version == "1.28.0")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    assert ortpatch("bisect", "releases", "1.27.0", "1.28.0").out.startswith("Introduced in 1.28.0.\n")
    offline = ortpatch("bisect", "releases", "1.27.0", "1.28.0", "--offline").out
    assert offline.startswith("Introduced after 1.27.0, and by 1.28.0.\n")


def test_neighbours_are_only_those_for_this_python():
    assert "no release between them for this Python" in bisect.conclusion(search([0, 92]), "releases")
