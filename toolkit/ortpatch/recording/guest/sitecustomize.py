"""Python imports this as the user's program starts, since its folder is first on PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys
from contextlib import suppress

_before = set(sys.modules)
with suppress(Exception):  # An older Python, say. It then runs unwatched.
    importlib.import_module("ortpatch_guest").watch()
with suppress(Exception):  # The program's folder is not yet on the path, and may have a json.py of its own.
    _start = os.path.realpath("." if sys.argv[0] in ("", "-", "-c", "-m") else sys.argv[0])
    _folder = _start if os.path.isdir(_start) else os.path.dirname(_start)
    for _name in set(sys.modules) - _before:
        _own = importlib.machinery.PathFinder.find_spec(_name.partition(".")[0], [_folder])
        if _own and _own.origin:
            del sys.modules[_name]
sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
# The module that this one hides still runs.
_hidden = importlib.machinery.PathFinder.find_spec(__name__)
if _hidden and _hidden.loader:
    sys.modules[__name__] = importlib.util.module_from_spec(_hidden)
    _hidden.loader.exec_module(sys.modules[__name__])
