"""A library to link with in place of NVIDIA's driver, which the provider needs from ORT 1.27."""

import re
from pathlib import Path

from ortpatch.compile.toolchain import Toolchain
from ortpatch.fetch.index import Index
from ortpatch.host import compilers, cuda
from ortpatch.support import platforms
from ortpatch.support.files import key_of


def stub(index: Index, toolchain: Toolchain) -> Path:
    """It has the driver's soname, and every function of cuda.h: the linker drops a library with none.

    The file's own name is not that soname, so nothing can load it by mistake.
    """
    names = set(re.findall(r"\bcu[A-Z]\w*", toolchain.header("cuda.h").read_text(errors="replace")))
    # Macros add these endings for per-thread streams.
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
