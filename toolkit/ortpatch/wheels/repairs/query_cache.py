"""The hotfix: the provider's one import of the query is redirected to a cache."""

from ortpatch import elf, resources
from ortpatch.fetch.index import Index
from ortpatch.host import compilers, cuda
from ortpatch.records import Behaviour, Binary
from ortpatch.wheels.repairs.rewriting import Rewrite, refusal

NAME = "hotfix"
# Build scripts that copy `libonnxruntime*` take it along.
_HELPER = "libonnxruntime_providers_cuda_hotfix.so"
_REPLACEMENT = "ortpatch_cached_properties_cu{major}"


def needed(counts: Behaviour) -> bool:
    return counts.queries > 0


def present(binary: Binary) -> bool:
    return _REPLACEMENT.format(major=binary.cuda_major) in elf.linkage(binary.provider).imports


def rewrite(index: Index, binary: Binary) -> Rewrite:
    major = binary.cuda_major
    if major is None or cuda.QUERY.get(major) not in elf.linkage(binary.provider).imports:
        raise refusal("does not import the query from a shared CUDA 12 or 13 runtime")
    # Linking to a stand-in gives the import its version, so that it binds to this runtime and no other.
    stand_in = f"int {cuda.QUERY[major]}(void) {{ return 0; }}"
    runtime = compilers.library(index, cuda.runtime_soname(major), stand_in, versioned=True)
    flags = [f"-DCUDA_MAJOR={major}", "-fno-stack-protector", "-U_FORTIFY_SOURCE", str(runtime)]
    helper = compilers.library(index, _HELPER, resources.native_source("shipped/hotfix.c"), flags)
    return Rewrite(NAME, helper, {cuda.QUERY[major]: _REPLACEMENT.format(major=major)})


def prove(before: Behaviour, after: Behaviour) -> str:
    if after.queries:
        raise refusal(f"also finds the query by dlsym, and still makes {after.queries} of {before.queries}")
    return (
        f"Queries on the null device, for {before.convolutions} convolutions and "
        f"{before.shape_changes} shape changes: {before.queries} before, {after.queries} after."
    )
