"""Checks Conv and ConvTranspose against float64.

Each case is one session of sibling nodes that differ in a single attribute, and all sessions live in one
process. So a build that confuses two plans, within a session or between sessions, gives a wrong output.
"""

import itertools
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ortpatch.host import machine
from ortpatch.measure import launch
from ortpatch.measure.devices import Device
from ortpatch.measure.job import Readings
from ortpatch.measure.sampling import outputs_of, require_earned
from ortpatch.records import Binary
from ortpatch.results import Case, Sample
from ortpatch.workloads import reference
from ortpatch.workloads.catalogue import SEARCH
from ortpatch.workloads.graphs import GraphBuilder
from ortpatch.workloads.reference import Geometry
from ortpatch.workloads.tensors import Array, materialize
from ortpatch.workloads.trials import Tensor, Trial

# Relative L2 error. Rounding a result to half precision costs 2e-4, and adding a bias in it 3e-4;
# accumulating these sums in half precision costs 7e-4 or more.
TOLERANCE = {"float32": 2e-5, "tf32": 1e-3, "float16": 5e-4}
_CHANNELS = {1: 256, 2: 96, 3: 32}  # About 800 terms in each sum.
_LENGTHS = (12, 9, 12)  # A new shape, another, then a recurring one.
_SIBLINGS = (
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
class Specimen:
    op: str
    dtype: str
    rank: int
    tf32: bool
    nhwc: bool

    @property
    def name(self) -> str:
        layout, tf32 = "NHWC" if self.nhwc else "NCHW", "on" if self.tf32 else "off"
        return f"{self.op} {self.rank}-D {self.dtype} {layout} TF32 {tf32}"

    @property
    def tolerance(self) -> float:
        return TOLERANCE["tf32" if self.tf32 and self.dtype == "float32" else self.dtype]

    def limit(self, arch: int | None) -> str | None:
        """Why a GPU of this architecture cannot run the case. Nothing else is ever skipped."""
        if self.dtype == "float16" and arch and arch < _LEAST_ARCH_FOR_FLOAT16:
            return f"float16 needs compute capability 5.3, and this GPU is sm_{arch}"
        return None


SPECIMENS = [
    Specimen(*choice)
    for choice in itertools.product(
        ("Conv", "ConvTranspose"), ("float32", "float16"), (1, 2, 3), (True, False), (False, True)
    )
]
RUNS = len(SPECIMENS) * len(_LENGTHS)


class Siblings:
    """A case's model, and what it should compute."""

    def __init__(self, specimen: Specimen, folder: Path) -> None:
        graph, rank, channels = GraphBuilder(0, specimen.dtype), specimen.rank, _CHANNELS[specimen.rank]
        self.specimen = specimen
        self._nodes: list[tuple[Geometry, Array, Array | None]] = []
        outputs = []
        for geometry, biased in _SIBLINGS + (_LOPSIDED,) * (specimen.op == "Conv"):
            shape = (
                [32, channels // geometry.group]
                if specimen.op == "Conv"
                else [channels, 32 // geometry.group]
            )
            parameters = [graph.normal(shape + [3] * rank, 0.03), *[graph.normal([32], 0.5)] * biased]
            pads = [geometry.before] * rank + [geometry.after] * rank
            steps = {"strides": [geometry.stride] * rank, "dilations": [geometry.dilation] * rank}
            outputs.append(graph.op(specimen.op, "x", *parameters, pads=pads, group=geometry.group, **steps))
            weight, *bias = (graph.weights[name] for name in parameters)
            self._nodes.append((geometry, weight, bias[0] if bias else None))
        dims = [2, channels, *[6] * (rank - 1)]
        path = folder / f"{specimen.name}.onnx"
        graph.save(path, [*dims, "t"], outputs)
        self.trial = Trial(
            model=str(path),
            outputs=tuple(outputs),
            warmup=(),
            runs=tuple((Tensor("x", specimen.dtype, (*dims, length)),) for length in _LENGTHS),
            options={
                SEARCH: "HEURISTIC",
                "use_tf32": f"{specimen.tf32:d}",
                "prefer_nhwc": f"{specimen.nhwc:d}",
            },
            keep_outputs=str(path.with_suffix(".npz")),
        )

    def expected(self) -> list[Array]:
        compute = reference.conv if self.specimen.op == "Conv" else reference.conv_transpose
        outputs = []
        for feed, (geometry, weight, bias) in itertools.product(self.trial.runs, self._nodes):
            y = compute(materialize(feed, self.trial.seed)["x"], weight, geometry)
            outputs.append(y if bias is None else y + bias.reshape(-1, *[1] * self.specimen.rank))
        return outputs

    def judge(self, outputs: list[Array]) -> Case:
        model = (self.specimen.op, self.specimen.dtype, self.specimen.rank)
        if model not in _EXPECTED:
            _EXPECTED[model] = self.expected()
        errors = [
            float(np.linalg.norm(actual - wanted) / np.linalg.norm(wanted))
            if actual.shape == wanted.shape
            else 1
            for actual, wanted in zip(outputs, _EXPECTED[model], strict=True)
        ]
        worst = int(np.argmax(errors))  # NaN counts as the largest.
        error, tolerance = float(np.nan_to_num(errors[worst], nan=1, posinf=1)), self.specimen.tolerance
        if error <= tolerance:
            return Case(name=self.specimen.name, status="pass", error=error, tolerance=tolerance)
        detail = f"error {error:.1e} over {tolerance:.0e} with {self._nodes[worst % len(self._nodes)][0]}"
        return Case(name=self.specimen.name, status="fail", detail=detail, error=error, tolerance=tolerance)


def sample(device: Device, binary: Binary) -> Sample:
    gpu = machine.gpu() if device.name == "gpu" else None
    limits = {specimen: specimen.limit(gpu.arch if gpu else None) for specimen in SPECIMENS}
    cases = [
        Case(name=specimen.name, status="skipped", detail=why) for specimen, why in limits.items() if why
    ]
    with tempfile.TemporaryDirectory(prefix="ortpatch-") as scratch:
        models = [Siblings(specimen, Path(scratch)) for specimen, why in limits.items() if not why]
        job, env = launch.prepare_ort(device, binary)
        reply = launch.run_job(
            replace(job, trials=tuple(siblings.trial for siblings in models)), env | FILLED_HEAP
        )
        if ran := next((outcome for outcome in reply.outcomes if not outcome.error), None):
            require_earned(reply, ran)
        cases += [_case(siblings, outcome) for siblings, outcome in zip(models, reply.outcomes, strict=True)]
    return Sample(
        queries=[count for outcome in reply.outcomes for count in outcome.queries],
        plans=[count for outcome in reply.outcomes for count in outcome.plans],
        libraries=reply.libraries if gpu else [],
        outputs=[output for outcome in reply.outcomes for output in outputs_of(outcome)],
        cases=cases,
    )


def _case(siblings: Siblings, outcome: Readings) -> Case:
    name, nodes = siblings.specimen.name, len(siblings.trial.outputs)
    if outcome.error:
        return Case(name=name, status="fail", detail=outcome.error[:400])
    if min(outcome.executions) < nodes:
        return Case(name=name, status="fail", detail=f"cuDNN ran {min(outcome.executions)} of {nodes} nodes")
    if not outcome.outputs or not outcome.outputs[0].shapes:
        return Case(name=name, status="ran")
    with np.load(str(siblings.trial.keep_outputs)) as kept:
        return siblings.judge([kept[f"arr_{number}"] for number in range(len(kept.files))])
