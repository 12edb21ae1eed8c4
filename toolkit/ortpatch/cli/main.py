"""The `ortpatch` process: its signals and its streams. It imports late, so that these are set up first."""

import signal
import sys


def run(arguments: list[str]) -> int:
    """Runs a command in this process, and returns its exit status."""
    from ortpatch.cli import commands

    try:
        return commands.run(arguments)
    except KeyboardInterrupt:
        return _interrupted()


def _interrupted() -> int:
    print("Interrupted. Run the same command to resume.", file=sys.stderr)
    return 128 + signal.SIGINT


def main() -> None:
    # A signal that is ignored, as under nohup, stays so.
    stoppers = [
        n for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN
    ]
    received = []

    def stop(number: int, frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    def stop_again(lost: "sys.UnraisableHookArgs") -> None:
        """Python drops an exception that is raised while it is tidying up, as it does after each import."""
        if lost.exc_type is KeyboardInterrupt:
            signal.signal(signal.SIGALRM, stop)
            signal.setitimer(signal.ITIMER_REAL, 0.01)
        else:
            sys.__unraisablehook__(lost)

    try:
        try:
            sys.unraisablehook = stop_again
            for number in stoppers:
                signal.signal(number, stop)
            from ortpatch.cli import streams

            streams.protect()
            status = streams.settle(run(sys.argv[1:]))
        finally:
            for number in stoppers:
                signal.signal(number, signal.SIG_DFL)
    except BaseException:  # An import that is interrupted can raise anything.
        if not received:
            raise
        status = _interrupted()
    sys.exit(status)
