"""The speed repair: the provider's plan building is redirected to the library in `native/shipped`."""

from dataclasses import dataclass

from ortpatch.formats.levels import Speed
from ortpatch.host import cuda
from ortpatch.hotfixes import query_cache
from ortpatch.hotfixes.library import Library, LinkStub, refusal
from ortpatch.measure.behaviour import Behaviour
from ortpatch.ort import elf
from ortpatch.ort.binary import Binary
from ortpatch.support import resources
from ortpatch.support.errors import CheckFailedError

BACKEND = {
    f"cudnnBackend{name}"
    for name in (
        "CreateDescriptor",
        "DestroyDescriptor",
        "SetAttribute",
        "GetAttribute",
        "Finalize",
        "Execute",
    )
}
_CUDNN = BACKEND | {"cudnnCreate", "cudnnDestroy"}
# The other functions that the library calls, which `backend.h` and `runtime.h` declare.
_CALLED_IN_CUDNN = {"cudnnGetStream", "cudnnGetVersion"}
_CALLED_IN_RUNTIME = {
    "cudaDeviceGetAttribute",
    "cudaGetDevice",
    "cudaMemset",
    "cudaMemsetAsync",
    "cudaStreamSynchronize",
}


@dataclass(frozen=True)
class SpeedRepair:
    level: Speed

    def needed(self, counts: Behaviour) -> bool:
        return query_cache.needed(counts) or not counts.shares_plans

    def library(self, binary: Binary) -> Library:
        imports = query_cache.unrepaired_imports(binary)
        by_dlsym = _is_bound_by_dlsym(binary, imports)
        major = query_cache.runtime_major(binary, imports)
        replaces = {cuda.QUERY[major], "cudaMemset"}
        links = [LinkStub(cuda.runtime_soname(major), {cuda.QUERY[major], *_CALLED_IN_RUNTIME})]
        if by_dlsym:
            replaces.add("dlsym")
            # Before glibc 2.34, dlsym is only in libdl. Later versions still serve an import from there.
            links.append(LinkStub("libdl.so.2", ["dlsym"], binary.platform.first_glibc))
        else:
            replaces |= _CUDNN
            links.append(LinkStub(cuda.CUDNN, _CUDNN | _CALLED_IN_CUDNN))
        defines = {"CUDA_MAJOR": major, "LEVEL": self.level.upper(), "BY_DLSYM": int(by_dlsym)}
        return Library(self.level, binary.platform, source_files(), defines, links, replaces)

    def prove(self, before: Behaviour, after: Behaviour) -> str:
        queries = query_cache.prove(before, after)
        if not after.shares_plans or after.plans > before.plans:
            raise refusal(f"built {before.plans} plans before, and still builds {after.plans}")
        return f"{queries} Plans of convolutions: {before.plans} unrepaired, {after.plans} now."


def source_files() -> list[str]:
    """Sorted, since their order decides the library's bytes."""
    return sorted(file.name for file in resources.NATIVE.glob("shipped/*.c"))


def is_unserved(function: str) -> bool:
    """Whether this function of cuDNN may take a descriptor, and the library does not replace it.

    The provider would pass it one of the library's proxies, which cuDNN would read as its own descriptor."""
    return function not in BACKEND and function.startswith(("cudnnBackend", "cudnnGetExecutionPlan"))


def _is_bound_by_dlsym(binary: Binary, imports: set[str]) -> bool:
    """Whether the provider looks cuDNN's functions up, rather than importing them. Refuses any other kind."""
    named = imports | set(elf.strings(binary.provider, rb"cudnn[A-Z]\w+(?=\0)"))
    if not named >= _CUDNN:
        raise CheckFailedError(
            "This provider builds no cuDNN plans for its convolutions, so there is nothing to speed up.",
            "The speed repair is for ORT 1.20 and later, with a shared cuDNN 9.",
        )
    unknown = sorted(name for name in named if is_unserved(name))
    if unknown:
        raise refusal(f"calls {unknown[0]}, which the speed repair does not know")
    if imports >= _CUDNN:
        return False
    if "dlsym" in imports and imports.isdisjoint(_CUDNN):
        return True
    raise refusal("neither imports all of cuDNN's plan functions nor finds them all by dlsym")
