"""A link stub for NVIDIA's driver. From ORT 1.27 the provider links libcuda, which a machine may lack."""

import re
from pathlib import Path

from ortpatch.compile.toolchain import Toolchain
from ortpatch.fetch.index import Index
from ortpatch.host import compilers, cuda
from ortpatch.support import platforms
from ortpatch.support.files import key_of


def stub(index: Index, toolchain: Toolchain) -> Path:
    """A library with the driver's soname, and every function of cuda.h.

    With --as-needed the linker drops a library that defines none of the functions called, and the provider
    would then not load the driver. The stub's file is not named as its soname, so no loader finds it.
    """
    names = set(re.findall(r"\bcu[A-Z]\w*", toolchain.header("cuda.h").read_text(errors="replace")))
    # cuda.h's macros add these endings to a name when per-thread default streams are on.
    functions = sorted({name + ending for name in names for ending in ("", "_ptds", "_ptsz")})
    platform = platforms.this()

    def fill(folder: Path) -> None:
        aliases = (f'int {name}(void) __attribute__((alias("absent")));\n' for name in functions)
        source = "static int absent(void) { return 34; /* CUDA_ERROR_STUB_LIBRARY */ }\n" + "".join(aliases)
        compilers.compile_library(index, platform, folder / cuda.DRIVER, source)
        (folder / cuda.DRIVER).rename(folder / "libcuda.so")

    return index.store.file(
        "native", platform.keyed(key_of("driver stub", compilers.cc(platform), functions)), fill
    )
