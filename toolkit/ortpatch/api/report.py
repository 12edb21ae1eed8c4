"""`report`: stored results. It works on any system."""

from collections.abc import Sequence
from pathlib import Path

from ortpatch.report import folders
from ortpatch.report.verdicts import Report, judge
from ortpatch.support.paths import require_writable


def report(paths: Sequence[Path], out: Path | None) -> Report:
    if out:
        require_writable(out)
    merged = judge(folders.read(paths))
    return folders.write(out, merged) if out else merged
