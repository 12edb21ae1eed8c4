"""What only a real run can tell: which convolutions a model runs, and which shapes it takes."""

import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ortpatch.fetch.index import Index
from ortpatch.measure import failures, launch
from ortpatch.measure.devices import NullDevice
from ortpatch.ort.binary import Binary
from ortpatch.recording import benchmark_cases, probes, schema
from ortpatch.support import progress
from ortpatch.support.errors import InputError, TimedOutError
from ortpatch.support.files import copy_file
from ortpatch.support.printable import quoted
from ortpatch.workloads import feeds, suggestions
from ortpatch.workloads import model as models
from ortpatch.workloads.benchmark_cases import BenchmarkCase
from ortpatch.workloads.sessions import Feed, SessionSpec

SUGGESTION_SECONDS, _TRIED_SHAPES = 21, 4  # With the start before it, a user waits under 30 s.


class _UntraceableError(InputError):
    """The model may be sound, but the CPU cannot show its convolutions."""

    def __init__(self, model: str, why: str) -> None:
        super().__init__(
            f"The shapes in {Path(model).name} cannot be found on the CPU: {why}.",
            "Measure it on a GPU, with --device gpu.",
        )


def traced(index: Index, ort: Binary, given: Sequence[BenchmarkCase]) -> list[BenchmarkCase]:
    """For the null device: a case whose work depends on values becomes a replay of what it did here."""
    replays: dict[str, BenchmarkCase] = {}
    for model in dict.fromkeys(case.session_specs[0].model for case in given if case.depends_on_values):
        cases_of_model = [case for case in given if case.session_specs[0].model == model]
        if cases_of_model[0].attention and _is_counted_as_it_is(index, ort, cases_of_model[-1]):
            continue
        try:
            replays |= _replays(index, ort, model, cases_of_model)
        except _UntraceableError as error:
            if not models.follows_from_shapes(models.load(Path(model)).graph):
                raise
            progress.note(f"{error.cause} They follow from those of its inputs, so it is counted as it is.")
    return [replays.get(case.key, case) for case in given]


def _is_counted_as_it_is(index: Index, ort: Binary, case: BenchmarkCase) -> bool:
    """Only the model itself shows what attention ORT fuses, so a replay is the last resort."""
    (spec,) = case.session_specs
    if models.follows_from_shapes(models.load(Path(spec.model)).graph):
        # ORT may still work out a shape on the device, and the null device then gives it garbage.
        return not case.convolutions or _runs_on_null(index, ort, replace(spec, runs=spec.runs[:2]))
    return False


def _replays(
    index: Index, ort: Binary, model: str, given: Sequence[BenchmarkCase]
) -> dict[str, BenchmarkCase]:
    """By the keys of the benchmark cases that they replace."""
    optimized, found = any(case.session_specs[0].optimization != "none" for case in given), {}
    with (
        _probed_copy(Path(model), optimized) as (path, probed),
        progress.step(f"Running {Path(model).name} on the CPU, to learn its shapes"),
    ):
        if probed.unseen:
            raise _UntraceableError(model, f"it has convolutions or attention in {probed.unseen[0]}")
        if not probed.nodes:
            raise _UntraceableError(model, "what cuDNN would run is constant, or is fused only on a GPU")
        outputs: dict[tuple[int, Feed], list[int]] = {}
        for case in given:
            (spec,) = case.session_specs
            order = [(spec.seed, feed) for feed in (*spec.warmup, *spec.runs)]
            if new := list(dict.fromkeys(key for key in order if key not in outputs)):
                runs = tuple(feed for _, feed in new)
                outputs |= zip(new, _run(index, ort, path, probed, replace(spec, runs=runs)), strict=True)
            traces = [schema.calls(probed.nodes, schema.split(outputs[key], probed.places)) for key in order]
            found[case.key] = benchmark_cases.as_traced(index.store, case, probed.nodes, probed.opset, traces)
    return found


