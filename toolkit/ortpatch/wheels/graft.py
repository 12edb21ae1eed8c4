"""Puts a compiled provider into a wheel. ORT never checks that a core and a provider agree, so this does."""

import re
from collections.abc import Iterable
from pathlib import Path

from ortpatch.core import cuda
from ortpatch.core.errors import CheckFailedError
from ortpatch.core.records import Binary, Provenance
from ortpatch.wheels import binary as binaries
from ortpatch.wheels import repack, vtables

_PROVIDER_ONLY = (
    "onnxruntime/core/providers/cuda/",
    "onnxruntime/contrib_ops/cuda/",
    "onnxruntime/test/",
    "docs/",
)
# The provider's classes that the core calls through.
_CALLED_BY_THE_CORE = ("CUDAExecutionProvider", "GPUDataTransfer", "ProviderInfo_CUDA_Impl")
_PACKAGE_INFO = "build_and_package_info.py"


def _refusal(why: str) -> CheckFailedError:
    return CheckFailedError(f"The graft is refused: {why}.", "Build a whole wheel, without --graft.")


def require_same_source(official: Binary, commit: str | None, changed: Iterable[str]) -> None:
    built_from = binaries.ort_commit(official)
    if not commit or not built_from:
        raise _refusal(
            "the source is not a clean, known commit" if built_from else "the wheel names no commit"
        )
    if not commit.startswith(built_from) and not built_from.startswith(commit):
        raise _refusal(f"the official wheel was built from {built_from}, and this source is {commit[:10]}")
    for name in changed:
        if not name.startswith(_PROVIDER_ONLY):
            raise _refusal(f"a patch changes {name}, which is not the provider's alone")


def require_same_host(official: Binary, expected_slots: int) -> None:
    actual = vtables.slots(official.core, "ProviderHostImpl") if official.core else None
    if actual != expected_slots:
        raise _refusal(
            f"the provider expects {expected_slots} functions of the core, and the official core "
            f"shows {actual or 'none'}"
        )


def require_same_interfaces(official: Binary, provider: Path) -> None:
    for name in _CALLED_BY_THE_CORE:
        theirs, ours = vtables.slots(official.provider, name), vtables.slots(provider, name)
        if theirs is None or theirs != ours:
            raise _refusal(f"{name} has {ours} virtual functions here, and {theirs} in the official provider")
    theirs_abseil, ours_abseil = (
        binaries.abseil_versions(official.provider),
        binaries.abseil_versions(provider),
    )
    if theirs_abseil != ours_abseil:
        raise _refusal(
            f"Abseil is {sorted(ours_abseil)} here, and {sorted(theirs_abseil)} in the official wheel"
        )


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
