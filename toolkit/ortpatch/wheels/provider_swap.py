"""Puts a compiled provider into a wheel, official or just built."""

import re
from pathlib import Path

from ortpatch.core import cuda
from ortpatch.core.records import Binary, Provenance
from ortpatch.wheels import repack

_PACKAGE_INFO = "build_and_package_info.py"


def insert(wheel: Path, base: Binary, provider: Path, record: Provenance, folder: Path) -> Path:
    """Also makes the wheel ask for the CUDA version that its new provider needs."""
    inner = base.provider.relative_to(base.root)
    replacements: dict[str, Path | bytes] = {str(inner): provider}
    major, minor = map(int, record.toolchain["cuda"].split(".")[:2])
    if major == base.cuda_major:
        return repack.wheel(wheel, folder, replacements, record)
    info = base.provider.with_name(_PACKAGE_INFO)
    if info.is_file():
        text = re.sub(r"(?m)^cuda_version = .*$", f"cuda_version = '{major}.{minor}'", info.read_text())
        replacements[str(inner.with_name(_PACKAGE_INFO))] = re.sub(
            r"(?m)^cudart_version = .*\n", "", text
        ).encode()
    return repack.wheel(wheel, folder, replacements, record, lambda metadata: _with_runtime(metadata, major))


def _with_runtime(metadata: str, major: int) -> str:
    metadata = re.sub(r"(?m)^(Requires-Dist: nvidia-.*|Provides-Extra: (cuda|cudnn))\n", "", metadata)
    lines = ["Provides-Extra: cuda", "Provides-Extra: cudnn"]
    for project, version in cuda.RUNTIME_PACKAGES[major].items():
        extra = "cudnn" if "cudnn" in project else "cuda"
        lines.append(f'Requires-Dist: {project}~={".".join(version.split(".")[:2])}; extra == "{extra}"')
    return re.sub(r"(?m)^Version: .*\n", lambda match: match[0] + "\n".join(lines) + "\n", metadata, count=1)
