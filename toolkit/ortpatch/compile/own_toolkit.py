"""The CUDA toolkits that ortpatch installs: 13.0 from PyPI, and 12.9 from conda-forge."""

import re
from pathlib import Path

from ortpatch.fetch import conda
from ortpatch.fetch.index import Index
from ortpatch.host import cuda
from ortpatch.support import platforms
from ortpatch.support.errors import UnavailableError
from ortpatch.support.files import write_text

OLDEST_GPU = {12: 50, 13: 75}
# glibc declares sinpi and cospi from 2.41 on, and rsqrt from 2.42 on, as noexcept. CUDA declares them
# without it, and C++ refuses the pair, so nvcc then compiles no file at all.
NEW_IN_GLIBC = r"(?:sinpi|cospi|rsqrt)f?"
# CUDA 13.0 follows glibc for sinpi and cospi by itself, and a second noexcept is an error.
_WITHOUT_NOEXCEPT = {12: NEW_IN_GLIBC, 13: "rsqrtf?"}


def pins(major: int) -> list[str]:
    """Empty if ortpatch has no toolkit of this CUDA for this platform."""
    return cuda.pins(major, "toolchain")


def install(index: Index, major: int) -> tuple[Path, Path]:
    """The toolkit's folder, and cuDNN's."""
    if major == 13:
        packages = cuda.locked(index, 13, "toolchain", _finish_wheels)
        return packages / "cu13", packages / "cudnn"
    if not pins(12):
        raise UnavailableError(
            f"ortpatch has no CUDA 12 toolkit of its own for {platforms.this().name}.",
            "Install NVIDIA's or conda-forge's, and set CUDA_HOME.",
        )
    toolkit = conda.tools(index, "the CUDA 12 toolchain", pins(12), lambda to: _agree_with_glibc(to, 12))
    return toolkit, cuda.locked(index, 12, "cudnn") / "cudnn"


def _finish_wheels(folder: Path) -> None:
    """Wheels hold no links, and CMake looks for `lib64` and unversioned libraries."""
    (folder / "nvidia/cu13/lib64").symlink_to("lib")
    for library in sorted(folder.glob("nvidia/*/lib/lib*.so.*")):
        library.with_name(library.name.partition(".so.")[0] + ".so").symlink_to(library.name)
    _agree_with_glibc(folder / "nvidia/cu13", 13)


def _agree_with_glibc(toolkit: Path, major: int) -> None:
    """Adds glibc's noexcept. An older glibc lacks these functions, so the headers serve it too."""
    # The `extern` declarations, and the `__func__` definitions for the host. C++ overloads do not clash.
    signature = re.compile(rf"(?m)^(?:extern .*|__func__\(\w+) {_WITHOUT_NOEXCEPT[major]}\([\w ]+\)")
    for header in toolkit.glob("**/include/crt/math_functions.h*"):
        write_text(header, signature.sub(r"\g<0> noexcept(true)", header.read_text()))
