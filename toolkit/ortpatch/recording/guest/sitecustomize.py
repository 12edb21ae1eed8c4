"""Python imports this as the user's program starts, since its folder is first on PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys
from contextlib import suppress

with suppress(Exception):  # An older Python, say. It then runs unwatched.
    importlib.import_module("ortpatch_guest").watch()
sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
# The module that this one hides still runs.
_hidden = importlib.machinery.PathFinder.find_spec(__name__)
if _hidden and _hidden.loader:
    sys.modules[__name__] = importlib.util.module_from_spec(_hidden)
    _hidden.loader.exec_module(sys.modules[__name__])
