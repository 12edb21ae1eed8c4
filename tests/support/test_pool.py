"""Threads that outlive their call, as after Ctrl-C, leave no process running."""

import time
from concurrent.futures import CancelledError
from pathlib import Path

import pytest

from ortpatch.support import process


def test_a_closed_pool_stops_the_children_of_a_pool_within_it_and_starts_no_more():
    statuses = []

    def work():
        with process.pool(1) as inner:
            statuses.append(
                inner.submit(process.run, ["sh", "-c", "touch started; sleep 20"]).result().returncode
            )
        process.run(["sleep", "20"])

    with process.pool(1) as pool:
        working = pool.submit(work)
        while not Path("started").exists():
            time.sleep(0.01)
    with pytest.raises(CancelledError):
        working.result()
    assert 0 not in statuses
