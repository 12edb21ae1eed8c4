"""A user's first lines, run as a script in an environment that holds the wheel and nothing of ours."""

import os
import re
import sys
from pathlib import Path


def main(model: str, *libraries: str) -> str | None:
    import onnxruntime as ort

    if os.environ.get("ORT_CUDA_UNAVAILABLE"):
        return "It turns CUDA off at import, by setting ORT_CUDA_UNAVAILABLE."
    if hasattr(ort, "preload_dlls"):  # From ORT 1.21.
        ort.preload_dlls()
    session = ort.InferenceSession(model, ort.SessionOptions(), providers=[("CUDAExecutionProvider", {})])
    session.disable_fallback()
    if session.get_providers()[0] != "CUDAExecutionProvider":
        return "The CUDA provider did not load, and ORT fell back to the CPU."
    session.run(None, {"x": [[[[0.0] * 8] * 8] * 4]})
    # This host may have a CUDA in the loader's own folders, which would hide that ORT cannot find the one
    # from pip. So each library must have come from the scratch folder that this runs in.
    for mapped in re.findall(r" (/.*)", os.fsdecode(Path("/proc/self/maps").read_bytes())):
        if Path(mapped).name.startswith(libraries) and not Path(mapped).is_relative_to(Path.cwd()):
            return f"It loads {mapped}, and not the library of NVIDIA's wheel."
    return None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
