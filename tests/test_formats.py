"""The files under formats/ stand for what users have on disk. Add one for each new version; never edit one."""

import json
from pathlib import Path

import pytest

from ortpatch.config import reader
from ortpatch.formats.provenance import Provenance
from ortpatch.recording import schema

FORMATS = Path(__file__).with_name("formats")


def within(old, new):
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    return len(old) == len(new) and all(map(within, old, new)) if isinstance(old, list) else old == new


def test_results(ortpatch):
    file = FORMATS / "results-1.json"
    opened = ortpatch("report", file, "--json").json
    assert within(json.loads(file.read_text()), opened)
    assert [verdict["verdict"] for verdict in opened["verdicts"]] == ["pass", "pass"]


def test_provenance():
    text = (FORMATS / "provenance-1.json").read_text()
    assert within(json.loads(text), Provenance.model_validate_json(text).model_dump())


@pytest.mark.parametrize("version", [1, 2])
def test_recording(version):
    file = FORMATS / f"recording-{version}.json"
    assert within(json.loads(file.read_text()), schema.read(file).model_dump())


def test_matrix():
    matrix = reader.read(FORMATS / "matrix-1.yaml")
    assert (matrix.builds["built"].arch, matrix.builds["fixed"].max_plans) == ([80, 90], {"asr": 8})
    assert matrix.sources["mine"].dependencies["onnx"].archives[0].url == "ort.tgz"
