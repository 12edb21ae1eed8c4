"""What each speed repair would gain an installed ORT on this GPU."""

from typing import get_args

from ortpatch import catalogue
from ortpatch.config.settings import WorkloadSettings
from ortpatch.formats.levels import Speed
from ortpatch.hotfixes import installing
from ortpatch.matrix import admission, rounds
from ortpatch.measure.devices import Device
from ortpatch.ort.binary import open_binary, open_folder
from ortpatch.ort.installed import Install
from ortpatch.project import Project
from ortpatch.report.statistics import MIN_ROUNDS, compare, median_ms, observations
from ortpatch.support.errors import OrtpatchError
from ortpatch.support.records import Record
from ortpatch.workloads.sessions import SEARCH

TIMED_SHAPES = 5  # Few, because without a repair each can take two seconds.
DEFAULT_SEARCH = {SEARCH: ["EXHAUSTIVE"]}  # ORT's default, which the built-in workloads override.


class Gain(Record):
    """The built-in vocoder's median time for a new shape, with ORT's default search."""

    installed_ms: float
    fast_ms: float
    fastest_ms: float
    level: Speed  # The one to take: `fast`, which keeps every byte, unless `fastest` is clearly faster.


def measure_gain(project: Project, install: Install, gpu: Device) -> Gain:
    """The repairs are made on copies in the cache, so the install is left as it is."""
    binaries = {"installed": install.binary}
    for level in get_args(Speed):
        copy = installing.proven_copy(project, install, level).output
        if not copy:  # The install is at that level already.
            continue
        is_packed = copy.is_file()
        binaries[level] = (
            open_binary(project.store, copy) if is_packed else open_folder(copy, install.environment)
        )
    workload = WorkloadSettings(patterns=["unique"], runs=TIMED_SHAPES, options=DEFAULT_SEARCH)
    cases = catalogue.cases(project.store, "vocoder", workload)
    builds = admission.admit_opened(project, gpu, binaries)
    results = {}
    for result in rounds.measure(project, rounds.Method(gpu, MIN_ROUNDS), builds, cases).results:
        if result.status != "ok":
            raise OrtpatchError(result.message)
        results[result.build] = result
    installed = results["installed"]
    fast, fastest = (results.get(level, installed) for level in get_args(Speed))
    change = compare(observations(fastest, fastest.samples), observations(fast, fast.samples), control=[])
    return Gain(
        installed_ms=median_ms(installed),
        fast_ms=median_ms(fast),
        fastest_ms=median_ms(fastest),
        level="fastest" if change.outcome == "faster" else "fast",
    )
