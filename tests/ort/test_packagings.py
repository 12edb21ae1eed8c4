"""ORT outside a wheel: repaired as its loader uses it, or refused by name."""

import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest

from fakes import toy_ort
from ortpatch.ort.binary import PROVIDER

MODULE = "onnxruntime_pybind11_state.cpython-311-x86_64-linux-gnu.so"
# Each file's members, and what the refusal must say.
REFUSED = {
    "ort.jar": ([f"ai/onnxruntime/native/linux-x64/{PROVIDER}"], "-Donnxruntime.native.path"),
    "gpu.linux.nupkg": (["a.nuspec", f"runtimes/linux-x64/native/{PROVIDER}"], "dotnet publish"),
    "gpu.nupkg": (["a.nuspec", "runtimes/win-x64/native/onnxruntime.dll"], "OnnxRuntime.Gpu.Linux"),
    "ort.conda": (["metadata.json"], "--install --env"),
    "ort.tar.bz2": (["info/index.json", f"lib/{PROVIDER}"], "--install --env"),
    "node.tgz": (["package/bin/onnxruntime_binding.node"], "node_modules/onnxruntime-node"),
    "frozen.zip": ([f"_internal/onnxruntime/capi/{name}" for name in (PROVIDER, MODULE)], "freeze it again"),
    "alone.zip": ([PROVIDER], "libonnxruntime.so of the same release"),
    "renamed.zip": (["libvoice_onnxruntime_providers_cuda.so"], "under another name"),
}


def pack(name, members):
    if name.endswith((".tgz", ".bz2", ".xz", ".tar")):
        extension = name.split(".")[-1]
        mode = {"tgz": "w:gz", "tar": "w"}.get(extension, f"w:{extension}")
        with tarfile.open(name, mode) as tar:
            for member, file in members.items():
                info = tar.gettarinfo(file)
                info.name = member
                with file.open("rb") as content:
                    tar.addfile(info, content)
    else:
        with zipfile.ZipFile(name, "w") as zipped:
            for member, file in members.items():
                zipped.writestr(member, file.read_bytes())
    return name


@pytest.mark.parametrize("name", REFUSED)
def test_a_packaging_is_refused_by_name_with_its_cure(ortpatch, tmp_path, name):
    members, cure = REFUSED[name]
    finished = ortpatch("hotfix", pack(name, dict.fromkeys(members, toy_ort.provider(tmp_path))))
    assert finished.status in (2, 3), finished.err
    assert cure in finished.err, finished.err
    assert not Path("wheelhouse").exists()


def test_an_application_frozen_into_one_file(ortpatch):
    assert "freeze it again" in ortpatch("hotfix", shutil.copy(shutil.which("true"), "app")).err


@pytest.mark.parametrize("extension", [".tar.xz", ".tar.bz2", ".tar", ".tgz", ".zip", ".pyz"])
def test_an_archive_keeps_its_extension_its_compression_and_its_names(ortpatch, tmp_path, extension):
    zipfile.ZipFile(toy_ort.wheel(tmp_path)).extractall(tmp_path / "site")
    files = [file for file in (tmp_path / "site/onnxruntime").rglob("*") if file.is_file()]
    members = {f"./{file.relative_to(tmp_path)}": file for file in files}
    source = Path(pack(f"ort-1.28.0{extension}", members))
    copy = Path(ortpatch("hotfix", source, "--json").json["output"])
    assert copy.name.endswith(extension)
    assert copy.name.startswith("ort-1.28.0+ortpatch.")
    assert copy.read_bytes()[:2] == source.read_bytes()[:2]
    lister = ["unzip", "-Z1"] if copy.read_bytes()[:2] == b"PK" else ["tar", "-tf"]
    names = subprocess.check_output([*lister, copy], text=True).splitlines()
    assert set(members) < set(names)
    assert all(name.startswith("./site/") for name in names)


def test_a_zip_keeps_its_links(ortpatch, tmp_path):
    source = shutil.copy(toy_ort.wheel(tmp_path), "ort.zip")
    with zipfile.ZipFile(source, "a") as zipped:
        link = zipfile.ZipInfo("onnxruntime/capi/libalias.so")
        link.external_attr = 0o120777 << 16
        zipped.writestr(link, PROVIDER)
    subprocess.run(
        ["unzip", "-q", ortpatch("hotfix", source, "--json").json["output"], "-d", "fixed"], check=True
    )
    assert Path("fixed", link.filename).readlink() == Path(PROVIDER)
    assert ortpatch("inspect", "fixed", "--expect", "clean").status == 0
