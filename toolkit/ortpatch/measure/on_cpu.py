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
from ortpatch.recording import benchmark_cases, instrumentation, schema
from ortpatch.recording.instrumentation import Instrumented
from ortpatch.support import progress
from ortpatch.support.errors import InputError, TimedOutError
from ortpatch.support.files import copy_file
from ortpatch.support.printable import quoted
from ortpatch.workloads import feeds, suggestions
from ortpatch.workloads import model as models
from ortpatch.workloads.benchmark_cases import BenchmarkCase
from ortpatch.workloads.sessions import Feed, SessionSpec

SUGGESTION_SECONDS = 21  # With the time that the command takes to start, a user waits under 30 s.
_SUGGESTED_FEEDS = 22  # A suggestion must give enough distinct feeds for the default 20 runs, and a warm-up.
_TRIED_FEEDS = 4


class _UntraceableError(InputError):
    """The model may be sound, but the CPU cannot show its convolutions."""

    def __init__(self, model: str, why: str) -> None:
        super().__init__(
            f"The shapes in {Path(model).name} cannot be found on the CPU: {why}.",
            "Measure it on a GPU, with --device gpu.",
        )


def traced(index: Index, ort: Binary, cases: Sequence[BenchmarkCase]) -> list[BenchmarkCase]:
    """For the null device, which computes no values: a benchmark case whose work depends on values becomes
    a replay of what it did on the CPU."""
    replays: dict[str, BenchmarkCase] = {}
    for model in dict.fromkeys(case.session_specs[0].model for case in cases if case.depends_on_values):
        cases_of_model = [case for case in cases if case.session_specs[0].model == model]
        # A replay lacks the attention that ORT fuses as it loads the model, so there it is the last resort.
        if cases_of_model[0].attention and _can_be_counted_as_it_is(index, ort, cases_of_model[-1]):
            continue
        try:
            replays |= _replays(index, ort, cases_of_model)
        except _UntraceableError as error:
            if not models.follows_from_shapes(models.load(Path(model)).graph):
                raise
            progress.note(f"{error.cause} They follow from those of its inputs, so it is counted as it is.")
    return [replays.get(case.key, case) for case in cases]


def _can_be_counted_as_it_is(index: Index, ort: Binary, case: BenchmarkCase) -> bool:
    (spec,) = case.session_specs
    if not models.follows_from_shapes(models.load(Path(spec.model)).graph):
        return False
    # ORT may still work out a shape on the device, and the null device then gives it garbage.
    return not case.convolutions or _runs_on_null(index, ort, replace(spec, runs=spec.runs[:2]))


def _replays(index: Index, ort: Binary, cases: Sequence[BenchmarkCase]) -> dict[str, BenchmarkCase]:
    """By the keys of the benchmark cases that they replace."""
    instrumented, of_cases = traces(index, ort, cases)
    return {
        case.key: benchmark_cases.as_traced(index.store, case, instrumented.nodes, instrumented.opset, its)
        for case, its in zip(cases, of_cases, strict=True)
    }


def traces(
    index: Index, ort: Binary, cases: Sequence[BenchmarkCase]
) -> tuple[Instrumented, list[list[schema.Trace]]]:
    """For benchmark cases of one model: its nodes, and what each run of each case did, warm-up included."""
    model = cases[0].session_specs[0].model
    optimized = any(case.session_specs[0].optimization != "none" for case in cases)
    of_cases = []
    with (
        _instrumented_copy(Path(model), optimized) as (path, instrumented),
        progress.step(f"Running {Path(model).name} on the CPU, to learn its shapes"),
    ):
        nodes = instrumented.nodes
        if instrumented.left_out:
            raise _UntraceableError(model, f"it has convolutions or attention in {instrumented.left_out[0]}")
        if not nodes:
            raise _UntraceableError(model, "what cuDNN would run is constant, or is fused only on a GPU")
        known: dict[tuple[int, Feed], schema.Trace] = {}  # By seed and feed, which cases often share.
        for case in cases:
            (spec,) = case.session_specs
            fed = (*spec.warmup, *spec.runs)
            new = tuple(feed for feed in dict.fromkeys(fed) if (spec.seed, feed) not in known)
            if new:
                outputs = _run_on_cpu(index, ort, path, instrumented, replace(spec, runs=new))
                for feed, output in zip(new, outputs, strict=True):
                    calls = schema.split(output, instrumented.node_indices)
                    known[spec.seed, feed] = schema.calls(nodes, calls)
            of_cases.append([known[spec.seed, feed] for feed in fed])
    return instrumented, of_cases


