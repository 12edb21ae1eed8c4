"""Feeds damaged files to one group of readers. Each must read its file or refuse it, within the limits.

python tests/fuzz/run.py elf --seconds 600
python tests/fuzz/run.py elf --seed 1234 --inputs 1    # That input again. If it fails, its files stay.
"""

import argparse
import contextlib
import faulthandler
import itertools
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))

from fuzz import binaries, sources, stored, workloads
from fuzz.damage import Damage
from ortpatch.support.errors import OrtpatchError

# A target writes one input into the working folder, with the help of a `Damage`, and reads it.
TARGETS = {
    "elf": binaries.libraries,
    "archives": binaries.packages,
    "stored": stored.any_file,
    "matrix": sources.matrix_file,
    "patches": sources.patches,
    "models": workloads.model_and_shapes,
    "recordings": workloads.recording,
}
MORE_MEMORY = 1 << 30
CPU_SECONDS = 5
WALL_SECONDS = 60  # For a child process, or a call that blocks.


class Hang(BaseException):
    """Not an Exception, so that no reader can catch it."""


def _stop(number, frame):
    raise Hang


@contextlib.contextmanager
def limited():
    memory = resource.getrlimit(resource.RLIMIT_AS)
    handlers = {number: signal.signal(number, _stop) for number in (signal.SIGPROF, signal.SIGALRM)}
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + MORE_MEMORY, memory[1]))
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    signal.setitimer(signal.ITIMER_REAL, WALL_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.setitimer(signal.ITIMER_REAL, 0)
        resource.setrlimit(resource.RLIMIT_AS, memory)
        for number, handler in handlers.items():
            signal.signal(number, handler)


def attempt(target, damage, folder):
    """Returns "read" or "refused". Whatever it raises is a fault, and then `folder` stays."""
    folder.mkdir()
    outcome = "read"
    with contextlib.chdir(folder), limited():
        try:
            target(damage)
        except OrtpatchError as error:
            if isinstance(error.__cause__, MemoryError) or "std::bad_alloc" in error.cause:
                raise
            outcome = "refused"
    shutil.rmtree(folder)
    return outcome


def _place(error):
    """Faults of one type in one line of ours count as one."""
    frames = traceback.extract_tb(error.__traceback__)
    last = ([frame for frame in frames if "/ortpatch/" in frame.filename] or frames)[-1]
    return f"{type(error).__name__} at {Path(last.filename).name}:{last.lineno}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0, help="That of the first input. The rest count up.")
    parser.add_argument("--inputs", type=int, help="Stop after so many.")
    arguments = parser.parse_args()
    faulthandler.enable()  # After a crash in native code, the last folder in `scratch` names the seed.
    scratch = Path(tempfile.mkdtemp(prefix=f"fuzz-{arguments.target}-"))
    outcomes, faults = Counter(), Counter()
    deadline = time.monotonic() + arguments.seconds
    for seed in itertools.islice(itertools.count(arguments.seed), arguments.inputs):
        folder = scratch / str(seed)
        try:
            outcomes[attempt(TARGETS[arguments.target], Damage(seed), folder)] += 1
        except (Exception, Hang) as error:
            place = _place(error)
            faults[place] += 1
            if faults[place] == 1:
                print(f"Seed {seed}: {place}. Its files are in {folder}.", flush=True)
                traceback.print_exception(error, limit=-6)
            else:
                shutil.rmtree(folder)
        if time.monotonic() > deadline:
            break
    print(f"{outcomes['read']:,} read, {outcomes['refused']:,} refused, {faults.total():,} faults")
    if not faults:
        scratch.rmdir()
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
