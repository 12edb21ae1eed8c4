"""What each release stored still opens whole. Add a folder under formats/ for each release; never edit one."""

import json
import shutil
from pathlib import Path

import pytest

from fakes import installs
from ortpatch.config import reader
from ortpatch.formats.provenance import Provenance
from ortpatch.hotfixes.in_place import Journal
from ortpatch.recording import schema

FORMATS = Path(__file__).with_name("formats")


def within(old, new):
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    return len(old) == len(new) and all(map(within, old, new)) if isinstance(old, list) else old == new


@pytest.mark.parametrize(
    ("release", "rulings"),
    [("7f65437", ["pass"] * 2), ("c1fee5f", ["measured"] * 3), ("0.2.0", ["pass"] * 2)],
)
def test_results(ortpatch, release, rulings):
    file = FORMATS / release / "results.json"
    stored, opened = json.loads(file.read_text()), ortpatch("report", file, "--json", "--out", "again").json
    stored.pop("conclusions", None)  # They are sentences, and are worded anew.
    assert within(stored, opened)
    assert [verdict["verdict"] for verdict in opened["verdicts"]] == rulings
    assert all(verdict["build"] in Path("again/report.md").read_text() for verdict in opened["verdicts"])


def test_results_of_an_acceptance(ortpatch):
    file = FORMATS / "0.2.0/acceptance.json"
    stored, finished = json.loads(file.read_text()), ortpatch("report", file, "--json")
    del stored["conclusions"]
    (acceptance,) = stored["acceptances"].values()
    for check in acceptance["checks"]:  # These are worded anew too. Under `invocations`, they must stay.
        del check["detail"]
    assert within(stored, finished.json)
    assert (acceptance["verdict"], finished.status) == ("unproved", 3)


@pytest.mark.parametrize("name", ["journal.json", "journal-of-a-folder.json"])
def test_journal(name):
    file = FORMATS / "0.2.0" / name
    assert within(json.loads(file.read_text()), Journal.from_file(file, "", "").model_dump(by_alias=True))


@pytest.mark.parametrize("release", ["7f65437", "c1fee5f", "0.2.0"])
def test_provenance(release):
    file = FORMATS / release / "ortpatch.json"
    assert within(json.loads(file.read_text()), Provenance.from_file(file, "", "").model_dump())


@pytest.mark.parametrize("release", ["c1fee5f", "0.2.0", "0.3.0"])
def test_recording(release):
    file = FORMATS / release / "recording.json"
    assert within(json.loads(file.read_text()), schema.read(file).model_dump())


def test_matrix():
    matrix = reader.read(FORMATS / "7f65437/matrix.yaml")
    assert (matrix.builds["built"].arch, matrix.builds["fixed"].max_plans) == ([80, 90], {"asr": 8})
    assert matrix.sources["mine"].dependencies["onnx"].archives[0].url == "ort.tgz"


def test_matrix_with_keys_that_cannot_act(ortpatch):
    matrix = reader.read(file := FORMATS / "c1fee5f/matrix.yaml")
    assert (matrix.builds["fastest"].hotfix, matrix.workloads["app"].recording.name) == ("fastest", "my-app")
    assert (matrix.builds["file"].python, matrix.workloads["conformance"].runs) == ("3.12", 5)
    assert len(ortpatch("matrix", *matrix.builds, "--list", "--file", file, "--json").json["include"]) == 4


def test_the_matrix_file_that_was_shipped():
    matrix = reader.read(FORMATS / "0.2.0/matrix.yaml")
    assert (len(matrix.builds), len(matrix.groups), len(matrix.workloads)) == (16, 6, 5)
    merged = matrix.builds["1.21-fast"]
    assert (merged.frontend, merged.patches, merged.max_plans) == ("1.24.0", ["fast"], {"fastconformer": 8})
    assert matrix.workloads["provider-options"].options["use_tf32"] == ["0", "1"]
    assert len(matrix.sources["debian-1.21.0"].dependencies) == 17


def test_an_export_is_read_and_known_to_be_unedited(ortpatch, matrix_file):
    Path("out").mkdir()
    matrix = reader.read(Path(shutil.copy(FORMATS / "0.2.0/export.yaml", "out/matrix.yaml")))
    repaired = matrix.builds["1.28-fastest"]
    assert (repaired.baseline, repaired.expect, repaired.max_plans) == ("1.28", "clean", {"fastconformer": 8})
    assert matrix.workloads["app"].recording == Path("out/models/app").absolute()
    Path("a.whl").touch()
    matrix_file("builds: {a: {wheel: a.whl}}\nworkloads: {vocoder: {}}")
    assert ortpatch("matrix", "--export", "out").status == 0
    assert list(Path("out").glob("earlier-*")) == []


@pytest.mark.parametrize(
    ("release", "repair"), [("0.1.0", installs.repair_as_0_1_0), ("0.2.0", installs.repair_as_0_2_0)]
)
def test_an_installed_repair_is_read_and_undone(ortpatch, tmp_path, release, repair):
    stock = installs.contents(site := installs.with_toy(tmp_path))
    repair(site)
    found = ortpatch("inspect", "--env", "env", "--expect", "clean", "--json")
    assert (found.status, found.json["provenance"]["ortpatch"]) == (0, release)
    assert (ortpatch("hotfix", "--undo", "--env", "env").status, installs.contents(site)) == (0, stock)
