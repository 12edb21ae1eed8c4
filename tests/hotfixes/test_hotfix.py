import ctypes
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from installer.sources import WheelFile

from fakes import toy_ort
from ortpatch.fetch import archives
from ortpatch.fetch.index import Index
from ortpatch.host import cuda
from ortpatch.hotfixes import library, query_cache
from ortpatch.ort import binary, elf
from ortpatch.support.errors import InputError
from ortpatch.support.files import digest


@pytest.mark.parametrize("major", [12, 13])
def test_a_wheel_is_repaired_reproducibly_and_the_input_kept(ortpatch, tmp_path, monkeypatch, major):
    wheel = toy_ort.wheel(tmp_path, major=major)
    before = digest(wheel)
    first = ortpatch("hotfix", wheel, "--json").json
    assert first["status"] == "repaired"
    assert first["before"]["queries"] == 4
    assert first["after"]["queries"] == 0
    monkeypatch.setenv("ORTPATCH_CACHE", str(tmp_path / "another cache"))
    second = ortpatch("hotfix", wheel, "--out", "again", "--json").json
    assert digest(Path(first["output"])) == digest(Path(second["output"]))
    assert digest(wheel) == before
    again = ortpatch("hotfix", first["output"], "--out", "third", "--json").json
    assert again["status"] == "already repaired"
    assert again["output"] is None


def test_the_wheel_is_well_formed_for_pip_and_uv(ortpatch, tmp_path, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1700000000")
    output = ortpatch("hotfix", toy_ort.wheel(tmp_path), "--json").json["output"]
    with WheelFile.open(output) as wheel:
        wheel.validate_record()
        assert f"Version: {wheel.version}\n" in wheel.read_dist_info("METADATA")
    with zipfile.ZipFile(output) as archive:
        assert archive.namelist()[-1].endswith(".dist-info/RECORD")
        assert {member.date_time[0] for member in archive.infolist()} == {2023}
    for installer in (
        ["pip", "install"],
        ["uv", "pip", "install", "--offline", "--no-cache", "--python", sys.executable],
    ):
        subprocess.run(
            [sys.executable, "-m", *installer, "--no-index", "--target", installer[0], output], check=True
        )
        assert ortpatch("inspect", installer[0], "--json").json["affected"] is False


def test_an_installed_folder_is_copied_and_its_hard_links_are_safe(ortpatch, tmp_path):
    zipfile.ZipFile(toy_ort.wheel(tmp_path)).extractall("site")
    Path("other environment").hardlink_to(Path("site", toy_ort.PROVIDER))
    before = digest(Path("other environment"))
    output = ortpatch("hotfix", "site", "--json").json["output"]
    assert digest(Path("other environment")) == digest(Path("site", toy_ort.PROVIDER)) == before
    assert ortpatch("inspect", output, "--json").json["patches"] == ["hotfix"]
    assert ortpatch("hotfix", "site", "--out", "site/fixed").status == 2


def test_an_unaffected_wheel_gets_a_plain_answer(ortpatch, tmp_path):
    finished = ortpatch("hotfix", toy_ort.wheel(tmp_path, affected=False))
    assert finished.status == 0
    assert "needs no such repair" in finished.out
    assert not Path("wheelhouse").exists()


@pytest.mark.parametrize(
    ("kind", "message"), [("by_dlsym", "by dlsym"), ("static", "does not import the query")]
)
def test_a_call_that_cannot_be_redirected_is_no_success(ortpatch, tmp_path, kind, message):
    finished = ortpatch("hotfix", toy_ort.wheel(tmp_path, **{kind: True}))
    assert finished.status == 1
    assert message in finished.err
    assert not Path("wheelhouse").exists()


@pytest.mark.parametrize(("major", "size"), [(12, 1032), (13, 1008)])
def test_the_cache_itself(store, tmp_path, major, size):
    runtime = f"""
    int calls, failing; int usleep(); void *memset();
    int {cuda.QUERY[major]}(char *out, int device) {{
      __sync_fetch_and_add(&calls, 1); usleep(2000);
      if (failing || !out) return 7;
      memset(out, device + 1, {size}); return 0;
    }}"""
    real = ctypes.CDLL(toy_ort.versioned(tmp_path / cuda.runtime_soname(major), runtime))
    calls, failing = (ctypes.c_int.in_dll(real, name) for name in ("calls", "failing"))
    toy = binary.open_binary(store, toy_ort.wheel(tmp_path, major=major))
    wanted = query_cache.library(toy)
    helper = library.compiled(Index(store), wanted).file
    cached = ctypes.CDLL(helper)[wanted.prefix + cuda.QUERY[major]]

    def ask(device):
        out = ctypes.create_string_buffer(b"\xff" * 2000, 2000)
        return cached(out, device), out.raw

    failing.value = 1
    assert ask(0) == (7, b"\xff" * 2000)
    failing.value = calls.value = 0
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(ask, [0, 1] * 20))
    assert answers == [(0, bytes([device + 1]) * size + b"\xff" * (2000 - size)) for device in [0, 1] * 20]
    assert calls.value == 2
    assert cached(None, 0) == 7
    assert ask(100)[0] == 0
    assert calls.value == 4
    assert {version for version in elf.linkage(helper).imports.values() if version} <= {
        "GLIBC_2.2.5",
        "GLIBC_2.14",
        cuda.runtime_soname(major),
    }
    exported = subprocess.check_output(["nm", "-D", "--defined-only", "--just-symbols", helper], text=True)
    assert exported.split() == [wanted.prefix + cuda.QUERY[major]]


