"""Generates the null device's libraries for one binary: stand-ins for exactly what it imports."""

import re
from pathlib import Path

from ortpatch import elf, resources
from ortpatch.fetch.index import Index
from ortpatch.files import key_of
from ortpatch.host import compilers, cuda

# ORT sends attention to cuDNN only from sm_90 on, so what the null device claims to be decides its counts.
_SM_VERSION, _CUDNN_MINOR = 90, 29
STANDS_FOR = f"an sm_{_SM_VERSION} GPU, such as the H100, with cuDNN 9.{_CUDNN_MINOR}"
_CLAIMS = [f"-DSM_VERSION={_SM_VERSION}", f"-DCUDNN_VERSION=9{_CUDNN_MINOR:02}00"]
# They make it claim another GPU, such as 86, or another cuDNN, as cudnnGetVersion gives it.
SM_VARIABLE, CUDNN_VARIABLE = "ORTPATCH_NULL_SM", "ORTPATCH_NULL_CUDNN"
_NVIDIA_SYMBOL = re.compile(r"(__)?(cuda|cudnn|cu|nvrtc)[A-Z]\w*")
_BY_NAME = r"cu(?:dnn)?[A-Z]\w+(?=\0)"


def libraries(index: Index, binary: Path, major: int) -> Path:
    """A folder with the stand-ins."""
    bodies = {
        cuda.runtime_soname(major): resources.native_source("null/null_cudart.c"),
        cuda.CUDNN: resources.native_source("null/null_cudnn.c"),
    }

    platform = elf.platform(binary)

    def fill(folder: Path) -> None:
        for soname, names in _wanted(binary, major).items():
            body = bodies.get(soname, "")
            defined = set(re.findall(r"^API .*?(\w+)\(", body, re.MULTILINE))
            stubs = "".join(f"int {name}(void) {{ return 0; }}\n" for name in sorted(names - defined))
            flags = [f"-DCUDA_MAJOR={major}", *_CLAIMS, "-fno-builtin", "-w"]
            compilers.compile_library(index, platform, folder / soname, body + stubs, flags, version=soname)

    key = key_of("null", compilers.cc(platform), index.store.digest(binary), bodies, _CLAIMS, _BY_NAME)
    return index.store.entry("native", key, fill)


def _wanted(binary: Path, major: int) -> dict[str, set[str]]:
    linkage, runtime = elf.linkage(binary), cuda.runtime_soname(major)
    sonames = [
        name for name in linkage.needed if cuda.NVIDIA_LIBRARY.match(name) and re.fullmatch(r"[\w.]+", name)
    ]
    wanted: dict[str, set[str]] = {soname: set() for soname in (*sonames, runtime, cuda.CUDNN, cuda.DRIVER)}
    for name, version in linkage.imports.items():
        if version in wanted and name.isidentifier():
            wanted[version].add(name)
        elif match := _NVIDIA_SYMBOL.fullmatch(name):
            wanted[{"cuda": runtime, "cudnn": cuda.CUDNN}.get(match[2], cuda.DRIVER)].add(name)
    # ORT finds cuDNN's functions by name since 1.28, and up to 1.22 the driver's, as it loads.
    for name in elf.strings(binary, _BY_NAME.encode()):
        wanted[cuda.CUDNN if name.startswith("cudnn") else cuda.DRIVER].add(name)
    return wanted
