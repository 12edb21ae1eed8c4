"""The hotfix: the provider's one import of the query is redirected to a cache."""

from ortpatch import elf
from ortpatch.fetch.index import Index
from ortpatch.host import cuda
from ortpatch.records import Behaviour, Binary
from ortpatch.wheels.repairs.rewriting import Rewrite, helper, refusal, stand_in

NAME = "hotfix"
_FILES = ("log.c", "property_cache.c", "query.c")
_REPLACEMENT = "ortpatch_cached_properties_cu{major}"


def needed(counts: Behaviour) -> bool:
    return counts.all_queries > 0


def present(binary: Binary) -> bool:
    return _REPLACEMENT.format(major=binary.cuda_major) in elf.linkage(binary.provider).imports


def renames(binary: Binary) -> dict[str, str]:
    major = binary.cuda_major
    if major is None or cuda.QUERY.get(major) not in elf.linkage(binary.provider).imports:
        raise refusal("does not import the query from a shared CUDA 12 or 13 runtime")
    return {cuda.QUERY[major]: _REPLACEMENT.format(major=major)}


def rewrite(index: Index, binary: Binary) -> Rewrite:
    replaced, major = renames(binary), binary.cuda_major
    assert major
    runtime = stand_in(index, cuda.runtime_soname(major), replaced)
    return Rewrite(NAME, helper(index, _FILES, {"CUDA_MAJOR": major}, [runtime]), replaced)


def prove(before: Behaviour, after: Behaviour) -> str:
    if needed(after):
        raise refusal(
            f"also finds the query by dlsym, and still makes {after.all_queries} of {before.all_queries}"
        )
    if before.attention and not after.attention:
        raise refusal("ran attention before the repair, and does not run it afterwards")
    said = (
        f"Queries on the null device, for {before.convolutions} convolutions and "
        f"{before.shape_changes} shape changes: {before.queries} before, {after.queries} after."
    )
    if before.attention:
        said += f" For attention: {before.attention_queries} before, {after.attention_queries} after."
    return said