@contextmanager
def _instrumented_copy(source: Path, optimized: bool = True) -> Iterator[tuple[Path, Instrumented]]:
    model = models.load(source)
    instrumented = instrumentation.instrument(model, optimized)
    with tempfile.TemporaryDirectory(prefix="ortpatch-") as folder:
        path = Path(folder, "ortpatch-instrumented.onnx")
        if instrumented.nodes:
            for file in models.weight_files(source, model):  # ORT follows no link out of a model's folder.
                copy_file(file, folder / file.relative_to(source.absolute().parent))
            path.write_bytes(model.SerializeToString())
        del model  # It may take gigabytes, which the worker is about to need.
        yield path, instrumented


def with_suggestion(index: Index, ort: Binary, error: feeds.UnsizedError) -> InputError:
    """The same error, with a --shape that has run as its cure."""
    model = error.model
    deadline = time.monotonic() + SUGGESTION_SECONDS
    has_timed_out = False
    with (
        _instrumented_copy(model.path) as (path, instrumented),
        progress.step(f"Trying shapes on {model.path.name}"),
    ):
        # The CPU may have no kernel for attention, so a model with nothing else is tried on the null device.
        on_cpu = any(isinstance(node, schema.Convolution) for node in instrumented.nodes)
        candidates = list(suggestions.candidates(model, error.spec))
        while candidates:
            seconds = deadline - time.monotonic()
            if seconds <= 1:
                break
            if has_timed_out:
                shape = candidates.pop()  # The last are the smallest.
            else:
                shape = candidates.pop(0)
                seconds = min(seconds, SUGGESTION_SECONDS / 3)  # So that time is left for a smaller one.
            try:
                spec = _session_to_try(error, shape)
                if on_cpu:
                    traces = _run_on_cpu(index, ort, path, instrumented, spec, seconds)
                    works = any(trace != traces[0] for trace in traces)  # A convolution saw a new shape.
                else:
                    works = _runs_on_null(index, ort, spec, seconds)
            except TimedOutError:
                has_timed_out = True
                continue
            except (InputError, failures.RunFailedError):
                continue
            if works:
                where = "CPU" if on_cpu else "null device"
                cure = f"This ran on the {where}; change it to your real sizes: --shape {quoted(shape)}"
                return InputError(error.cause, cure)
    why = f"No size ran within {SUGGESTION_SECONDS} s." if has_timed_out else "None of the usual sizes ran."
    cure = f"{why} {error.cure}"
    if instrumented.nodes:
        cure += "\nOr use `ortpatch record`."
    return InputError(error.cause, cure)


def _session_to_try(error: feeds.UnsizedError, shape: str) -> SessionSpec:
    """A few of the feeds that this --shape gives, evenly spaced from the first to the last."""
    model = error.model
    fed = feeds.distinct_feeds(model, shape, error.npz_files, _SUGGESTED_FEEDS, must_vary=True)
    tried = tuple(fed[step * (len(fed) - 1) // (_TRIED_FEEDS - 1)] for step in range(_TRIED_FEEDS))
    return SessionSpec(str(model.path), model.outputs, warmup=(), runs=tried, optimization="all")


def _runs_on_null(
    index: Index, ort: Binary, spec: SessionSpec, seconds: float = launch.TIMEOUT_SECONDS
) -> bool:
    job = launch.prepare_ort(NullDevice(index), ort)
    return not launch.run_sessions(job, [spec], timeout=seconds).readings[0].error


def _run_on_cpu(
    index: Index,
    ort: Binary,
    path: Path,
    instrumented: Instrumented,
    spec: SessionSpec,
    seconds: float = launch.TIMEOUT_SECONDS,
) -> list[list[int]]:
    """The instrumentation's output for each run."""

    def retyped(feed: Feed) -> Feed:
        return tuple(
            replace(tensor, dtype="float32") if tensor.name in instrumented.inputs_as_float else tensor
            for tensor in feed
        )

    job = launch.prepare_ort(NullDevice(index), ort)
    runs = tuple(map(retyped, spec.runs))
    of_copy = replace(spec, model=str(path), outputs=(instrumentation.OUTPUT,), runs=runs, options={})
    result, _ = launch.call(job, f"{launch.WORKER}.sessions:trace", of_copy, timeout=seconds)
    outputs: list[list[int]] | str = result
    if isinstance(outputs, str):
        missing = re.search(r"Could not find an implementation for (\w+)", outputs)
        if missing:
            raise _UntraceableError(spec.model, f"ORT has no {missing[1]} for its types there")
        raise InputError(
            f"{Path(spec.model).name} fails on the CPU with these inputs. {failures.gist(outputs)}",
            "Correct --shape, or leave it out for a suggestion. `ortpatch record` needs none.",
        )
    return outputs
