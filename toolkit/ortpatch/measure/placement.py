"""Which convolutions ORT left on the CPU. Only its verbose log tells, so this takes a process of its own."""

import re
from dataclasses import replace
from pathlib import Path

from ortpatch.measure import launch
from ortpatch.measure.job import Job
from ortpatch.workloads import model
from ortpatch.workloads.sessions import SessionSpec

# The log has a heading for each provider, and then a line for each of its nodes.
_HEADING_OR_NODE = r"placed on \[(\w+)\]|VerifyEachNodeIsAssignedToAnEp\] +(\w+) \("


def left_on_cpu(job: Job, spec: SessionSpec) -> list[str]:
    """The operator of each."""
    _, printed = launch.call(job, f"{launch.WORKER}.sessions:place", replace(spec, warmup=(), runs=()))
    if "All nodes placed on [CPUExecutionProvider]" in printed:  # Then the log lists none.
        return list(model.read(Path(spec.model)).all_convolutions)
    operators = []
    provider = ""
    for heading, operator in re.findall(_HEADING_OR_NODE, printed):
        if heading:
            provider = heading
        elif provider == "CPUExecutionProvider" and model.is_convolution(operator):
            operators.append(operator)
    return operators


def in_words(operators: list[str]) -> str:
    if not operators:
        return ""
    return f"ORT left {model.counted(operators)} on the CPU, where nothing is counted and no repair helps."
