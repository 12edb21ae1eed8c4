"""Repairs that an earlier release made, or that were damaged since."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest
from installer.sources import WheelFile

from fakes import installs, toy_ort
from fakes.installs import contents, unlisted, untrue
from ortpatch.ort import repair_files, sbom
from ortpatch.support import resources
from ortpatch.support.files import digest

INSTALL = ("hotfix", "--install", "--env", "env", "--json")
UNDO = ("hotfix", "--undo", "--env", "env")
EXPECT = ("inspect", "--env", "env", "--expect", "clean", "--json")


@pytest.fixture
def site(tmp_path):
    return installs.with_toy(tmp_path)


@pytest.fixture
def earlier(ortpatch):
    """Runs a command of an ortpatch with the same version, and other C code."""

    def run(*arguments):
        with pytest.MonkeyPatch.context() as patch:
            source = resources.native_source
            patch.setattr(resources, "native_source", lambda name: source(name) + "\n/* Earlier. */\n")
            return ortpatch(*arguments)

    return run


@pytest.mark.parametrize("maker", ["0.1.0", "0.2.0", "other code"])
def test_an_earlier_repair_is_outdated_then_replaced_then_undone(ortpatch, site, earlier, maker):
    (site / "onnxruntime/capi/libgone.so").symlink_to("nowhere")
    stock = contents(site)
    if maker == "0.1.0":
        installs.repair_as_0_1_0(site)
    elif maker == "0.2.0":
        installs.repair_as_0_2_0(site)
    else:
        earlier(*INSTALL)
    finished = ortpatch(*EXPECT)
    assert finished.status == 0
    assert finished.json["outdated"] is True
    assert finished.json["hotfix"] == "queries"
    step = ortpatch("doctor", "--env", "env", "--json").json["next"]
    assert ortpatch(*step.split()[1:], "--json").json["status"] == "repaired"
    assert ortpatch(*EXPECT).json["outdated"] is False
    assert len(repair_files.helpers_in(site / "onnxruntime/capi")) == 2
    assert unlisted(site) == set()
    assert untrue(site) == []
    assert ortpatch(*UNDO).status == 0
    assert contents(site) == stock


def test_the_fastest_of_0_1_0_meets_no_expectation_unless_it_is_lowered(ortpatch, site, monkeypatch):
    installs.repair_as_0_1_0(site, "ortpatch_fastest_cudaGetDeviceProperties", "hotfix-fastest")
    finished = ortpatch(*EXPECT)
    assert finished.status == 1
    assert "can ignore use_tf32=0" in finished.json["unmet"]
    measured = ortpatch("bench", "env", "--device", "null", "--workload", "vocoder", "--runs", "1")
    assert "can ignore use_tf32=0" in measured.err
    monkeypatch.setenv("ORTPATCH_SPEED", "fast")
    assert ortpatch(*EXPECT).json["unmet"] is None
    monkeypatch.setenv("ORTPATCH_SPEED", "off")
    conclusion = ortpatch("doctor", "--env", "env", "--json").json["conclusion"][0]
    assert "ORTPATCH_SPEED=off turns the speed repair off" in conclusion


def flip(file):
    """Changes a byte that nothing reads."""
    content = bytearray(file.read_bytes())
    content[9] ^= 1
    file.write_bytes(content)


HARMS = {
    "the helper": lambda capi: flip(capi / repair_files.HELPER),
    "its second copy": lambda capi: flip(repair_files.helpers_in(capi)[1]),
    "a lost second copy": lambda capi: repair_files.helpers_in(capi)[1].unlink(),
    "a lost helper": lambda capi: (capi / repair_files.HELPER).unlink(),
    "the provenance": lambda capi: (capi / "ortpatch.json").write_text("{"),
    "the provider": lambda capi: flip(capi.parents[1] / toy_ort.PROVIDER),
    "a longer provider": lambda capi: os.truncate(capi.parents[1] / toy_ort.PROVIDER, 1 << 20),
    "a lost provider": lambda capi: (capi.parents[1] / toy_ort.PROVIDER).unlink(),
    "a short provider": lambda capi: os.truncate(capi.parents[1] / toy_ort.PROVIDER, 5000),
}


def test_any_damage_fails_an_expectation_and_install_mends_it(ortpatch, site):
    stock = contents(site)
    ortpatch(*INSTALL)
    whole = contents(site)
    for name, harm in HARMS.items():
        harm(site / "onnxruntime/capi")
        finished = ortpatch(*EXPECT)
        assert finished.status == 1, name
        assert "ortpatch hotfix --" in finished.out, name
        assert ortpatch(*INSTALL).status == 0, name
        assert untrue(site) == [], name
        assert all(contents(site)[file] == whole[file] for file in whole if ".so" in file), name
    assert ortpatch(*UNDO).status == 0
    assert contents(site) == stock


def test_with_no_backup_a_repair_is_still_replaced_and_undo_says_to_reinstall(ortpatch, site, earlier):
    assert earlier(*INSTALL, "--no-backup").json["can_undo"] is False
    assert list(site.rglob(".ortpatch*")) == []
    assert untrue(site) == []
    assert unlisted(site) == set()
    assert ortpatch(*INSTALL).json["status"] == "repaired"
    assert ortpatch(*EXPECT).json["outdated"] is False
    before = contents(site)
    finished = ortpatch(*UNDO)
    assert finished.status == 2
    assert contents(site) == before
    assert f"-m pip --python {Path('env/bin/python3').absolute()} install" in finished.err
    flip(site / toy_ort.PROVIDER)
    assert "was changed after its repair" in ortpatch(*INSTALL).err


@pytest.mark.parametrize("flags", [[], ["--no-backup"]])
def test_another_ort_copied_over_a_repair_is_repaired_as_itself(ortpatch, site, tmp_path, flags):
    ortpatch(*INSTALL, *flags)
    provider = site / toy_ort.PROVIDER
    provider.unlink()
    newer = digest(
        shutil.copy(toy_ort.provider(tmp_path / "newer", stray=True, attention="queries"), provider)
    )
    assert ortpatch(*INSTALL).status == 0
    assert ortpatch(*EXPECT).json["provenance"]["upstream_sha256"] == newer
    assert ortpatch(*UNDO).status == 0
    assert digest(provider) == newer
    assert unlisted(site) == set()


def test_the_original_is_kept_if_the_provider_is_someone_elses_repair(ortpatch, site, tmp_path):
    other = installs.with_toy(tmp_path / "other", "other", attention="queries")
    for name in ("env", "other"):
        ortpatch("hotfix", "--install", "--env", name)
    os.truncate(shutil.copy(other / toy_ort.PROVIDER, site / toy_ort.PROVIDER), 1 << 20)
    before = contents(site)
    assert ortpatch(*UNDO).status == 2
    assert ortpatch(*INSTALL).status == 2
    assert contents(site) == before


def test_no_backup_drops_one_that_was_kept(ortpatch, site):
    ortpatch(*INSTALL)
    assert ortpatch(*INSTALL, "--no-backup").json["status"] == "already repaired"
    assert list(site.rglob(".ortpatch*")) == []
    assert untrue(site) == []


def test_a_wheel_is_repaired_again_as_a_file_and_once_installed(ortpatch, tmp_path, earlier):
    upstream = toy_ort.wheel(tmp_path)
    old = earlier("hotfix", upstream, "--json").json["output"]
    new = ortpatch("hotfix", old, "--json").json["output"]
    inspection = ortpatch("inspect", new, "--json").json
    assert inspection["outdated"] is False
    assert inspection["discrepancies"] == []
    assert inspection["patches"] == ["hotfix"]
    assert inspection["provenance"]["upstream_sha256"] == digest(upstream)
    assert len(list(filter(repair_files.is_helper, zipfile.ZipFile(new).namelist()))) == 2
    with WheelFile.open(new) as wheel:
        wheel.validate_record()

    site = installs.environment()
    shutil.unpack_archive(old, site, "zip")
    assert ortpatch(*INSTALL).json["status"] == "repaired"
    assert untrue(site) == []
    assert unlisted(site) == set()
    (listed,) = json.loads(next(site.glob(f"*.dist-info/{sbom.FILE}")).read_text())["components"]
    assert listed["hashes"][0]["content"] == digest(site / "onnxruntime/capi" / repair_files.HELPER)


def test_whatever_is_delivered_says_what_it_is(ortpatch, tmp_path, site):
    upstream = toy_ort.wheel(tmp_path)
    licence = (Path(__file__).parents[2] / "LICENSE").read_bytes()
    shutil.copy(upstream, "ort.zip")
    expected = {"env": digest(site / toy_ort.PROVIDER)}
    ortpatch(*INSTALL)
    for source in (upstream, Path("ort.zip")):
        shutil.unpack_archive(ortpatch("hotfix", source, "--json").json["output"], source.suffix, "zip")
        expected[source.suffix] = digest(source)
    for folder, upstream_sha256 in expected.items():
        assert next(Path(folder).rglob(repair_files.NOTICE)).read_bytes() == licence
        provenance = ortpatch("inspect", folder, "--json").json["provenance"]
        assert provenance["upstream_sha256"] == upstream_sha256
        assert "cc" in provenance["toolchain"]["cc"]
    document = json.loads(next(Path(".whl").glob("*.dist-info/sboms/*.cdx.json")).read_text())
    (listed,) = document["components"]
    assert document["bomFormat"] == "CycloneDX"
    assert listed["licenses"] == [{"license": {"id": "MIT"}}]
    assert listed["hashes"][0]["content"] == digest(next(Path(".whl").rglob(listed["name"])))
