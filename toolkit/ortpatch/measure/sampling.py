"""One sample of one cell. A count stands only if it was earned."""

import re
from pathlib import Path

from ortpatch import process
from ortpatch.errors import InputError, NotObservableError, OrtpatchError
from ortpatch.measure.devices import Device
from ortpatch.measure.job import Readings, Reply
from ortpatch.measure.launch import run_trials
from ortpatch.records import Binary
from ortpatch.results import Output, Sample, Timing
from ortpatch.workloads.catalogue import SEARCH, Cell

_CUDNN_MODES = {"HEURISTIC": "A", "EXHAUSTIVE": "B", "DEFAULT": "FALLBACK"}
_CURES = {
    r"Kernel not found|Could not find an implementation|Failed to find kernel": (
        "A lean build lacks the contrib operators that ORT fuses into. Use --optimization basic, "
        "or a full build."
    ),
    r"no kernel image|NoKernelImage": "The build is for another GPU. Build it again with this GPU's --arch.",
    r"[Uu]nknown provider option|Failed to parse provider option": "Correct the provider option.",
}


def require_runnable(cell: Cell, device: Device) -> None:
    if device.name == "null" and cell.model.computed_shape:
        raise InputError(
            f"{cell.model.path.name} cannot run on the null device: the shape of {cell.model.computed_shape} "
            "depends on values that the GPU computes, and the null device computes nothing.",
            "Measure it on a GPU, with --device gpu.",
        )


def sample(
    device: Device, binary: Binary, cell: Cell, on_cpu: bool = False, breakdown: bool = False
) -> Sample:
    reply = run_trials(device, binary, [cell.trial], on_cpu, breakdown)
    (outcome,) = reply.outcomes
    if outcome.error:
        cure = next((cure for sign, cure in _CURES.items() if re.search(sign, outcome.error)), "")
        raise OrtpatchError(f"ORT could not run {cell.workload}:\n{process.tail(outcome.error, 8)}", cure)
    if not on_cpu:
        require_earned(reply, outcome)
        # A build that keeps plans for recurring shapes shows the change only as it warms up.
        # That vouches for the measured runs only if they repeat those shapes.
        earlier = outcome.warmup_plans[1:] if cell.pattern == "alternating" else []
        if cell.pattern != "fixed" and not any(earlier + outcome.plans + outcome.queries):
            raise NotObservableError(
                "No convolution built a plan for a new shape, so a zero would say nothing of this build.",
                "Vary a dimension that reaches a Conv, or try --optimization basic.",
            )
        wanted = _CUDNN_MODES.get(cell.trial.options.get(SEARCH, ""))
        if wanted and outcome.search_modes and wanted not in outcome.search_modes:
            raise OrtpatchError(
                f"{SEARCH}={cell.trial.options[SEARCH]} did not reach cuDNN, which was asked for mode "
                f"{', '.join(outcome.search_modes)} in place of {wanted}."
            )
    timing = {name: getattr(outcome, name) for name in Timing.model_fields}
    return Sample(
        queries=outcome.queries,
        plans=outcome.plans,
        search_modes=outcome.search_modes,
        libraries=[] if device.name == "null" else reply.libraries,
        timing=None if device.name == "null" else Timing(**timing),
        outputs=outputs_of(outcome),
    )


def outputs_of(outcome: Readings) -> list[Output]:
    return [Output(**found._asdict()) for found in outcome.outputs if found.shapes]


def require_earned(reply: Reply, outcome: Readings) -> None:
    if not reply.live:
        raise NotObservableError(
            "The counter saw no query at all, not even the one at start-up, so queries are not observable.",
            "The build may carry a CUDA runtime of its own; use one that links libcudart.",
        )
    if not all(outcome.executions):
        raise OrtpatchError(
            "No convolution went to cuDNN, so a count would mean nothing.",
            "Check that the CUDA provider supports the model's convolutions and types.",
        )


def library_mix(libraries: list[str]) -> str:
    """A warning if the process mixed two CUDA runtimes, or parts of two cuDNNs."""
    paths = [Path(library) for library in libraries if library.startswith("/")]
    runtimes = {
        path.name.split(".so.")[-1].split(".")[0] for path in paths if path.name.startswith("libcudart")
    }
    cudnn_folders = {str(path.parent) for path in paths if path.name.startswith("libcudnn")}
    if len(runtimes) > 1:
        return f"Mixed libraries: CUDA {' and '.join(sorted(runtimes))} were both loaded."
    if len(cudnn_folders) > 1:
        return f"Mixed libraries: cuDNN came from {' and '.join(sorted(cudnn_folders))}."
    return ""