@contextmanager
def _probed_copy(source: Path, optimized: bool = True) -> Iterator[tuple[Path, probes.Probed]]:
    probed = probes.add(model := models.load(source), optimized)
    with tempfile.TemporaryDirectory(prefix="ortpatch-") as folder:
        path = Path(folder, "ortpatch-probed.onnx")
        if probed.nodes:
            for file in models.weight_files(source, model):  # ORT follows no link out of a model's folder.
                copy_file(file, folder / file.relative_to(source.absolute().parent))
            path.write_bytes(model.SerializeToString())
        del model
        yield path, probed


def with_suggestion(index: Index, ort: Binary, error: feeds.UnsizedError) -> InputError:
    """The same error, with a spec that has run as its cure."""
    model, deadline = error.model, time.monotonic() + SUGGESTION_SECONDS
    why = "None of the usual sizes ran."
    with _probed_copy(model.path) as (path, probed), progress.step(f"Trying shapes on {model.path.name}"):
        # The CPU may have no kernel for attention.
        on_cpu = any(isinstance(node, schema.Convolution) for node in probed.nodes)
        specs, end = list(suggestions.candidates(model, error.spec)), 0
        while specs and (left := deadline - time.monotonic()) > 1:
            spec, seconds = specs.pop(end), left if end else min(left, SUGGESTION_SECONDS / 3)
            try:
                fed = feeds.distinct_feeds(model, spec, error.npz_files, 22, must_vary=True)
                tried = [fed[i * (len(fed) - 1) // (_TRIED_SHAPES - 1)] for i in range(_TRIED_SHAPES)]
                session_spec = SessionSpec(
                    str(model.path), model.outputs, (), tuple(tried), optimization="all"
                )
                if on_cpu:
                    ran = len(set(map(tuple, _run(index, ort, path, probed, session_spec, seconds)))) > 1
                else:
                    ran = _runs_on_null(index, ort, session_spec, seconds)
            except TimedOutError:
                why, end = f"No size ran within {SUGGESTION_SECONDS} s.", -1  # The last are the smallest.
            except (InputError, failures.RunFailedError):
                pass
            else:
                if ran:
                    where = "CPU" if on_cpu else "null device"
                    cure = f"This ran on the {where}; change it to your real sizes: --shape {quoted(spec)}"
                    return InputError(error.cause, cure)
    return InputError(error.cause, f"{why} {error.cure}" + "\nOr use `ortpatch record`." * bool(probed.nodes))


def _runs_on_null(
    index: Index, ort: Binary, spec: SessionSpec, seconds: float = launch.TIMEOUT_SECONDS
) -> bool:
    job = launch.prepare_ort(NullDevice(index), ort)
    return not launch.run_sessions(job, [spec], timeout=seconds).readings[0].error


def _run(
    index: Index,
    ort: Binary,
    path: Path,
    probed: probes.Probed,
    spec: SessionSpec,
    seconds: float = launch.TIMEOUT_SECONDS,
) -> list[list[int]]:
    job = launch.prepare_ort(NullDevice(index), ort)
    runs = tuple(
        tuple(replace(t, dtype="float32") if t.name in probed.as_float else t for t in feed)
        for feed in spec.runs
    )
    changed = replace(spec, model=str(path), outputs=(probes.OUTPUT,), runs=runs, options={})
    outputs: list[list[int]] | str = launch.call(
        job, f"{launch.WORKER}.sessions:trace", changed, timeout=seconds
    )[0]
    if isinstance(outputs, str):
        if missing := re.search(r"Could not find an implementation for (\w+)", outputs):
            raise _UntraceableError(spec.model, f"ORT has no {missing[1]} for its types there")
        raise InputError(
            f"{Path(spec.model).name} fails on the CPU with these inputs. {failures.gist(outputs)}",
            "Correct --shape, or leave it out for a suggestion. `ortpatch record` needs none.",
        )
    return outputs
