"""Input past a stated limit is refused before anything is made or fetched. Real use is within them."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

from fakes import models
from ortpatch.config import reader
from ortpatch.matrix import limits
from ortpatch.support import resources
from ortpatch.support.errors import InputError
from ortpatch.workloads import feeds
from ortpatch.workloads.model import Input, Model

TWELVE = " ".join(f"--option o{number}=a,b,c" for number in range(12))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--shape t=1..1e99", "limit of 33,554,432"),
        ("--shape t=60000000..67000000", "limit of 33,554,432"),
        ("--shape x=[99,8,t];t=1000000,1000001", "268,435,456 numbers in one input"),
        ("--shape t=30000000..33000000", "the limit is 4 GB"),
        ("--shape t=9..20;x=0..1e99", "cannot hold the values"),
        ("--shape t=9..20 --runs 100000", "the limit is 10,000"),
        (f"--shape t=9..20 {TWELVE}", "1,594,323 cases, and the limit is 5,000"),
        (f"--shape t=9..20 {TWELVE} --export out", "1,594,323 cases"),
        ("--shape t=9..20 --rounds 1000 --runs 1000", "3,000,000 runs in all"),
        ("--shape t=9..20 --rounds 1000 --runs 1 " + " ".join(TWELVE.split()[:6]), "81,000 processes"),
    ],
)
def test_too_much_is_refused_at_once(ortpatch, matrix_file, flags, message):
    matrix_file("builds: {a: {release: 1.28.0}}")
    device = [] if "--export" in flags else ["--device", "null"]  # An export takes no device.
    finished = ortpatch("matrix", *device, "--model", models.write("plain"), *flags.split())
    assert finished.status == 2
    assert message in finished.err
    assert "Downloading" not in finished.err


def test_recorded_inputs_are_sized_before_they_are_read(ortpatch, monkeypatch):
    np.savez_compressed("run.npz", x=np.zeros((1, 8, 1000)))
    monkeypatch.setattr(feeds, "MAX_INPUT_BYTES", zipfile.ZipFile("run.npz").infolist()[0].file_size - 1)
    finished = ortpatch("bench", "1.28.0", "--model", models.write("plain"), "--inputs", "run.npz")
    assert finished.status == 2
    assert "The arrays of" in finished.err


def test_a_size_must_fit_the_input_that_holds_it():
    model = Model(Path("m"), (Input("x", "float32", ("t",)), Input("n", "int8", (1,))), (), (), 1, False)
    with pytest.raises(InputError, match="cannot hold"):
        feeds.distinct_feeds(model, "t=200..300 n=t", [], 2)


def test_real_use_is_within_the_limits():
    matrix = reader.read(resources.MATRIX)
    limits.require_within(len(matrix.builds), matrix.workloads, 5)
    video = Model(Path("m"), (Input("x", "float32", (1, 3, 2160, "w")),), (), (), 1, False)
    assert (
        len(feeds.schedule(feeds.distinct_feeds(video, "w=3000..3840", [], 22), "unique", 20, 0).runs) == 20
    )