def tar_with(path, **member):
    with tarfile.open(path, "w:gz") as archive:
        info = tarfile.TarInfo(member.pop("name"))
        for field, value in member.items():
            setattr(info, field, value)
        with open("/dev/zero", "rb") as zeros:  # noqa: PTH123
            archive.addfile(info, zeros)
    return path


def truncated_wheel(folder):
    wheel = toy_ort.wheel(folder)
    os.truncate(wheel, 3000)
    return wheel


def web_page(folder):
    page = folder / "ort.tgz"
    page.write_text("<!DOCTYPE html>404")
    return page


BAD_INPUTS = {
    "CPU-only": lambda folder: toy_ort.pack(folder, {"onnxruntime/capi/libonnxruntime.so.1": b""}),
    "Windows": lambda folder: toy_ort.pack(folder, {"onnxruntime/capi/onnxruntime_providers_cuda.dll": b""}),
    "not a whole Linux library": lambda folder: toy_ort.pack(folder, {toy_ort.PROVIDER: b"\x7fELF"}),
    "truncated": truncated_wheel,
    "web page": web_page,
    "lies outside": lambda folder: toy_ort.pack(folder, {"../../escape": b"x"}),
    "a link to": lambda folder: tar_with(
        folder / "a.tgz", name="lib/x", type=tarfile.SYMTYPE, linkname="../../x"
    ),
    "'/escape', which lies outside": lambda folder: tar_with(folder / "a.tgz", name="/escape"),
    "a device or a pipe": lambda folder: tar_with(folder / "a.tgz", name="x", type=tarfile.FIFOTYPE),
    "expands past": lambda folder: tar_with(folder / "a.tgz", name="zeros", size=65 << 20),
    "nothing at": lambda folder: folder / "missing.whl",
}


@pytest.mark.parametrize("command", ["hotfix", "inspect"])
@pytest.mark.parametrize("cause", BAD_INPUTS)
def test_bad_input_is_named_and_nothing_is_written(ortpatch, tmp_path, command, cause):
    finished = ortpatch(command, BAD_INPUTS[cause](tmp_path))
    assert finished.status == 2, finished.err
    assert cause in finished.err
    assert list(Path().iterdir()) == list(tmp_path.rglob("escape")) == []


def test_a_package_folder_keeps_its_name(ortpatch, tmp_path):
    zipfile.ZipFile(toy_ort.wheel(tmp_path)).extractall("site")
    repaired = ortpatch("hotfix", "site/onnxruntime", "--json").json
    assert Path(repaired["output"], toy_ort.PROVIDER).is_file()


def test_metadata_is_kept_as_it_was_written(ortpatch, tmp_path):
    rest = (
        "Author: José\u2028Ruiz\nLicense: one\n        two\nSummary: "
        + "long " * 40
        + "end\n\nFrom here\nVersion: 9\n"
    )
    members = toy_ort.files(tmp_path)
    output = ortpatch("hotfix", toy_ort.pack(tmp_path, members, more_metadata=rest), "--json").json["output"]
    with WheelFile.open(output) as wheel:
        assert wheel.read_dist_info("METADATA").endswith(f"Version: {wheel.version}\n{rest}")


def test_a_member_that_is_not_wanted_may_lead_anywhere(tmp_path):
    archive = tar_with(tmp_path / "a.tgz", name="licence", type=tarfile.SYMTYPE, linkname="/usr/share/GPL")
    archives.extract(archive, Path(), lambda name: name != "licence")
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_too_many_members_are_refused_before_they_are_unpacked(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(archives, "MAX_MEMBERS", 20)
    monkeypatch.setattr(archives, "_COUNTED_FROM", 3)
    for number in range(19):
        Path(f"{number}{'long' * 30}").write_text("x" * 600)
    archives.extract(Path(shutil.make_archive(f"{tmp_path}/few", kind)), tmp_path / "whole")
    Path("one more").touch()
    Path("and another").touch()
    with pytest.raises(InputError, match="limit of 20 members"):
        archives.extract(Path(shutil.make_archive(f"{tmp_path}/many", kind)), tmp_path / "part")
    assert len(list(tmp_path.glob("whole/*"))) == 19
    assert len(list(tmp_path.glob("part/*"))) < 3


def test_a_repair_never_brings_an_executable_stack(ortpatch, tmp_path, monkeypatch):
    inspected = ortpatch("inspect", toy_ort.wheel(tmp_path / "asking", flags=["-Wl,-z,execstack"]))
    assert "libonnxruntime_providers_cuda.so asks for an executable stack" in inspected.out
    monkeypatch.setenv("CC", "cc -Wl,-z,execstack")
    refused = ortpatch("hotfix", toy_ort.wheel(tmp_path))
    assert refused.status == 1
    assert "would ask for an executable stack" in refused.err
