"""Result folders: writing one, and reading and merging several."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from ortpatch import progress
from ortpatch.errors import InputError
from ortpatch.files import move_aside, write_text
from ortpatch.report import html, markdown
from ortpatch.report.summary import summarize
from ortpatch.report.verdicts import Report
from ortpatch.results import Result, Results, Run

RESULTS = "results.json"


def to_json(report: Report) -> str:
    return json.dumps(report.model_dump(mode="json"))


def write(folder: Path, report: Report) -> Report:
    summary = summarize(report)
    _keep_earlier(folder / RESULTS, report)
    write_text(folder / RESULTS, to_json(report))
    write_text(folder / "report.md", markdown.render(summary))
    write_text(folder / "report.html", html.render(summary))
    return report.model_copy(update={"folder": folder})


def _keep_earlier(file: Path, results: Results) -> None:
    """Measurements that the new file would not hold move aside."""
    if not file.exists():
        return
    with suppress(InputError):
        if {run.id for run in _load(file).invocations} <= {run.id for run in results.invocations}:
            return
    kept = move_aside(file)
    progress.note(f"The results that were there are now {kept}.")


def read(paths: Sequence[Path]) -> Results:
    """Each path is a results file, or a folder with some at any depth. A run found twice counts once."""
    runs: dict[str, Run] = {}
    results: list[Result] = []
    for path in paths:
        files = [path] if path.is_file() else sorted(path.rglob(RESULTS))
        if not files:
            raise InputError(f"{path} holds no {RESULTS}.", "Give a folder that `matrix` or `bench` wrote.")
        for file in files:
            loaded = _load(file)
            new = {run.id: run for run in loaded.invocations if run.id not in runs}
            runs |= new
            results += [result for result in loaded.results if result.run in new]
    return Results(results=results, invocations=list(runs.values()))


def _load(file: Path) -> Results:
    try:
        return Results.model_validate_json(file.read_bytes())
    except ValidationError as invalid:
        error = invalid.errors()[0]
    if error["loc"] == ("schema",):
        raise InputError(
            f"{file} has schema {error['input']}, and this ortpatch reads 1.", "Upgrade ortpatch."
        )
    where = ".".join(map(str, error["loc"]))
    raise InputError(f"{file} is damaged, or is not ortpatch's: {where} {error['msg']}.", "Copy it again.")
