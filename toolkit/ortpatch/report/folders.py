"""Result folders: writing one, and reading and merging several."""

import json
from collections.abc import Sequence
from pathlib import Path

from ortpatch.formats.results import Invocation, Result, Results
from ortpatch.report import rendering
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
            new = {run.id: run for run in loaded.invocations if run.id not in runs}
            runs |= new
            results += [result for result in loaded.results if result.run in new]
    return Results(results=results, invocations=list(runs.values()))
