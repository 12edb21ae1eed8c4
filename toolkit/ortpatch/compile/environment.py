"""The environment that a build runs in. Of the user's variables, only those named here reach it."""

import os
import re
import shlex
from pathlib import Path

from ortpatch.host import compilers
from ortpatch.support import progress
from ortpatch.support.process import Environment

# These change what is built, so they are part of a build's key, and the output names them.
_SHAPING = re.compile(
    r"CC|CXX|(C|CXX|CUDA|LD)FLAGS|CUDAHOSTCXX|NVCC_(CCBIN|APPEND_FLAGS|PREPEND_FLAGS)|"
    r"CPATH|(C|CPLUS)_INCLUDE_PATH|(LIBRARY|COMPILER)_PATH|GCC_EXEC_PREFIX|NIX_(CFLAGS_COMPILE|LDFLAGS)"
)
# These only let the tools start, and find their scratch space and caches.
_NEUTRAL = re.compile(
    r"PATH|LD_LIBRARY_PATH|HOME|USER|LOGNAME|TMPDIR|TZ|GLIBC_TUNABLES|(XDG|CCACHE|DISTCC|ICECC)_\w+|"
    r"SOURCE_DATE_EPOCH|NIX_\w+_WRAPPER_TARGET_\w+|(?i:(https?|no)_proxy)"
)
# People set these on purpose, and should hear that they have no effect.
_TEMPTING = re.compile(r"AUDITWHEEL_PLAT|NIGHTLY_BUILD|CUDAARCHS|CUDACXX|CMAKE_\w+")


def shaping() -> dict[str, str]:
    """The user's variables that change what is built."""
    return {name: value for name, value in sorted(os.environ.items()) if value and _SHAPING.fullmatch(name)}


def announce() -> None:
    used = [f"{name}={value}" for name, value in shaping().items()]
    if used:
        progress.note(f"From your environment: {shlex.join(used)}")
    ignored = sorted(name for name in os.environ if _TEMPTING.fullmatch(name))
    if ignored:
        progress.note(f"The build does not see {', '.join(ignored)}.")


def for_tools() -> dict[str, str | None]:
    """Removes every other variable, and keeps the compilers' messages in English, since we match them."""
    kept = shaping().keys() | {name for name in os.environ if _NEUTRAL.fullmatch(name)}
    return {**dict.fromkeys(os.environ.keys() - kept), "LANG": "C.UTF-8"}


def for_build(root: Path, older_gcc: int | None, ccache_remote: str | None) -> Environment:
    env = for_tools() | {
        "PATH": f"{root}/venv/bin:{root}/cuda/bin:{os.environ.get('PATH', '')}",
        "CUDACXX": f"{root}/cuda/bin/nvcc",
        "NINJA_STATUS": "[%f/%t] ",
        # ORT asks git for its commit, and would get that of any repository that holds the cache.
        "GIT_CEILING_DIRECTORIES": str(root),
        # Relative paths let other trees, and other machines, share the compiler cache.
        "CCACHE_BASEDIR": str(root),
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_DEPEND": "1",  # Without it, ccache runs the preprocessor a second time on each miss.
        # Fewer garbage collections in GCC and huge pages in malloc save time, and change no object.
        "CXXFLAGS": f"{os.environ.get('CXXFLAGS', '')} --param=ggc-min-heapsize=1000000".strip(),
        "GLIBC_TUNABLES": os.environ.get("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1"),
        "CCACHE_IGNOREOPTIONS": "--param=ggc-*",
    }
    if older_gcc:
        env |= {"CC": f"gcc-{older_gcc}", "CXX": f"g++-{older_gcc}"}
    if "CXX" in os.environ or older_gcc:
        env["CUDAHOSTCXX"] = compilers.cxx_program(older_gcc)
    remote = ccache_remote or os.environ.get("CCACHE_REMOTE_STORAGE")
    if remote:
        # ccache knows a compiler by its file's date, which differs between machines, so none would hit.
        env |= {"CCACHE_REMOTE_STORAGE": remote, "CCACHE_COMPILERCHECK": "content"}
    return env
