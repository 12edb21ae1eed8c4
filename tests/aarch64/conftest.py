import shutil

import pytest

from ortpatch.support import platforms


@pytest.fixture(scope="session", autouse=True)
def emulator():
    if platforms.this() != platforms.X86_64:
        pytest.skip("this machine is not x86-64")
    for program, package in {"qemu-aarch64-static": "qemu-user-static", "mmdebstrap": "mmdebstrap"}.items():
        if not shutil.which(program):
            pytest.skip(f"the package {package} is not installed")
