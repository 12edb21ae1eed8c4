"""The toy ORT in ./env, as installers and earlier releases leave it."""

import json
import os
import sys
import venv
import zipfile
from pathlib import Path

from fakes import toy_ort
from ortpatch.ort import patchelf
from ortpatch.ort.repack import record_hash
from ortpatch.ort.repair_files import HELPER
from ortpatch.support.files import digest, walk

_STORED = Path(__file__).parents[1] / "formats/c1fee5f"


def environment(name="env"):
    """Its site-packages."""
    venv.create(name, symlinks=True)
    return Path(name, "lib", "python{}.{}".format(*sys.version_info), "site-packages").absolute()


def with_toy(tmp_path, name="env", **kind):
    site = environment(name)
    zipfile.ZipFile(toy_ort.wheel(tmp_path, **kind)).extractall(site)
    (record,) = site.glob("*.dist-info/RECORD")
    record.write_bytes(record.read_bytes().replace(b"\n", b"\r\n"))  # As pip writes it.
    return site


def package(site, name, files):
    """Installs version 1.0 of a package with these files."""
    for path, content in files.items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_bytes(content)
    info = site / f"{name}-1.0.dist-info"
    info.mkdir()
    rows = [f"{path},{record_hash(content)},{len(content)}" for path, content in files.items()]
    (info / "RECORD").write_text("\n".join([*rows, f"{info.name}/RECORD,,", ""]))


def bundle(tmp_path, site, name="somepkg"):
    """A package with the toy inside it. Returns the toy's folder."""
    files = {f"{name}/{path}": content for path, content in toy_ort.files(tmp_path / "bundled").items()}
    package(
        site, name, {path.replace("/onnxruntime/", "/vendor/onnxruntime/"): c for path, c in files.items()}
    )
    return site / name / "vendor/onnxruntime"


def contents(folder):
    return {name: (digest(Path(e)), e.stat().st_mode) for name, e in walk(Path(folder)) if e.is_file()}


def unlisted(site):
    """Files that an uninstall would leave."""
    rows = (row for record in site.glob("*.dist-info/RECORD") for row in record.read_text().splitlines())
    return contents(site).keys() - {row.split(",")[0] for row in rows}


def untrue(site):
    """Rows of a RECORD whose file is missing, or has another hash or size."""
    rows = (
        row.split(",") for file in site.glob("*.dist-info/RECORD") for row in file.read_text().splitlines()
    )
    return [
        name
        for name, hashed, size in rows
        if not (file := site / name).is_file()
        or (hashed and (hashed, int(size)) != (record_hash(file), file.stat().st_size))
    ]


def repair_as_0_1_0(site, function="ortpatch_cached_properties_cu13", name="hotfix"):
    """What `hotfix --install` of that release left: its provenance and journal, with this toy's hashes."""
    provider, (record,) = site / toy_ort.PROVIDER, site.glob("*.dist-info/RECORD")
    asks_once = (
        f"int {function}(void *out) {{ static int n; return n++ ? 0 : cudaGetDeviceProperties(out, 0); }}"
    )
    runtime = toy_ort.versioned(Path("runtime/libcudart.so.13"), "int cudaGetDeviceProperties(){}")
    helper = toy_ort.library(provider.with_name(HELPER), asks_once, runtime)
    original = provider.rename(provider.with_name(".ortpatch-original"))
    Path("renames").write_text(f"cudaGetDeviceProperties {function}\n")
    edits = ["--clear-symbol-version", "cudaGetDeviceProperties", "--rename-dynamic-symbols", "renames"]
    patchelf.run(*edits, "--add-needed", f"$ORIGIN/{HELPER}", "--output", provider, original)
    made, journal = (json.loads((_STORED / file).read_text()) for file in ("ortpatch.json", "journal.json"))
    made["patches"] = [{"name": name, "sha256": digest(helper), "status": "applies"}]
    provider.with_name("ortpatch.json").write_text(json.dumps(made | {"provider_sha256": digest(provider)}))
    earlier, added = record.read_bytes(), (HELPER, "ortpatch.json", original.name, ".ortpatch-undo.json")
    rows = [row for row in earlier.decode().splitlines() if not row.startswith(toy_ort.PROVIDER)]
    rows += [f"onnxruntime/capi/{name},," for name in (provider.name, *added)]
    record.write_text("\n".join([*rows, ""]))
    journal |= {"original_sha256": digest(original), "repaired_sha256": digest(provider)}
    journal["ledgers"] = {os.path.relpath(record, provider.parent): earlier.decode("latin-1")}
    provider.with_name(added[-1]).write_text(json.dumps(journal | {"written": [digest(record)]}))
