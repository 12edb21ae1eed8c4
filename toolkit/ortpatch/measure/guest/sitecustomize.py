"""Python imports this as the user's program starts, since its folder is first on PYTHONPATH."""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path

import ortpatch_guest  # type: ignore[import-not-found]

ortpatch_guest.watch()
sys.path[:] = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
# The module that this one hides still runs.
_hidden = importlib.machinery.PathFinder.find_spec(__name__)
if _hidden and _hidden.loader:
    sys.modules[__name__] = importlib.util.module_from_spec(_hidden)
    _hidden.loader.exec_module(sys.modules[__name__])
