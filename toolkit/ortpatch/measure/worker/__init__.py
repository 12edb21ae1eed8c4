"""The only code that loads ORT. It always runs in a process of its own, which `launch.call` starts.

That may be the user's Python, so this package needs only Python 3.10 and numpy."""

import os
import pickle
import pkgutil
import sys
from pathlib import Path


def main() -> None:
    """The reply goes to a file of its own, apart from whatever ORT prints."""
    task, *arguments = pickle.loads(Path("job").read_bytes())
    result = pkgutil.resolve_name(task)(*arguments)
    Path("reply").write_bytes(pickle.dumps(result))
    sys.stdout.flush()
    os._exit(0)  # Unloading ORT is slow, and would call hooks that Python has freed.
