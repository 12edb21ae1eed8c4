"""The toolkits that ortpatch installs, with real packages."""

import re
import shutil
import subprocess

import pytest

from ortpatch.cache.store import Store
from ortpatch.compile import own_toolkit
from ortpatch.config.settings import RemoteSettings
from ortpatch.fetch import conda
from ortpatch.fetch.index import Index
from ortpatch.support import platforms
from ortpatch.support.errors import UnavailableError

pytestmark = [
    pytest.mark.real,
    pytest.mark.skipif(platforms.this() != platforms.X86_64, reason="CUDA 12 is locked only for x86-64"),
]
# As glibc 2.42 declares them, and then CUDA's own lines, without the macros that only nvcc knows.
GLIBC = "".join(
    f'extern "C" {kind} {name}{suffix}({kind}) noexcept(true);\n'
    for name in ("sinpi", "cospi", "rsqrt")
    for kind, suffix in (("double", ""), ("float", "f"))
)


@pytest.fixture
def headers():
    """The one small package that holds math_functions.h."""
    return [pin for pin in own_toolkit.pins(12) if "/cuda-crt-dev" in pin]


@pytest.fixture
def index(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("ORTPATCH_CACHE", str(tmp_path_factory.getbasetemp() / "with-rattler"))
    return Index(Store.open())


def agrees_with_glibc(toolkit):
    (header,) = toolkit.glob("**/include/crt/math_functions.h")
    declarations = re.findall(r"(?m)^extern .*__ +(\w+ +(?:sinpi|cospi|rsqrt)f?\(.*;)", header.read_text())
    assert len(declarations) == 6
    source = 'extern "C" {' + "\n".join(declarations) + "}\n" + GLIBC
    # CUDA 13 defines this macro so from glibc 2.41 on.
    command = [
        "g++",
        "-fsyntax-only",
        "-D__NV_IEC_60559_FUNCS_EXCEPTION_SPECIFIER=noexcept(true)",
        "-xc++",
        "-",
    ]
    return not subprocess.run(command, input=source, text=True).returncode


def test_the_channels_headers_clash_with_a_new_glibc_until_they_are_mended(index, headers):
    def finish(folder):
        assert not agrees_with_glibc(folder)
        own_toolkit._agree_with_glibc(folder, 12)
        finished.append(folder)

    finished = []
    assert agrees_with_glibc(conda.tools(index, "headers", headers, finish))
    assert len(finished) == 1


def test_cuda_13_gets_only_the_noexcept_that_it_lacks(index, tmp_path):
    pins = [pin for pin in own_toolkit.pins(13) if pin.startswith("nvidia-cuda-crt")]
    toolkit = shutil.copytree(index.tools("headers", pins), tmp_path / "toolkit")
    assert not agrees_with_glibc(toolkit)
    own_toolkit._agree_with_glibc(toolkit, 13)
    assert agrees_with_glibc(toolkit)


@pytest.mark.parametrize(("answer", "cause"), [(404, "HTTP 404"), (b"other bytes", "has the hash")])
def test_a_mirror_is_used_and_held_to_the_lock(index, server, monkeypatch, answer, cause):
    pin = own_toolkit.pins(12)[0]
    server.answers["*"] = [answer]
    in_file = Index(index.store, lambda: RemoteSettings(conda=f"{server.url}/file/"))
    for place in ("file", "variable"):
        with pytest.raises(UnavailableError, match=rf"(?s){cause}.*ORTPATCH_CONDA_MIRROR"):
            conda.tools(in_file, "a package", [pin], print)
        assert server.requests.pop() == f"/{place}/{pin.split()[0]}"
        monkeypatch.setenv("ORTPATCH_CONDA_MIRROR", f"{server.url}/variable")
