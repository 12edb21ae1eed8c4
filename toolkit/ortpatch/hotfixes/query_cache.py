"""The hotfix: the provider's one import of the query is redirected to a cache."""

from ortpatch.host import cuda
from ortpatch.hotfixes.library import Library, LinkStub, refusal
from ortpatch.measure.behaviour import Behaviour
from ortpatch.ort import repair_files
from ortpatch.ort.binary import Binary

_FILES = ("log.c", "property_cache.c", "query.c")


def needed(counts: Behaviour) -> bool:
    return counts.all_queries > 0


def runtime_major(binary: Binary, imports: set[str]) -> int:
    if binary.cuda_major is None or cuda.QUERY.get(binary.cuda_major) not in imports:
        raise refusal("does not import the query from a shared CUDA 12 or 13 runtime")
    return binary.cuda_major


def unrepaired_imports(binary: Binary) -> set[str]:
    return {repair_files.unrepaired(name) for name in binary.linkage.imports}


def library(binary: Binary) -> Library:
    major = runtime_major(binary, unrepaired_imports(binary))
    query = [cuda.QUERY[major]]
    links = [LinkStub(cuda.runtime_soname(major), query)]
    return Library("queries", binary.platform, _FILES, {"CUDA_MAJOR": major}, links, query)


def prove(before: Behaviour, after: Behaviour) -> str:
    if needed(after):
        raise refusal(
            f"also finds the query by dlsym, and still makes {after.all_queries} of {before.all_queries}"
        )
    if before.attention and not after.attention:
        raise refusal("ran attention before the repair, and does not run it afterwards")
    message = (
        f"Queries on the null device, for {before.convolutions} convolutions and "
        f"{before.shape_changes} shape changes: {before.queries} before, {after.queries} after."
    )
    if before.attention:
        message += f" For attention: {before.attention_queries} before, {after.attention_queries} after."
    return message
