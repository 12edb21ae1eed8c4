"""Holds the planning time that `count` gives to what --fastest then saves, and times `count`. Needs a GPU.

The two commands run one program, on stock and on a repaired ORT. They are split as a shell would split them,
and no shell runs them, so set a variable with `env`. tests/native/changing_shapes.c is such a program.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
import time

WITHIN = 0.25  # Of the saving.
MOST_OVERHEAD = 0.05


def timed(command):
    """Its seconds, and its output."""
    started = time.perf_counter()
    finished = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    seconds = time.perf_counter() - started
    if finished.returncode:
        said = finished.stderr.decode(errors="replace")[-2000:]
        sys.exit(
            f"{said}\n{shlex.join(command)} ended with status {finished.returncode}. Check it by itself."
        )
    return seconds, finished.stdout


def counted(command):
    seconds, output = timed([sys.executable, "-m", "ortpatch", "count", "--json", "--", *command])
    count = json.loads(output)
    if count["planning_s"] is None:
        sys.exit(f"count timed no planning in {shlex.join(command)}. Check that it runs ORT on CUDA.")
    return seconds, count


def measure(stock, fastest, number):
    """One round's seconds. Each round starts with another of the three, so that none gains by its place."""
    seconds = {}
    order = ["stock", "counted", "fastest"]
    for name in order[number % 3 :] + order[: number % 3]:
        if name == "counted":
            seconds["whole command"], count = counted(stock)
            seconds["counted"] = count["wall_ms"] / 1e3
            seconds |= {field: count[field] for field in ("planning_s", "first_graphs_s")}
        else:
            seconds[name], _ = timed(stock if name == "stock" else fastest)
    return seconds


def row(title, seconds):
    return f"{title:9}" + ", ".join(f"{name} {seconds[name]:.3f}" for name in sorted(seconds))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stock", required=True, type=shlex.split, metavar="COMMAND")
    parser.add_argument("--fastest", required=True, type=shlex.split, metavar="COMMAND")
    parser.add_argument("--rounds", type=int, default=3)
    asked = parser.parse_args()
    if asked.rounds < 1:
        parser.error("--rounds must be at least 1")
    # These also compile the counter, and fill the caches of the disk and the driver.
    for flag, command, level in (("--stock", asked.stock, None), ("--fastest", asked.fastest, "fastest")):
        _, count = counted(command)
        print(
            f"{flag}: hotfix {count['hotfix']}, {count['plans']} plans, planning_s {count['planning_s']:.3f}"
        )
        if count["hotfix"] != level:
            sys.exit(f"The command of {flag} loads another ORT. Check its paths, and ORTPATCH_SPEED.")

    rounds = []
    for number in range(asked.rounds):
        rounds.append(measure(asked.stock, asked.fastest, number))
        print(row(f"Round {number + 1}", rounds[-1]))
    median = {name: statistics.median(seconds[name] for seconds in rounds) for name in rounds[0]}
    print(row("Median", median))
    stock, planning = median["stock"], median["planning_s"]
    saving = stock - median["fastest"]
    if saving <= 0:
        sys.exit("--fastest saved nothing. Give the program more changes of shape.")
    overhead, whole = median["counted"] / stock - 1, median["whole command"] / stock - 1
    spread = (max(r["stock"] for r in rounds) - min(r["stock"] for r in rounds)) / stock
    ratio = planning / saving
    print(f"--fastest saves {saving:.3f} s, and planning_s is {planning:.3f}: a ratio of {ratio:.3f}.")
    print(f"count adds {overhead:+.1%} to the program, and {whole:+.1%} with its own start and end.")
    print(f"Stock's rounds differ by {spread:.1%}.")
    return abs(ratio - 1) > WITHIN or overhead > MOST_OVERHEAD


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    sys.exit(main())
