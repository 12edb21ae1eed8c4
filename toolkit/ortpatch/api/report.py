"""`report`: stored results. It works on any system."""

from collections.abc import Sequence
from pathlib import Path

from ortpatch.paths import require_writable
from ortpatch.report import folders
from ortpatch.report.verdicts import Report, judge


def report(paths: Sequence[Path], out: Path | None) -> Report:
    if out:
        require_writable(out)
    merged = judge(folders.read(paths))
    return folders.write(out, merged) if out else merged
