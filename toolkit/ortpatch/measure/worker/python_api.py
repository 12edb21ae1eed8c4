"""A session through ORT's Python package."""

import sys
import tempfile
from pathlib import Path

import numpy as np

from ortpatch.workloads.tensors import Array
from ortpatch.workloads.trials import Trial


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
    link, name = Path(tempfile.mkdtemp(dir="."), "link"), Path(model).name
    link.symlink_to(Path(model).parent if name.isprintable() else model)
    return str(link / name if name.isprintable() else link)


class PythonSession:
    def __init__(self, trial: Trial, on_cpu: bool = False, memory_patterns: bool = True) -> None:
        import onnxruntime as ort

        options = ort.SessionOptions()
        options.log_severity_level = 3
        level = {"none": "DISABLE_ALL"}.get(trial.optimization, f"ENABLE_{trial.optimization.upper()}")
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, f"ORT_{level}")
        options.use_deterministic_compute = trial.deterministic
        options.enable_mem_pattern = memory_patterns
        if not on_cpu:
            options.intra_op_num_threads = 1  # Idle pool threads spin, and would count as user time.
        provider = ("CPUExecutionProvider", {}) if on_cpu else ("CUDAExecutionProvider", trial.options)
        self._session = ort.InferenceSession(
            _printable(trial.model), options, providers=[provider], enable_fallback=0
        )
        self._session.disable_fallback()
        if self._session.get_providers()[0] != provider[0]:
            raise RuntimeError("The CUDA provider did not load, and ORT fell back to the CPU.")

    def run(self, feed: dict[str, Array]) -> list[Array]:
        return [np.asarray(output) for output in self._session.run(None, feed)]

    def integers(self, feed: dict[str, Array], output: str) -> list[int]:
        return list(map(int, self._session.run([output], feed)[0]))
