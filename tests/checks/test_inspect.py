import shutil
import zipfile
from pathlib import Path

import pytest

from fakes import ort_tree, toy_ort
from fakes.devices import NullAsGpu
from ortpatch.host.machine import Gpu


@pytest.mark.parametrize(
    ("claims", "caught"),
    [
        ({}, None),
        (
            {"patches": [{"name": "set-sm-version", "sha256": "", "status": "applies"}]},
            "claims set-sm-version",
        ),
        ({"patches": [{"name": "mine", "sha256": "", "status": "unknown"}]}, "claims mine"),
        ({"provider_sha256": "0" * 64}, "hashes differ"),
        ({"ort_version": "1.32.0"}, "claims ort_version 1.32.0"),
    ],
)
def test_provenance_is_checked_against_the_bytes(ortpatch, tmp_path, claims, caught):
    finished = ortpatch("inspect", toy_ort.claiming(tmp_path, **claims))
    assert finished.status == bool(caught)
    assert (caught or "Convolutions affected: yes") in finished.out


def test_a_changed_provider_is_not_measured(ortpatch, tmp_path):
    finished = ortpatch(
        "bench",
        toy_ort.claiming(tmp_path, provider_sha256="0" * 64),
        "--workload",
        "vocoder",
        "--device",
        "null",
    )
    assert finished.status == 3
    assert "was changed after it was made" in finished.err


def test_a_repair_whose_library_is_lost_or_damaged_is_a_false_claim(ortpatch, tmp_path):
    shutil.unpack_archive(ortpatch("hotfix", toy_ort.wheel(tmp_path), "--json").json["output"], "site", "zip")
    (library,) = Path("site").rglob("*_hotfix.so")
    assert ortpatch("inspect", "site").status == 0
    for harm, claim in (
        (lambda: library.write_text("junk"), "is damaged"),
        (library.unlink, "has lost"),
    ):
        harm()
        finished = ortpatch("inspect", "site", "--json")
        assert finished.status == 1
        assert claim in finished.json["discrepancies"][0]


def test_newer_provenance_asks_for_an_upgrade(ortpatch, tmp_path):
    assert "Upgrade ortpatch" in ortpatch("inspect", toy_ort.claiming(tmp_path, schema=2)).err


@pytest.mark.parametrize("kind", [{"static": True}, {"on_start": "os.abort()"}])
def test_unknown_is_an_answer(ortpatch, tmp_path, kind):
    inspection = ortpatch("inspect", toy_ort.wheel(tmp_path, **kind), "--json").json
    assert inspection["ort_version"] == "1.28.0"
    assert inspection["affected"] is None
    assert inspection["cudnn_frontend"] is None
    assert inspection["notes"]


def test_the_installed_ort_is_the_default_and_doctor_says_what_to_run(ortpatch, tmp_path, monkeypatch):
    zipfile.ZipFile(toy_ort.wheel(tmp_path)).extractall(tmp_path / "site-packages")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))
    assert ortpatch("inspect", "--json").json["affected"] is True
    diagnosis = ortpatch("doctor", "--json").json
    assert diagnosis["null_device"]["ok"]
    assert diagnosis["next"] == f"ortpatch hotfix --install --fast {tmp_path}/site-packages/onnxruntime"
    assert diagnosis["installed"]["queries"] == 4
    assert diagnosis["gain"] is None
    assert "The best step is the --fast repair" in diagnosis["conclusion"][0]


def test_a_pin_whose_name_and_hash_disagree(ortpatch, tmp_path):
    tree = ort_tree.write(tmp_path / "ort", deps=ort_tree.PIN.replace("v1.24.0", "v1.32.0"))
    finished = ortpatch("inspect", tree, "--json")
    assert finished.status == 1
    assert finished.json["cudnn_frontend"] == "1.24.0"
    assert "URL says frontend 1.32.0" in finished.json["discrepancies"][0]


@pytest.mark.real
@pytest.mark.parametrize(
    ("frontend", "affected"), [("1.12.0", False), ("1.24.0", True), ("1.27.0", True), ("1.32.0", False)]
)
def test_a_source_tree_is_judged_by_its_real_frontend(ortpatch, tmp_path, frontend, affected):
    tree = ort_tree.write(
        tmp_path / "ort", deps=f"cudnn_frontend;https://frontend.invalid/v{frontend}.zip;{'0' * 40}\n"
    )
    assert ortpatch("inspect", tree, "--json").json["affected"] is affected
    ortpatch("patch", "--source", tree)
    inspection = ortpatch("inspect", tree, "--json").json
    assert inspection["affected"] is False
    assert inspection["patches"] == ["set-sm-version"]


@pytest.mark.parametrize(("built_for", "status"), [(90, 3), (89, 3), (80, 0)])
def test_a_wheel_for_another_gpu_is_not_measured(ortpatch, tmp_path, monkeypatch, built_for, status):
    monkeypatch.setattr("ortpatch.host.machine.gpu", lambda: Gpu("a GPU", 86, "580", "GPU-0"))
    monkeypatch.setattr("ortpatch.measure.devices.GpuDevice", NullAsGpu)
    quick = ("--workload", "vocoder", "--pattern", "unique", "--rounds", "1")
    finished = ortpatch("bench", toy_ort.wheel(tmp_path, code_for=built_for), *quick)
    assert finished.status == status
    if status:
        assert "has no code for this GPU" in finished.err
    else:
        assert "has no code for this GPU" not in finished.err
