"""Runs a function in a fresh process that has a device's libraries loaded and one build of ORT imported."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

from ortpatch.measure import launch
from ortpatch.measure.worker.counter import Counter
from ortpatch.measure.worker.python_api import import_ort
from ortpatch.wheels.binary import open_binary


def _enter(function, job, arguments):
    Counter(job)
    import_ort(job.site)
    return function(job, *arguments)


def call(device, wheel, function, *arguments):
    """Returns `function(job, *arguments)`."""
    job, env = launch.prepare_ort(device, open_binary(device.index.store, Path(wheel)))
    with (
        patch.dict(os.environ, env, PYTHONDONTWRITEBYTECODE="1"),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        return pool.submit(_enter, function, job, arguments).result()
