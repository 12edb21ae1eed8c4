"""What `--fastest` would gain an installed ORT on this GPU."""

from ortpatch import catalogue
from ortpatch.config.settings import WorkloadSettings
from ortpatch.hotfixes import installing
from ortpatch.matrix import admission, rounds
from ortpatch.measure.devices import Device
from ortpatch.ort.binary import open_folder
from ortpatch.ort.installed import Install
from ortpatch.project import Project
from ortpatch.report.statistics import median_ms
from ortpatch.support.errors import OrtpatchError
from ortpatch.support.records import Record
from ortpatch.workloads.sessions import SEARCH

TIMED_SHAPES = 5  # Few, because without a repair each can take two seconds.
DEFAULT_SEARCH = {SEARCH: ["EXHAUSTIVE"]}  # ORT's default, which the built-in workloads override.


class Gain(Record):
    """The built-in vocoder's median time for a new shape, in one process each, with ORT's default search."""

    installed_ms: float
    fastest_ms: float


def measure_gain(project: Project, install: Install, gpu: Device) -> Gain:
    """The repair is made on a copy in the cache, so the install is left as it is."""
    copy = installing.proven_copy(project, install, "fastest").output
    assert copy
    binaries = {"installed": install.binary, "fastest": open_folder(copy, install.environment)}
    workload = WorkloadSettings(patterns=["unique"], runs=TIMED_SHAPES, options=DEFAULT_SEARCH)
    cases = catalogue.cases(project.store, "vocoder", workload)
    builds = admission.admit_opened(project, gpu, binaries)
    installed, fastest = rounds.measure(project, rounds.Method(gpu, rounds=1), builds, cases).results
    for result in (installed, fastest):
        if result.status != "ok":
            raise OrtpatchError(result.message)
    return Gain(installed_ms=median_ms(installed), fastest_ms=median_ms(fastest))
