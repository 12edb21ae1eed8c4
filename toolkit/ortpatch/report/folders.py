"""Result folders: writing one, and reading and merging several."""

import json
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from ortpatch.formats.results import Invocation, Result, Results
from ortpatch.report import rendering
from ortpatch.report.summary import summarize
from ortpatch.report.verdicts import Report, judge
from ortpatch.support import outputs
from ortpatch.support.errors import InputError

RESULTS = "results.json"


def to_json(report: Report) -> str:
    return json.dumps(report.model_dump(mode="json"))


_FILES: dict[str, Callable[[Report], str]] = {
    RESULTS: to_json,
    "report.md": lambda report: rendering.markdown(summarize(report)),
    "report.html": lambda report: rendering.html(summarize(report)),
}


def write(folder: Path, report: Report) -> Report:
    earlier = _stored(folder / RESULTS)
    runs = {run.id for run in report.invocations}
    for name, render in _FILES.items():
        # Pages can be made again from their results. Results go only if the new file holds them.
        may_go = earlier and (name != RESULTS or {run.id for run in earlier.invocations} <= runs)
        ours = render(earlier).encode(errors="backslashreplace") if earlier and may_go else None
        outputs.write_text(folder / name, render(report), partial(operator.eq, ours))
    return report.model_copy(update={"folder": folder})


def _stored(file: Path) -> Report | None:
    with suppress(InputError):
        return judge(_load(file)) if file.is_file() else None
    return None


def read(paths: Sequence[Path]) -> Results:
    """Each path is a results file, or a folder with some at any depth. A run found twice counts once."""
    runs: dict[str, Invocation] = {}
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
    return Results.from_file(file, "ortpatch's", "Copy it again.")
