"""A session through ORT's Python package."""

import ctypes
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from ortpatch.workloads.sessions import SessionSpec
from ortpatch.workloads.tensors import BFLOAT16, BFLOAT16_TYPE, Array


def import_ort(site: str) -> None:
    """Imports the build under `site`, and no other."""
    sys.path.insert(0, site)
    import onnxruntime as ort

    if not Path(ort.__file__).is_relative_to(site):
        raise RuntimeError(f"Another onnxruntime, {ort.__file__}, was imported in place of this build.")


def _printable(model: str) -> str:
    """ORT's module takes no path that is not UTF-8. The folder is linked, as weights may lie in it."""
    if model.isprintable():
        return model
    path = Path(model)
    link = Path(tempfile.mkdtemp(dir="."), "link")
    if path.name.isprintable():
        link.symlink_to(path.parent)
        return str(link / path.name)
    link.symlink_to(model)
    return str(link)


def _array(value: Any) -> Array:
    if value.data_type() != "tensor(bfloat16)":
        return np.array(value.numpy())
    size = BFLOAT16.itemsize * int(np.prod(value.shape()))
    return np.frombuffer(ctypes.string_at(value.data_ptr(), size), BFLOAT16).reshape(value.shape())


class PythonSession:
    def __init__(
        self, spec: SessionSpec, on_cpu: bool = False, memory_patterns: bool = True, is_verbose: bool = False
    ) -> None:
        import onnxruntime as ort

        options = ort.SessionOptions()
        options.log_severity_level = 0 if is_verbose else 3
        level = "DISABLE_ALL" if spec.optimization == "none" else f"ENABLE_{spec.optimization.upper()}"
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, f"ORT_{level}")
        options.use_deterministic_compute = spec.deterministic
        options.enable_mem_pattern = memory_patterns
        if not on_cpu:
            options.intra_op_num_threads = 1  # Idle pool threads spin, and would count as user time.
        provider = ("CPUExecutionProvider", {}) if on_cpu else ("CUDAExecutionProvider", spec.options)
        self._session = ort.InferenceSession(
            _printable(spec.model), options, providers=[provider], enable_fallback=0
        )
        self._session.disable_fallback()
        if self._session.get_providers()[0] != provider[0]:
            raise RuntimeError("The CUDA provider did not load, and ORT fell back to the CPU.")
        edges = (*self._session.get_inputs(), *self._session.get_outputs())
        # numpy has no bfloat16, so such a model must be run with OrtValues.
        self._ort_value = ort.OrtValue if any(edge.type == "tensor(bfloat16)" for edge in edges) else None

    def run(self, feed: dict[str, Array]) -> list[Array]:
        if not self._ort_value:
            return [np.asarray(output) for output in self._session.run(None, feed)]
        values = {
            name: self._ort_value.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), BFLOAT16_TYPE)
            if array.dtype == BFLOAT16
            else self._ort_value.ortvalue_from_numpy(array)
            for name, array in feed.items()
        }
        return list(map(_array, self._session.run_with_ort_values(None, values)))

    def integers(self, feed: dict[str, Array], output: str) -> list[int]:
        return list(map(int, self._session.run([output], feed)[0]))
