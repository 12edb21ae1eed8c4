"""Patch, build and measure ONNX Runtime's cuDNN frontend pin. docs/python.md describes these names."""

from ortpatch.version import __version__ as __version__

TYPE_CHECKING = False  # Not typing's, which would load before the command can handle Ctrl-C.
if TYPE_CHECKING:
    from ortpatch.api.build import build
    from ortpatch.api.hotfix import hotfix
    from ortpatch.api.inspect import inspect
    from ortpatch.api.matrix import bench, run_matrix
    from ortpatch.support.errors import CheckFailedError, InputError, OrtpatchError
    from ortpatch.support.progress import Listener, listening

__all__ = ["bench", "build", "hotfix", "inspect", "run_matrix"]
__all__ += ["CheckFailedError", "InputError", "Listener", "OrtpatchError", "listening"]
_MODULES = {
    **{name: f"api.{name}" for name in ("build", "hotfix", "inspect")},
    **dict.fromkeys(["bench", "run_matrix"], "api.matrix"),
    **dict.fromkeys(["CheckFailedError", "InputError", "OrtpatchError"], "support.errors"),
    **dict.fromkeys(["Listener", "listening"], "support.progress"),
}


def __getattr__(name: str) -> object:
    """Names are imported on first use, so that `--help` and the worker start quickly."""
    import importlib

    if name not in __all__:
        raise AttributeError(f"module 'ortpatch' has no attribute {name!r}")
    return getattr(importlib.import_module(f"ortpatch.{_MODULES[name]}"), name)
