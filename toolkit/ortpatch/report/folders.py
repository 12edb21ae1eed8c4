"""Result folders: writing one, and reading and merging several."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from ortpatch.formats.results import Invocation, Result, Results
from ortpatch.report import acceptance, rendering
from ortpatch.report.summary import summarize
from ortpatch.report.verdicts import Report
from ortpatch.support import outputs
from ortpatch.support.errors import InputError

RESULTS = "results.json"


def to_json(report: Report) -> str:
    return json.dumps(report.model_dump(mode="json"))


def write(folder: Path, report: Report) -> Report:
    """A file of the same name that holds anything else, be it an earlier report, is moved aside."""
    outputs.write_text(folder / RESULTS, to_json(report))
    summary = summarize(report)
    outputs.write_text(folder / "report.md", rendering.markdown(summary))
    outputs.write_text(folder / "report.html", rendering.html(summary))
    return report.model_copy(update={"folder": folder})


def read(paths: Sequence[Path]) -> Results:
    """Each path is a results file, or a folder with some at any depth. A run found twice counts once."""
    runs: dict[str, Invocation] = {}
    results: list[Result] = []
    for path in paths:
        files = [path] if path.is_file() else sorted(path.rglob(RESULTS))
        if not files:
            raise InputError(f"{path} holds no {RESULTS}.", "Give a folder that `matrix` or `bench` wrote.")
        for file in files:
            loaded = Results.from_file(file, "ortpatch's", "Copy it again.")
            contradiction = next(_contradictions(loaded), None)
            if contradiction:
                raise InputError(f"{file} is damaged ({contradiction}).", "Copy it again.")
            new = {run.id: run for run in loaded.invocations if run.id not in runs}
            runs |= new
            results += [result for result in loaded.results if result.run in new]
    return Results(results=results, invocations=list(runs.values()))


def _contradictions(stored: Results) -> Iterator[str]:
    """What no run writes, though each field is valid alone. A report relies on there being none."""
    if sum((result.queries or 0) + (result.plans or 0) for result in stored.results) >= 1 << 63:
        yield "its counts are too large to add up"
    for result in stored.results:
        parts = [(result.queries or 0, result.plans or 0, result.attention)]
        for sample in result.samples:
            if sample.new_shape:
                parts.append((sample.new_shape.queries, sample.new_shape.plans, sample.new_shape.attention))
        if any(share and (share.queries > queries or share.plans > plans) for queries, plans, share in parts):
            yield f"attention's share of the counts of {result.build} is larger than the whole"
        for sample in (*result.samples, *result.own_kernels):
            if any(output.parts > max(len(output.sketch), 1) for output in sample.outputs):
                yield f"an output of {result.build} has more parts than numbers"
    for run in stored.invocations:
        if run.checks:
            yield from acceptance.lacks(run, [result for result in stored.results if result.run == run.id])
