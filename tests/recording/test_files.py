"""Recordings as files, which may come from a stranger."""

import copy
import json
import os
import random
import sys
from pathlib import Path

import pytest
import yaml

from fakes import models, toy_ort
from ortpatch import catalogue
from ortpatch.config.settings import WorkloadSettings
from ortpatch.recording import schema
from ortpatch.support.errors import InputError
from ortpatch.workloads import tensors

STORED = Path(__file__).parents[1] / "formats/c1fee5f/recording.json"


def changed(change):
    document = json.loads(STORED.read_text())
    change(document, document["models"][0])
    return json.dumps(document)


DAMAGED = {
    "not whole JSON": STORED.read_text()[:200],
    "reads up to 3": changed(lambda document, _: document.update(schema=4)),
    "is damaged": changed(lambda document, _: document.update(schema=None)),
    "names no trace": changed(lambda _, model: model["sessions"][0]["runs"].append(99)),
    "names no convolution": changed(lambda _, model: model["traces"][0].append([99, 1, 1, 1])),
    "does not fit": changed(lambda _, model: model["traces"][0][0].append(1)),
    "name": changed(lambda _, model: model.update(name="\x1b[2J")),
    "options": changed(lambda _, model: model["sessions"][0].update(options={"user_compute_stream": "1"})),
    "too large to replay": changed(lambda _, model: model["traces"][0][0].__setitem__(1, 10**12)),
    "does not fit its node": changed(lambda _, model: model["convolutions"][0]["attributes"].update(group=0)),
    "shape does not fit its node": changed(lambda _, model: model["traces"][0].append([0, 0, 8, 2**63])),
    "loop more than": changed(
        lambda _, model: (
            model["traces"][0].extend(model["traces"][0] * 2000),
            model["sessions"][0].update(runs=[0] * 9999),
        )
    ),
    "cannot be replayed": changed(
        lambda _, model: model.update(
            attention=[
                {"op": "Loop", "dtype": "float16", "attributes": {}, "inputs": [True], "outputs": [True]}
            ]
        )
    ),
    "past the limits": changed(lambda _, model: model["sessions"][0].update(runs=[0] * 20_001)),
}


@pytest.mark.parametrize("message", DAMAGED)
def test_a_bad_recording_is_refused_before_any_download(ortpatch, message):
    Path(schema.FILE).write_text(DAMAGED[message])
    finished = ortpatch("bench", "--recording", ".", "--device", "null")
    assert finished.status == 2, finished.err
    assert message in finished.err


def test_one_past_the_size_limit_is_not_read(ortpatch):
    Path(schema.FILE).touch()
    os.truncate(schema.FILE, 1 << 40)
    assert "past the limits" in ortpatch("bench", "--recording", ".").err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_one_that_an_editor_saved_reads_the_same(encoding):
    text = json.dumps(json.loads(STORED.read_text()), indent=1).replace("\n", "\r\n")
    Path("saved.json").write_bytes(text.encode(encoding))
    assert schema.read(Path("saved.json")) == schema.read(STORED)


def test_runs_takes_the_first_of_each_session(store):
    def lengths(**settings):
        cases = catalogue.cases(store, "app", WorkloadSettings(recording=STORED, **settings))
        return [[len(spec.runs) for spec in case.session_specs] for case in cases]

    assert (lengths()[0], lengths(runs=2)[0]) == ([3, 1], [2, 1])


def test_an_export_carries_recordings_and_the_weights_of_branches(ortpatch, tmp_path, matrix_file):
    workloads = {
        "app": {"recording": str(STORED), "runs": 20},
        "b": {"model": str(models.write("branch", True))},
    }
    matrix_file(
        yaml.safe_dump({"builds": {"a": {"wheel": str(toy_ort.wheel(tmp_path))}}, "workloads": workloads})
    )
    assert ortpatch("matrix", "--export", "packed").status == 0
    packed = yaml.safe_load(Path("packed/matrix.yaml").read_text())["workloads"]["app"]
    assert schema.read(Path("packed", packed["recording"])) == schema.read(STORED)
    assert packed["runs"] == 20
    assert Path("packed/models/b/branch.data").read_bytes() == Path("branch.data").read_bytes()


@pytest.mark.parametrize(("status", "cause"), [(0, "made no session"), (4, "ended with status 4")])
def test_nothing_recorded_is_an_error_with_its_cause(ortpatch, status, cause):
    finished = ortpatch("record", "--", sys.executable, "-c", f"exit({status})")
    assert finished.status == (status or 3)
    assert cause in finished.err
    assert list(Path().rglob("*.json")) == []


ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2,
    5,
    1000,
    2**31,
    2**63,
    10**30,
    0.5,
    1e308,
    "",
    "x",
    "\ud800",
    [],
    [0],
    [[]],
    {},
]
ODD_KEYS = ["name", "domain", "kind", "self", "inputs", "outputs", "more_outputs", "op_type", "group", "pads"]


def damage(document, draw):
    """Changes, adds or drops one value, at any depth."""
    holders = [document]
    for holder in holders:
        values = holder.values() if isinstance(holder, dict) else holder[:3]
        holders += [value for value in values if isinstance(value, dict | list) and value]
    holder = draw.choice(holders)
    key = draw.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
    action = draw.random()
    if action < 0.15:
        del holder[key]
    elif action < 0.4 and isinstance(holder, dict):
        holder[draw.choice(ODD_KEYS)] = draw.choice([1, [1]])
    else:
        holder[key] = copy.deepcopy(draw.choice(ODD_VALUES))


@pytest.mark.parametrize("count", [400, pytest.param(10_000, marks=pytest.mark.slow)])
def test_any_damage_is_refused_or_replayed(store, count):
    samples = [file.read_text() for file in sorted(STORED.parents[1].glob(f"*/{schema.FILE}"))]
    refused = 0
    for seed in range(count):
        draw = random.Random(seed)
        document = json.loads(draw.choice(samples))
        document["models"] = [draw.choice(document["models"])]
        for _ in range(draw.choice([1, 1, 2, 3])):
            damage(document, draw)
        Path(schema.FILE).write_text(json.dumps(document))
        try:
            for case in catalogue.cases(store, "app", WorkloadSettings(recording=Path(schema.FILE))):
                for spec in case.session_specs:
                    for feed in (*spec.warmup, *spec.runs):
                        assert tensors.materialize(feed, 0).keys() == {tensor.name for tensor in feed}
        except InputError:
            refused += 1
    assert count / 4 < refused < count * 0.9
