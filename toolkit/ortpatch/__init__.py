"""Patch, build and measure ONNX Runtime's cuDNN frontend pin. docs/python.md describes these names."""

import importlib
from typing import TYPE_CHECKING

from ortpatch.errors import CheckFailedError, InputError, OrtpatchError
from ortpatch.progress import Listener, listening
from ortpatch.version import __version__ as __version__

if TYPE_CHECKING:
    from ortpatch.api.build import build
    from ortpatch.api.hotfix import hotfix
    from ortpatch.api.inspect import inspect
    from ortpatch.api.matrix import bench, run_matrix

__all__ = ["bench", "build", "hotfix", "inspect", "run_matrix"]
__all__ += ["CheckFailedError", "InputError", "Listener", "OrtpatchError", "listening"]


def __getattr__(name: str) -> object:
    """The functions are imported on first use, so that `--help` and the worker start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'ortpatch' has no attribute {name!r}")
    module = "matrix" if name in ("bench", "run_matrix") else name
    return getattr(importlib.import_module(f"ortpatch.api.{module}"), name)
