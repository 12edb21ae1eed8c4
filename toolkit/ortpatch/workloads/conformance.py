"""Checks Conv and ConvTranspose against float64.

Each case is one session of sibling nodes that differ in a single attribute, and all sessions live in one
process. So a build that confuses two plans, within a session or between sessions, gives a wrong output.
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from ortpatch.cache.store import Store
from ortpatch.config.settings import WorkloadSettings
from ortpatch.formats.results import CASES, ConformanceCase
from ortpatch.support.files import key_of
from ortpatch.workloads import reference
from ortpatch.workloads.benchmark_cases import BenchmarkCase
from ortpatch.workloads.graphs import GraphBuilder
from ortpatch.workloads.reference import Geometry
from ortpatch.workloads.sessions import SEARCH, SessionSpec, Tensor
from ortpatch.workloads.tensors import Array, distance, materialize

# Relative L2 error. Rounding a result to half precision costs 2e-4, and adding a bias in it 3e-4;
# accumulating these sums in half precision costs 7e-4 or more. bfloat16 has three bits fewer.
# A model's convolutions in float64 are held to the CPU's in float32, so their tolerance is that type's.
TOLERANCE = {"float64": 2e-5, "float32": 2e-5, "tf32": 1e-3, "float16": 5e-4, "bfloat16": 4e-3}
_CHANNELS = {1: 256, 2: 96, 3: 32}  # About 800 terms in each sum.
_LENGTHS = (12, 9, 12)  # A new shape, another, then a recurring one.
_SIBLINGS = (  # Each node's geometry, and whether it has a bias.
    (Geometry(), False),
    (Geometry(), False),
    (Geometry(), True),
    (Geometry(stride=2), False),
    (Geometry(before=0, after=0), False),
    (Geometry(before=2, after=2), False),
    (Geometry(dilation=2, before=2, after=2), False),
    (Geometry(group=2), False),
)
# The same output shape as the first sibling. ORT runs such a ConvTranspose on the CPU, so it is Conv's alone.
_LOPSIDED = (Geometry(before=2, after=0), False)
_LEAST_ARCH_FOR_FLOAT16 = 53
# ORT 1.21's NHWC ConvTranspose picks its weights' layout by an uninitialised flag, so two builds would differ
# by what their heaps happen to hold. This fills new memory with ones.
FILLED_HEAP = {"GLIBC_TUNABLES": "glibc.malloc.perturb=254:glibc.malloc.tcache_count=0"}
# Options and builds do not change a model or its inputs, so each reference is worked out once.
_EXPECTED: dict[tuple[str, str, int], list[Array]] = {}


@dataclass(frozen=True)
class Configuration:
    """What sets one conformance case apart from the others."""

    op: str
    dtype: str
    rank: int
    tf32: bool
    nhwc: bool

    @property
    def name(self) -> str:
        layout = "NHWC" if self.nhwc else "NCHW"
        tf32 = "on" if self.tf32 else "off"
        return f"{self.op} {self.rank}-D {self.dtype} {layout} TF32 {tf32}"

    @property
    def search(self) -> str:
        """The HEURISTIC search asks heuristic mode A, which in cuDNN 9.29 lists no engine config for a 3-D
        Conv in float16. Stock ORT would fail those cases, so they take the default search."""
        return "EXHAUSTIVE" if (self.op, self.rank, self.dtype) == ("Conv", 3, "float16") else "HEURISTIC"

    @property
    def tolerance(self) -> float:
        return tolerance_of(self.dtype, self.tf32)


CONFIGURATIONS = [
    Configuration(*choice)
    for choice in itertools.product(
        ("Conv", "ConvTranspose"), ("float32", "float16"), (1, 2, 3), (True, False), (False, True)
    )
]


class Siblings:
    """A case's model, and what it should compute."""

    def __init__(self, configuration: Configuration, store: Store) -> None:
        self.configuration = configuration
        self.name = configuration.name
        self._nodes: list[tuple[Geometry, Array, Array | None]] = []
        graph = GraphBuilder(0, configuration.dtype)
        rank = configuration.rank
        channels = _CHANNELS[rank]
        siblings = [*_SIBLINGS, _LOPSIDED] if configuration.op == "Conv" else _SIBLINGS
        outputs = []
        for geometry, biased in siblings:
            if configuration.op == "Conv":
                shape = [32, channels // geometry.group]
            else:
                shape = [channels, 32 // geometry.group]
            parameters = [graph.normal(shape + [3] * rank, 0.03)]
            bias = graph.normal([32], 0.5)  # Drawn for every node, so that a bias moves no later weights.
            if biased:
                parameters.append(bias)
            pads = [geometry.before] * rank + [geometry.after] * rank
            steps = {"strides": [geometry.stride] * rank, "dilations": [geometry.dilation] * rank}
            outputs.append(
                graph.op(configuration.op, "x", *parameters, pads=pads, group=geometry.group, **steps)
            )
            self._nodes.append(
                (geometry, graph.weights[parameters[0]], graph.weights[bias] if biased else None)
            )
        dims = [2, channels, *[6] * (rank - 1)]
        self.spec = SessionSpec(
            model=graph.stored(store, [*dims, "t"], outputs),
            outputs=tuple(outputs),
            warmup=(),
            runs=tuple((Tensor("x", configuration.dtype, (*dims, length)),) for length in _LENGTHS),
            options={
                SEARCH: configuration.search,
                "use_tf32": f"{configuration.tf32:d}",
                "prefer_nhwc": f"{configuration.nhwc:d}",
            },
            keep_outputs=True,
        )

    def limit(self, arch: int | None) -> str | None:
        """Why a GPU of this architecture cannot run the case, if it cannot."""
        if self.configuration.dtype == "float16" and arch and arch < _LEAST_ARCH_FOR_FLOAT16:
            return f"float16 needs compute capability 5.3, and this GPU is sm_{arch}"
        return None

    def expected(self) -> list[Array]:
        compute = reference.conv if self.configuration.op == "Conv" else reference.conv_transpose
        outputs = []
        for feed, (geometry, weight, bias) in itertools.product(self.spec.runs, self._nodes):
            y = compute(materialize(feed, self.spec.seed)["x"], weight, geometry)
            outputs.append(y if bias is None else y + bias.reshape(-1, *[1] * self.configuration.rank))
        return outputs

    def judge(self, outputs: list[Array]) -> ConformanceCase:
        model = (self.configuration.op, self.configuration.dtype, self.configuration.rank)
        if model not in _EXPECTED:
            _EXPECTED[model] = self.expected()
        errors = [distance(*pair) for pair in zip(outputs, _EXPECTED[model], strict=True)]
        worst = int(np.argmax(errors))
        where = f" with {self._nodes[worst % len(self._nodes)][0]}"
        return case(self.name, errors[worst], self.configuration.tolerance, where)


def tolerance_of(dtype: str, tf32: bool) -> float:
    return TOLERANCE["tf32" if tf32 and dtype == "float32" else dtype]


def case(name: str, error: float, tolerance: float, where: str = "") -> ConformanceCase:
    if error <= tolerance:
        return ConformanceCase(name=name, status="pass", error=error, tolerance=tolerance)
    detail = f"error {error:.1e} over {tolerance:.0e}{where}"
    return ConformanceCase(name=name, status="fail", detail=detail, error=error, tolerance=tolerance)


def cases(store: Store, name: str, settings: WorkloadSettings) -> list[BenchmarkCase]:
    """The cases fix their own shapes and options, except for the search."""
    models = [Siblings(configuration, store) for configuration in CONFIGURATIONS]
    option_sets = [{SEARCH: search} for search in dict.fromkeys(settings.options.get(SEARCH, []))]
    benchmark_cases = []
    for options in option_sets or [{}]:
        session_specs = [replace(model.spec, options=model.spec.options | options) for model in models]
        key = key_of(name, repr(session_specs))
        benchmark_cases.append(
            BenchmarkCase(name, CASES, key, session_specs, options, answers=list(models), env=FILLED_HEAP)
        )
    return benchmark_cases
