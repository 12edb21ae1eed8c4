"""A real provider has hundreds of megabytes, so --install must not keep hashing it, nor trust a stale hash."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest

from fakes import installs, toy_ort
from fakes.installs import untrue
from ortpatch.cache.manifest import Hashes
from ortpatch.hotfixes import repairing
from ortpatch.ort import binary, elf, patchelf
from ortpatch.ort.repair_files import JOURNAL
from ortpatch.support.files import digest

MARK = b"Only the provider has these bytes."
# The speed repair wants a provider that imports all of cuDNN's functions for plans.
MORE_OF_THE_PROVIDER = f"""
const char mark[] = "{MARK.decode()}";
int cudnnCreate(), cudnnDestroy(), cudnnBackendDestroyDescriptor(), cudnnBackendGetAttribute(), cudnnBackendFinalize();
void never_run(void) {{
  cudnnCreate(), cudnnDestroy(), cudnnBackendDestroyDescriptor(), cudnnBackendGetAttribute(), cudnnBackendFinalize();
}}"""


@pytest.fixture
def site(tmp_path):
    source = tmp_path / "more.c"
    source.write_text(MORE_OF_THE_PROVIDER)
    members = toy_ort.files(tmp_path / "plain")
    members[toy_ort.PROVIDER] = toy_ort.provider(tmp_path / "marked", flags=[source]).read_bytes()
    site = installs.environment()
    shutil.unpack_archive(toy_ort.pack(tmp_path, members), site, "zip")
    return site


@pytest.fixture
def passes(monkeypatch):
    """Each SHA-256 that is fed the provider's bytes, whichever function computes it."""
    fed = []
    sha256 = hashlib.sha256
    file_digest = hashlib.file_digest

    class Watched:
        def __init__(self, content=b"", **options):
            self.hash = sha256(**options)
            self.update(content)

        def update(self, content):
            if MARK in bytes(content):
                fed.append(self)
            self.hash.update(content)

        def __getattr__(self, name):
            return getattr(self.hash, name)

    monkeypatch.setattr(hashlib, "sha256", Watched)
    monkeypatch.setattr(
        hashlib, "file_digest", lambda file, name: file_digest(file, Watched if name == "sha256" else name)
    )
    return fed


def rewrite_one_byte(file, offset=9):
    """Keeps the file, its size and its time of modification. Nothing reads the byte at 9."""
    status = file.stat()
    content = bytearray(file.read_bytes())
    content[offset] ^= 1
    while file.stat().st_ctime_ns == status.st_ctime_ns:  # Until the file system's clock has ticked.
        file.write_bytes(content)
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("flags", [[], ["--fastest"]], ids=["queries", "fastest"])
def test_a_first_install_hashes_the_provider_at_most_four_times(ortpatch, site, passes, monkeypatch, flags):
    # The toy makes too few of cuDNN's calls for them to be compared.
    monkeypatch.setattr(repairing, "other_work", lambda project, stock, changed: None)
    finished = ortpatch("hotfix", "--install", *flags, "--env", "env", "--json")
    assert finished.json.get("status") == "repaired", finished.out
    assert 2 <= len(passes) <= 4  # The original and the repaired one must each be hashed.
    assert untrue(site) == []


def test_a_provider_that_changes_during_the_proof_is_hashed_again(ortpatch, site, monkeypatch):
    provider = site / toy_ort.PROVIDER
    prove = repairing.prove

    def prove_and_change(*arguments):
        proof = prove(*arguments)
        rewrite_one_byte(provider)
        changed.append(digest(provider))
        return proof

    changed = []
    monkeypatch.setattr(repairing, "prove", prove_and_change)
    assert ortpatch("hotfix", "--install", "--env", "env").status == 0
    assert [json.loads(provider.with_name(JOURNAL).read_text())["original_sha256"]] == changed
    assert ortpatch("hotfix", "--undo", "--env", "env").status == 0
    assert [digest(provider)] == changed


def test_a_binary_never_takes_its_hash_from_the_disk(site, store):
    provider = site / toy_ort.PROVIDER
    sha256 = store.digest(provider)
    (memo,) = (store.root / "digests").iterdir()
    memo.write_text(memo.read_text().replace(sha256, "0" * 64))
    assert store.digest(provider) == "0" * 64
    assert binary.open_binary(store, site).provider_sha256 == sha256


def test_only_an_equal_copy_takes_its_providers_hash(site, passes):
    provider = site / toy_ort.PROVIDER
    equal = Path(shutil.copy(provider, "equal"))
    unequal = Path(shutil.copy(provider, "unequal"))
    rewrite_one_byte(unequal)
    hashes = Hashes()
    for copy in (equal, unequal):
        hashes.learn_copy(copy, provider)
    assert hashes.of(equal) == hashes.of(provider)
    assert len(passes) == 1
    assert hashes.of(unequal) == digest(unequal)


@pytest.mark.parametrize("section", [".text", ".rodata", ".nv_fatbin", ".data"])
def test_a_repair_is_refused_if_patchelf_changes_code(ortpatch, tmp_path, monkeypatch, section):
    run = patchelf.run

    def run_and_damage(*arguments):
        run(*arguments)
        output = arguments[arguments.index("--output") + 1]
        _, end = elf.section_span(output, section)
        rewrite_one_byte(output, end - 1)

    monkeypatch.setattr(patchelf, "run", run_and_damage)
    refused = ortpatch("hotfix", toy_ort.wheel(tmp_path, attention="plans", code_for=90))
    assert refused.status == 1
    assert "did not come out of patchelf as expected" in refused.err
