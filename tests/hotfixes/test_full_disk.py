"""`hotfix --undo` frees a provider's worth of space, so it must not need any first."""

import errno
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from fakes import installs, toy_ort
from fakes.installs import contents, unlisted

UNDO = ("hotfix", "--undo", "--env", "env")
# The environment, the cache, TMPDIR and the working folder all lie on one disk, which is then filled.
ON_A_FULL_DISK = """
set -e
cp -a env disk/ && cd disk && mkdir tmp
cat /dev/zero > filler || true
TMPDIR=$PWD/tmp ORTPATCH_CACHE=$PWD/cache "$0" -m ortpatch hotfix --undo --env env
cp -a env ../afterwards
"""


@pytest.fixture
def repaired(ortpatch, tmp_path):
    """The site-packages of ./env, and what it held before the repair."""
    site = installs.with_toy(tmp_path)
    stock = contents(site)
    assert ortpatch("hotfix", "--install", "--env", "env").status == 0
    return site, stock


def test_undo_on_a_disk_that_is_full(repaired):
    site, stock = repaired
    Path("disk").mkdir()
    alone = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=1m small disk"
    if subprocess.run([*alone, mount], capture_output=True).returncode:
        pytest.skip("this user cannot mount a file system in a namespace")
    subprocess.run([*alone, mount + ON_A_FULL_DISK, sys.executable], check=True)
    assert contents("afterwards" / site.relative_to(Path("env").absolute())) == stock


def no_space(*arguments, **keywords):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_undo_needs_no_temporary_folder(ortpatch, repaired, monkeypatch):
    site, stock = repaired
    monkeypatch.setattr(tempfile, "mkdtemp", no_space)
    assert ortpatch(*UNDO).status == 0
    assert contents(site) == stock


def test_if_no_space_comes_free_the_provider_is_restored_and_the_next_undo_finishes(ortpatch, repaired):
    """As when a running program has the repaired provider mapped."""
    site, stock = repaired
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "write_bytes", no_space)
        finished = ortpatch(*UNDO)
    assert finished.status == 3
    assert "has no repair now" in finished.err
    assert contents(site)[toy_ort.PROVIDER] == stock[toy_ort.PROVIDER]
    assert unlisted(site) == set()
    assert ortpatch(*UNDO).status == 0
    assert contents(site) == stock
