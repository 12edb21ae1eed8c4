"""Checks a run's input, so that a mistake in it shows before any build is compiled."""

from collections.abc import Iterable
from contextlib import suppress

from ortpatch import catalogue
from ortpatch.matrix.selection import Builds, Workloads
from ortpatch.measure import on_cpu
from ortpatch.ort.binary import Binary
from ortpatch.project import Project
from ortpatch.source import patchfile
from ortpatch.support import progress
from ortpatch.support.errors import InputError, OrtpatchError, refuse_flags, suggest
from ortpatch.workloads.benchmark_cases import BenchmarkCase
from ortpatch.workloads.feeds import UnsizedError


def check_names(project: Project, chosen: Builds, workloads: Workloads) -> None:
    """Every patch that a build names must exist, and so must every workload in its `max_plans`."""
    for name, settings in chosen.items():
        patchfile.load(settings.patches, project.folder)
        if not settings.max_plans:
            continue  # `bench` has no limits, and must not be stopped by another tool's matrix.yaml.
        known = {*catalogue.BUILT_IN, *workloads, *project.matrix.workloads}
        for workload in settings.max_plans:
            if workload not in known:
                raise InputError(
                    f"max_plans of {name} names no workload {workload!r}.", suggest(workload, known)
                )


def warn_of_untested_limits(chosen: Builds, workloads: Workloads) -> None:
    """Says so at once, as the verdict may be hours away."""
    for name, settings in chosen.items():
        for workload in sorted(settings.max_plans.keys() - workloads.keys()):
            progress.note(f"warning: {name} cannot pass: it has max_plans for {workload}, which is not run.")


def benchmark_cases(
    project: Project, workloads: Workloads, *, shape_flag: bool, suggest_with: Iterable[Binary] = ()
) -> list[BenchmarkCase]:
    """The cases of all the workloads. Making them checks every model, shape and input file.

    `shape_flag` says that their `shape` comes from --shape, and not from the matrix file. If a model's
    shapes are left open, the error suggests a --shape that ran on the first usable one of `suggest_with`.
    """
    # A workload with no saved inputs uses all of a --shape, so beside such a workload the flag is not idle.
    must_act = shape_flag and all(settings.inputs for settings in workloads.values())
    why = "the saved inputs decide that"
    cases = []
    try:
        for name, settings in workloads.items():
            idle = ", ".join(catalogue.idle_shape_items(project.store, name, settings))
            if idle:
                refuse_flags(why, {f"--shape for {idle}": must_act})
                progress.idle_key(f"`shape` for {idle}", why)
            cases += catalogue.cases(project.store, name, settings)
    except UnsizedError as error:
        raise _with_suggestion(project, error, suggest_with) from None
    return cases


def _with_suggestion(project: Project, error: UnsizedError, binaries: Iterable[Binary]) -> InputError:
    for binary in binaries:
        with suppress(OrtpatchError):
            return on_cpu.with_suggestion(project.index, binary, error)
    return error
