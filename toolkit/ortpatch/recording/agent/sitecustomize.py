"""Starts the agent. Python imports this as the program starts, since its folder is first on PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys
from contextlib import suppress

_before = set(sys.modules)
with suppress(Exception):  # If the agent cannot start, as in an older Python, the program runs unwatched.
    importlib.import_module("ortpatch_agent").watch()

# Python puts the program's folder on the path only after this module has run. If the program has a json.py
# of its own, say, the standard one that the agent imported would hide it, so such modules are forgotten.
with suppress(Exception):
    _start = os.path.realpath("." if sys.argv[0] in ("", "-", "-c", "-m") else sys.argv[0])
    _folder = _start if os.path.isdir(_start) else os.path.dirname(_start)
    for _name in set(sys.modules) - _before:
        _namesake = importlib.machinery.PathFinder.find_spec(_name.partition(".")[0], [_folder])
        if _namesake and _namesake.origin:
            del sys.modules[_name]

# Python imports only the first sitecustomize on the path, so the user's own must be run from here.
sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
_hidden = importlib.machinery.PathFinder.find_spec(__name__)
if _hidden and _hidden.loader:
    sys.modules[__name__] = importlib.util.module_from_spec(_hidden)
    _hidden.loader.exec_module(sys.modules[__name__])
