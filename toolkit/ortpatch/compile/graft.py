"""ORT never checks that a core and a provider agree, so a graft must."""

from collections.abc import Iterable
from pathlib import Path

from ortpatch.compile import vtables
from ortpatch.ort import binary as binaries
from ortpatch.ort import elf
from ortpatch.ort.binary import Binary
from ortpatch.support.errors import CheckFailedError

_PROVIDER_ONLY = (
    "onnxruntime/core/providers/cuda/",
    "onnxruntime/contrib_ops/cuda/",
    "onnxruntime/test/",
    "docs/",
)
# The provider's classes that the core calls through.
_CALLED_BY_THE_CORE = ("CUDAExecutionProvider", "GPUDataTransfer", "ProviderInfo_CUDA_Impl")


def _refusal(why: str) -> CheckFailedError:
    return CheckFailedError(f"The graft is refused: {why}.", "Build a whole wheel, without --graft.")


def require_same_source(official: Binary, commit: str | None, changed: Iterable[str]) -> None:
    built_from = binaries.ort_commit(official)
    if not built_from:
        raise _refusal("the wheel names no commit")
    if not commit:
        raise _refusal("the source is not a clean, known commit")
    if not commit.startswith(built_from) and not built_from.startswith(commit):
        raise _refusal(f"the official wheel was built from {built_from}, and this source is {commit[:10]}")
    for name in changed:
        if not name.startswith(_PROVIDER_ONLY):
            raise _refusal(f"a patch changes {name}, which is not the provider's alone")


def runtime_of_core(official: Binary) -> int | None:
    """The major version of the CUDA runtime that the core links. Most releases' cores link none."""
    return binaries.linked_cuda(elf.linkage(official.core)) if official.core else None


def require_same_runtime(official: Binary, cuda: int) -> None:
    linked = runtime_of_core(official)
    if linked not in (None, cuda):
        raise CheckFailedError(
            f"The graft is refused: the official core links CUDA {linked}, and the toolkit is CUDA {cuda}.",
            f"Give --cuda {linked} or --cuda {cuda}, which chooses both.",
        )


def require_same_host(official: Binary, expected_slots: int) -> None:
    """The provider calls the core by slot in ProviderHost, so another table would call wrong functions."""
    actual = vtables.slots(official.core, "ProviderHostImpl") if official.core else None
    if actual != expected_slots:
        raise _refusal(
            f"the provider expects {expected_slots} functions of the core, and the official core "
            f"shows {actual or 'none'}"
        )


def require_same_interfaces(official: Binary, provider: Path) -> None:
    """The core calls the provider through virtual tables, and the two pass Abseil's containers."""
    for name in _CALLED_BY_THE_CORE:
        theirs = vtables.slots(official.provider, name)
        ours = vtables.slots(provider, name)
        if theirs is None or theirs != ours:
            raise _refusal(f"{name} has {ours} virtual functions here, and {theirs} in the official provider")
    their_abseil = sorted(binaries.abseil_versions(official.provider))
    our_abseil = sorted(binaries.abseil_versions(provider))
    if their_abseil != our_abseil:
        raise _refusal(f"Abseil is {our_abseil} here, and {their_abseil} in the official wheel")
