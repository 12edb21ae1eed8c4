"""The speed repair: the provider's plan building is redirected to the library in `native/shipped`."""

from dataclasses import dataclass

from ortpatch import architecture, elf, resources
from ortpatch.errors import CheckFailedError
from ortpatch.fetch.index import Index
from ortpatch.host import cuda
from ortpatch.records import Behaviour, Binary, Speed
from ortpatch.wheels import provenance
from ortpatch.wheels.binary import speed_prefix
from ortpatch.wheels.repairs import query_cache
from ortpatch.wheels.repairs.rewriting import Rewrite, helper, refusal, stand_in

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

    @property
    def NAME(self) -> str:
        return f"hotfix-{self.level}"

    def needed(self, counts: Behaviour) -> bool:
        return query_cache.needed(counts) or not counts.shares_plans

    def present(self, binary: Binary) -> bool:
        return binary.speed == self.level

    def rewrite(self, index: Index, binary: Binary) -> Rewrite:
        # By their first names, as the provider may have the other level already.
        earlier = speed_prefix(binary.speed) if binary.speed else ""
        imports = {name.removeprefix(earlier): name for name in elf.linkage(binary.provider).imports}
        by_dlsym = _is_bound_by_dlsym(binary, set(imports))
        queries = {} if query_cache.present(binary) else query_cache.renames(binary)
        major, prefix = binary.cuda_major, speed_prefix(self.level)
        assert major
        libraries = [stand_in(index, cuda.runtime_soname(major), {cuda.QUERY[major], *_CALLED_IN_RUNTIME})]
        if by_dlsym:  # As an older glibc has it. A newer one still serves that.
            libraries.append(stand_in(index, "libdl.so.2", ["dlsym"], architecture.this().first_glibc))
        else:
            libraries.append(stand_in(index, cuda.CUDNN, _CUDNN | _CALLED_IN_CUDNN))
        defines = {
            "CUDA_MAJOR": major,
            "LEVEL": self.level.upper(),
            "PREFIX": prefix,
            "BY_DLSYM": int(by_dlsym),
        }
        files = sorted(file.name for file in resources.NATIVE.glob("shipped/*.c"))
        library = helper(index, files, defines, libraries)
        wanted = {"cudaMemset", *(["dlsym"] if by_dlsym else _CUDNN)}
        replaced = sorted(name for name, now in imports.items() if name in wanted or now != name)
        return Rewrite(self.NAME, library, queries | {imports[name]: prefix + name for name in replaced})

    def prove(self, before: Behaviour, after: Behaviour) -> str:
        queries = query_cache.prove(before, after)
        if not after.shares_plans or after.plans > before.plans:
            raise refusal(f"built {before.plans} plans before, and still builds {after.plans}")
        return f"{queries} Plans of convolutions: {before.plans} unrepaired, {after.plans} now."


def is_faulty(binary: Binary) -> bool:
    """The library of 0.1.0 could lose a cudaMemset, and its `fastest` ignored use_tf32=0."""
    made = provenance.read(binary) if binary.speed else None
    return made is not None and made.ortpatch == "0.1.0"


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
