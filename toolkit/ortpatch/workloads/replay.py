"""A model that runs recorded convolutions again, on random weights and inputs.

Its inputs are only shapes, and nothing that it computes decides one, so it runs on either device."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from ortpatch.cache.store import Store
from ortpatch.errors import InputError
from ortpatch.files import key_of
from ortpatch.workloads.feeds import MAX_INPUT_ELEMENTS
from ortpatch.workloads.graphs import GraphBuilder, value
from ortpatch.workloads.recordings import MAX_RUNS, Call, Convolution, Dims
from ortpatch.workloads.trials import Feed, Tensor

OUTPUT = "y"
Run = Sequence[Call]
Step = tuple[Call, ...]  # Part of a run, in which no convolution comes twice.
_FILE = "replay.onnx"
_REVISION = 2  # Raise it when the model changes, or the cached one is used.
_NOISE, _SAMPLED = 4099, 251  # Primes, so that they fall in step with no dimension.
_MAX_WEIGHT_BYTES, _MAX_PLACES = 3 << 29, 1 << 23


class _Series(NamedTuple):
    """One input of the replay."""

    shapes: tuple[Dims | None, ...]  # In each distinct step. None where it is not used.
    owner: int | None = None  # Convolutions share no weight, or ORT would merge them.


class Replay:
    def __init__(self, convolutions: Sequence[Convolution], runs: Iterable[Run], seed: int) -> None:
        self._convolutions, self._seed = convolutions, seed
        distinct = dict.fromkeys(step for run in runs for step in _steps(run))
        self._places = {step: place for place, step in enumerate(distinct)}
        self.used = sorted({call.convolution for step in distinct for call in step})
        if len(distinct) > MAX_RUNS or len(distinct) * len(self.used) > _MAX_PLACES:
            raise InputError("There are too many different runs to replay.", "Replay fewer, with --runs.")
        by_number = [{call.convolution: call for call in step} for step in distinct]
        self._calls = {number: [step.get(number) for step in by_number] for number in self.used}
        self._inputs: dict[_Series, str] = {}
        # Convolutions that run in the same steps share a branch.
        self._groups: dict[tuple[bool, ...], list[int]] = defaultdict(list)
        for number, calls in self._calls.items():
            self._groups[tuple(map(bool, calls))].append(number)
            for series in self._series(number):
                self._inputs.setdefault(series, f"shape{len(self._inputs)}")
        self._switches = {ran: f"ran{number}" for number, ran in enumerate(self._groups) if not all(ran)}
        self._feeds = [self._feed(place) for place in range(len(distinct))]
        self._largest = max(
            (math.prod(dims) for series in self._inputs for dims in series.shapes if dims), default=0
        )
        weights = sum(
            math.prod(self._weight(n)) * np.dtype(convolutions[n].dtype).itemsize for n in self.used
        )
        if self._largest > MAX_INPUT_ELEMENTS or weights > _MAX_WEIGHT_BYTES:
            raise InputError(
                f"This is too large to replay. The limits are {MAX_INPUT_ELEMENTS:,} numbers in a "
                f"convolution's input, and {_MAX_WEIGHT_BYTES >> 20:,} MB of weights.",
                "Use smaller inputs.",
            )

    def feeds(self, runs: Iterable[Run]) -> tuple[Feed, ...]:
        """A run that loops over its convolutions takes several."""
        return tuple(self._feeds[self._places[step]] for run in runs for step in _steps(run))

    def stored(self, store: Store) -> str:
        """The path of the model in the cache."""
        layout = [(n, self._convolutions[n], [self._inputs[s] for s in self._series(n)]) for n in self.used]
        weights = list(map(self._weight, self.used))
        groups = [(all(ran), numbers) for ran, numbers in self._groups.items()]
        key = key_of("replay", _REVISION, self._seed, layout, weights, groups, self._largest)
        return str(store.entry("models", key, lambda folder: self._write(folder / _FILE)) / _FILE)

    def _weight(self, number: int) -> Dims:
        return next(filter(None, self._calls[number])).weight

    def _series(self, number: int) -> list[_Series]:
        """That of its input, and that of its weight if its shape varies."""
        inputs = tuple(call.input if call else None for call in self._calls[number])
        weights = tuple(call.weight if call else None for call in self._calls[number])
        return [_Series(inputs)] + [_Series(weights, number)] * (len({*weights} - {None}) > 1)

    def _feed(self, place: int) -> Feed:
        feed = [Tensor(name, "bool", (), values=(ran[place],)) for ran, name in self._switches.items()]
        for series, name in self._inputs.items():
            dims = series.shapes[place] or (0,)
            feed.append(Tensor(name, "int64", (len(dims),), values=dims))
            feed.append(Tensor(f"{name}_size", "int64", (1,), values=(math.prod(dims),)))
        return tuple(feed)

    def _write(self, path: Path) -> None:
        graph, samples = GraphBuilder(self._seed), []
        repeats = graph.integers(self._largest // _NOISE + 1)
        dtypes = sorted({self._convolutions[number].dtype for number in self.used})
        pools: dict[str, str] = {
            dtype: graph.op("Tile", graph.normal([_NOISE], 1, dtype), repeats) for dtype in dtypes
        }
        for ran, numbers in self._groups.items():
            if all(ran):
                samples.append(self._group(graph, numbers, pools))
                continue
            taken, skipped = graph.branch(), graph.branch()
            branches = {
                "then_branch": taken.graph("taken", [self._group(taken, numbers, pools)]),
                "else_branch": skipped.graph("skipped", [skipped.op("Constant", value_floats=[0.0])]),
            }
            samples.append(graph.op("If", self._switches[ran], **branches))
        whole = graph.op("Concat", *samples, axis=0)
        inputs = [value(tensor.name, tensor.dtype, [None] * len(tensor.shape)) for tensor in self._feeds[0]]
        graph.write(path, inputs, [graph.named(whole, OUTPUT)])

    def _group(self, graph: GraphBuilder, numbers: list[int], pools: dict[str, str]) -> str:
        """Returns a sample of every output."""
        zero, end, stride, flat = map(graph.integers, (0, 1 << 40, _SAMPLED, -1))

        @cache
        def tensor(shape: str, dtype: str) -> str:
            return graph.op(
                "Reshape", graph.op("Slice", pools[dtype], zero, f"{shape}_size"), shape, allowzero=1
            )

        samples = []
        for number in reversed(numbers):  # ORT takes the last node first.
            node = self._convolutions[number]
            inputs = [tensor(self._inputs[series], node.dtype) for series in self._series(number)]
            attributes: dict[str, Any] = {
                name: given for name, given in node.attributes.items() if given != []
            }
            if len(inputs) == 1:
                weight = self._weight(number)
                inputs.append(graph.normal(weight, max(math.prod(weight[1:]), 1) ** -0.5, node.dtype))
                channels = weight[0] if node.op == "Conv" else weight[1] * attributes.get("group", 1)
                inputs += [graph.normal([channels], 0.1, node.dtype)] if node.bias else []
            output = graph.op("Reshape", graph.op(node.op, *inputs, **attributes), flat)
            sample = graph.op("Slice", output, zero, end, zero, stride)
            samples.append(
                sample if node.dtype == "float32" else graph.op("Cast", sample, to=TensorProto.FLOAT)
            )
        return graph.op("Concat", *samples, axis=0)


def _steps(run: Run) -> list[Step]:
    steps: list[dict[int, Call]] = [{}]
    for call in run:
        if call.convolution in steps[-1]:
            steps.append({})
        steps[-1][call.convolution] = call
    return [tuple(step.values()) for step in steps]


def last_step(run: Run) -> list[Call]:
    """Running this straight after the run gives ORT nothing to plan."""
    return list(_steps(run)[-1])


def changes_shape(runs: Sequence[Run]) -> bool:
    """Whether these runs of one session give ORT anything to plan after the first."""
    planned = {call.convolution: call for call in runs[0]}
    return any(planned.get(call.convolution) != call for run in runs[1:] for call in run)
