"""Runs a long build step: progress, the log, the first real error, and fewer jobs after a kill."""

import re
import signal
import time
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path

from ortpatch.host import machine
from ortpatch.support import process, progress
from ortpatch.support.errors import DiskFullError, OrtpatchError
from ortpatch.support.printable import plural
from ortpatch.support.redact import redact

_STEP = re.compile(r"\[(\d+)/(\d+)\] ")
_KILLED = re.compile(r"Killed signal|^Killed|signal 9|code=137|out of memory|memory exhausted|std::bad_alloc")
_ERROR = re.compile(r"\berror\b( #?[\w-]+)?:|CMake Error|undefined reference|\w+Error: ")
_CONTEXT_LINES = 6


class StepFailedError(OrtpatchError):
    def __init__(self, title: str, lines: list[str], log: Path) -> None:
        cure = f"The whole log is {log}. Run again after mending it; the build will resume."
        if any(line.startswith("FAILED: ") and "contrib_ops/cuda/bert" in line for line in lines):
            cure += " Some versions of ORT compile contrib_ops/cuda/bert only with --profile full."
        super().__init__(f"{title} failed. The first error:\n{first_error(lines)}", cure)
        self.lines = lines

    def is_about(self, files: Iterable[str]) -> bool:
        """Whether the compiler's messages name one of these files."""
        return any(f"{file}:" in line or f"{file}(" in line for file in files for line in self.lines)


def jobs_for(memory: int, lean: bool) -> int:
    per_job = (3 if lean else 6) << 30  # The frontend's headers take 2.5 GB; attention kernels up to 6.
    return max(1, min(machine.cores(), memory // per_job))


def run(
    title: str, command: Callable[[int], process.Command], jobs: int, env: process.Environment, log: Path
) -> int:
    """Runs `command(jobs)`. Returns how many files it compiled."""
    compiled = 0
    with progress.step(title):
        while True:
            status, lines = _stream(command(jobs), env, log)
            compiled += sum(1 for line in lines if _STEP.match(line) and " Building " in line)
            if status == 0:
                return compiled
            if any("No space left on device" in line for line in lines):
                raise DiskFullError("The build will resume.")
            was_killed = status == -signal.SIGKILL or any(_KILLED.search(line) for line in lines)
            if not was_killed:
                raise StepFailedError(title, lines, log)
            if jobs == 1:
                raise OrtpatchError(
                    "The compiler was killed for lack of memory, even with one job.",
                    "Use --profile lean, or add memory or swap. The build will resume.",
                )
            jobs //= 2
            progress.note(
                "The compiler was killed, most likely for lack of memory. "
                f"Resuming with {plural(jobs, 'job')}."
            )


def first_error(lines: list[str]) -> str:
    """The first error and the lines after it, or else the end of the output."""
    for number, line in enumerate(lines):
        if _ERROR.search(line):
            return process.tail("".join(lines[number : number + _CONTEXT_LINES]))
    return process.tail("".join(lines[-_CONTEXT_LINES:]))


def _stream(command: process.Command, env: process.Environment, log: Path) -> tuple[int, list[str]]:
    lines: list[str] = []
    # The time left is estimated from the latest steps, since early ones are far quicker than later ones.
    recent = deque([time.monotonic()], maxlen=60)
    with (
        log.open("a", encoding="utf-8", buffering=1) as file,
        process.start(command, cwd=log.parent, env=env) as child,
    ):
        for line in map(redact, child.stdout or ()):
            file.write(line)
            lines.append(line)
            step = _STEP.match(line)
            if step:
                done = int(step[1])
                total = max(int(step[2]), 1)
                recent.append(time.monotonic())
                left = (total - done) * (recent[-1] - recent[0]) / (len(recent) - 1)
                progress.advance(
                    done / total, f"{done} of {total} steps, about {progress.duration(left)} left"
                )
        return child.wait(), lines
