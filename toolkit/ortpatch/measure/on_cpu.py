"""What only a real run can tell: which convolutions a model runs, and which shapes it takes."""

import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ortpatch import progress
from ortpatch.errors import InputError
from ortpatch.fetch.index import Index
from ortpatch.measure import failures, launch
from ortpatch.measure.devices import NullDevice
from ortpatch.printable import quoted
from ortpatch.records import Binary
from ortpatch.workloads import cells, feeds, probes, recordings, suggestions
from ortpatch.workloads import model as models
from ortpatch.workloads.cells import Cell
from ortpatch.workloads.trials import Feed, Trial

_TRIED_SHAPES = 4


class _UntraceableError(InputError):
    """The model may be sound, but the CPU cannot show its convolutions."""

    def __init__(self, model: str, why: str) -> None:
        super().__init__(
            f"The shapes in {Path(model).name} cannot be found on the CPU: {why}.",
            "Measure it on a GPU, with --device gpu.",
        )


def traced(index: Index, ort: Binary, given: Sequence[Cell]) -> list[Cell]:
    """For the null device: a cell whose work depends on values becomes a replay of what it did here."""
    replays: dict[str, Cell] = {}
    for model in dict.fromkeys(cell.trials[0].model for cell in given if cell.depends_on_values):
        cells_of_model = [cell for cell in given if cell.trials[0].model == model]
        if cells_of_model[0].attention and _is_counted_as_it_is(index, ort, cells_of_model[-1]):
            continue
        try:
            replays |= _replays(index, ort, model, cells_of_model)
        except _UntraceableError as error:
            if not models.follows_from_shapes(models.load(Path(model)).graph):
                raise
            progress.note(f"{error.cause} They follow from those of its inputs, so it is counted as it is.")
    return [replays.get(cell.key, cell) for cell in given]


def _is_counted_as_it_is(index: Index, ort: Binary, cell: Cell) -> bool:
    """A replay holds no attention, so it is the last resort for a model that has some."""
    (trial,) = cell.trials
    if models.follows_from_shapes(models.load(Path(trial.model)).graph):
        # ORT may still work out a shape on the device, and the null device then gives it garbage.
        return not cell.convolutions or _runs_on_null(index, ort, replace(trial, runs=trial.runs[:2]))
    if cell.convolutions:
        return False
    raise InputError(
        f"What {Path(trial.model).name} runs depends on values, which the null device does not compute.",
        "Measure it on a GPU, with --device gpu.",
    )


def _replays(index: Index, ort: Binary, model: str, given: Sequence[Cell]) -> dict[str, Cell]:
    """By the keys of the cells that they replace."""
    optimized, found = any(cell.trials[0].optimization != "none" for cell in given), {}
    with (
        tempfile.TemporaryDirectory(prefix="ortpatch-") as folder,
        progress.step(f"Running {Path(model).name} on the CPU, to learn its shapes"),
    ):
        probed = probes.write(Path(model), Path(folder), optimized)
        if probed.unseen or not probed.convolutions:
            place = probed.unseen[0] if probed.unseen else "constant parts only"
            raise _UntraceableError(model, f"it has convolutions in {place}")
        traces: dict[tuple[int, Feed], list[int]] = {}
        for cell in given:
            (trial,) = cell.trials
            order = [(trial.seed, feed) for feed in (*trial.warmup, *trial.runs)]
            if new := list(dict.fromkeys(key for key in order if key not in traces)):
                outputs = _run(index, ort, probed.path, trial, [feed for _, feed in new])
                traces |= zip(new, outputs, strict=True)
            runs = [recordings.calls(probed.convolutions, probes.split(traces[key])) for key in order]
            found[cell.key] = cells.as_traced(index.store, cell, probed.convolutions, runs)
    return found


def with_suggestion(index: Index, ort: Binary, error: feeds.UnsizedError) -> InputError:
    """The same error, with a spec that has run as its cure."""
    model = error.model
    with (
        tempfile.TemporaryDirectory(prefix="ortpatch-") as folder,
        progress.step(f"Trying shapes on {model.path.name}"),
    ):
        probed = probes.write(model.path, Path(folder))
        for spec in suggestions.candidates(model, error.spec):
            with suppress(InputError):
                fed = feeds.distinct_feeds(model, spec, error.npz_files, 22, must_vary=True)
                tried = [fed[i * (len(fed) - 1) // (_TRIED_SHAPES - 1)] for i in range(_TRIED_SHAPES)]
                trial = Trial(str(model.path), model.outputs, (), tuple(tried), optimization="all")
                if probed.convolutions:
                    where, ran = "CPU", len(set(map(tuple, _run(index, ort, probed.path, trial, tried)))) > 1
                else:  # The CPU may have no kernel for its attention or its FusedConv.
                    where, ran = "null device", _runs_on_null(index, ort, trial)
                if ran:
                    cure = f"This ran on the {where}; change it to your real sizes: --shape {quoted(spec)}"
                    return InputError(error.cause, cure)
    record = "\nOr use `ortpatch record`." * bool(probed.convolutions)
    return InputError(error.cause, f"None of the usual sizes ran. {error.cure}{record}")


def _runs_on_null(index: Index, ort: Binary, trial: Trial) -> bool:
    (readings,) = launch.run_trials(launch.prepare_ort(NullDevice(index), ort), [trial]).readings
    return not readings.error


def _run(index: Index, ort: Binary, probed: Path, trial: Trial, runs: Sequence[Feed]) -> list[list[int]]:
    job = launch.prepare_ort(NullDevice(index), ort)
    changed = replace(trial, model=str(probed), outputs=(probes.OUTPUT,), runs=tuple(runs), options={})
    outputs: list[list[int]] | str = launch.call(job, f"{launch.WORKER}.trials:trace", changed)[0]
    if isinstance(outputs, str):
        if missing := re.search(r"Could not find an implementation for (\w+)", outputs):
            raise _UntraceableError(trial.model, f"ORT has no {missing[1]} for its types there")
        raise InputError(
            f"{Path(trial.model).name} fails on the CPU with these inputs. {failures.gist(outputs)}",
            "Correct --shape, or leave it out for a suggestion. `ortpatch record` needs none.",
        )
    return outputs
