"""The speed repair: the provider's plan building is redirected to the library in `native/shipped`."""

from dataclasses import dataclass

from ortpatch.formats.levels import Speed
from ortpatch.host import cuda
from ortpatch.hotfixes import query_cache
from ortpatch.hotfixes.library import Library, StandIn, refusal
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
# What the library calls besides, as `runtime.h` and `backend.h` declare it.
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
        by_dlsym, major = _is_bound_by_dlsym(binary, imports), query_cache.runtime_major(binary, imports)
        links = [StandIn(cuda.runtime_soname(major), {cuda.QUERY[major], *_CALLED_IN_RUNTIME})]
        if by_dlsym:  # As an older glibc has it. A newer one still serves that.
            links.append(StandIn("libdl.so.2", ["dlsym"], binary.platform.first_glibc))
        else:
            links.append(StandIn(cuda.CUDNN, _CUDNN | _CALLED_IN_CUDNN))
        return Library(
            self.level,
            binary.platform,
            sorted(file.name for file in resources.NATIVE.glob("shipped/*.c")),
            {"CUDA_MAJOR": major, "LEVEL": self.level.upper(), "BY_DLSYM": int(by_dlsym)},
            links,
            {cuda.QUERY[major], "cudaMemset", *(["dlsym"] if by_dlsym else _CUDNN)},
        )

    def prove(self, before: Behaviour, after: Behaviour) -> str:
        queries = query_cache.prove(before, after)
        if not after.shares_plans or after.plans > before.plans:
            raise refusal(f"built {before.plans} plans before, and still builds {after.plans}")
        return f"{queries} Plans of convolutions: {before.plans} unrepaired, {after.plans} now."


def is_unserved(function: str) -> bool:
    """Whether cuDNN would be handed one of the library's proxies there, in place of a descriptor."""
    return function not in BACKEND and function.startswith(("cudnnBackend", "cudnnGetExecutionPlan"))


def _is_bound_by_dlsym(binary: Binary, imports: set[str]) -> bool:
    named = imports | set(elf.strings(binary.provider, rb"cudnn[A-Z]\w+(?=\0)"))
    if not named >= _CUDNN:
        raise CheckFailedError(
            "This provider builds no cuDNN plans for its convolutions, so there is nothing to speed up.",
            "The speed repair is for ORT 1.20 and later, with a shared cuDNN 9.",
        )
    if unknown := sorted(filter(is_unserved, named)):
        raise refusal(f"calls {unknown[0]}, which the speed repair does not know")
    if not (imports >= _CUDNN or ("dlsym" in imports and not imports & _CUDNN)):
        raise refusal("neither imports all of cuDNN's plan functions nor finds them all by dlsym")
    return not imports & _CUDNN
