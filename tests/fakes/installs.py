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

_FORMATS = Path(__file__).parents[1] / "formats"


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


def _redirect(provider, function, soname, *edits):
    """Sends the provider's queries to a helper. Returns that, and the original provider."""
    asks_once = (
        f"int {function}(void *out) {{ static int n; return n++ ? 0 : cudaGetDeviceProperties(out, 0); }}"
    )
    runtime = toy_ort.versioned(Path("runtime/libcudart.so.13"), "int cudaGetDeviceProperties(){}")
    helper = toy_ort.library(provider.with_name(soname), asks_once, runtime)
    original = provider.rename(provider.with_name(".ortpatch-original"))
    Path("renames").write_text(f"cudaGetDeviceProperties {function}\n")
    renaming = ["--clear-symbol-version", "cudaGetDeviceProperties", "--rename-dynamic-symbols", "renames"]
    patchelf.run(*renaming, *edits, "--output", provider, original)
    return helper, original


def _stored(release, name, helper, provider, original, record):
    """That release's provenance and journal, with this toy's hashes and RECORD."""
    made = json.loads((_FORMATS / release / "ortpatch.json").read_text())
    made["patches"] = [{"name": name, "sha256": digest(helper), "status": "applies"}]
    made["provider_sha256"] = digest(provider)
    journal = json.loads((_FORMATS / release / "journal.json").read_text())
    journal |= {"original_sha256": digest(original), "repaired_sha256": digest(provider)}
    journal["ledgers"] = {os.path.relpath(record, provider.parent): record.read_bytes().decode("latin-1")}
    return made, journal


def repair_as_0_1_0(site, function="ortpatch_cached_properties_cu13", name="hotfix"):
    """What `hotfix --install` of that release left."""
    provider, (record,) = site / toy_ort.PROVIDER, site.glob("*.dist-info/RECORD")
    helper, original = _redirect(provider, function, HELPER, "--add-needed", f"$ORIGIN/{HELPER}")
    made, journal = _stored("c1fee5f", name, helper, provider, original, record)
    provider.with_name("ortpatch.json").write_text(json.dumps(made))
    added = (HELPER, "ortpatch.json", original.name, ".ortpatch-undo.json")
    rows = [row for row in record.read_text().splitlines() if not row.startswith(toy_ort.PROVIDER)]
    rows += [f"onnxruntime/capi/{name},," for name in (provider.name, *added)]
    record.write_text("\n".join([*rows, ""]))
    provider.with_name(added[-1]).write_text(json.dumps(journal | {"written": [digest(record)]}))


def repair_as_0_2_0(site):
    """What `hotfix --install` of that release left. Its names are spelt out, as ours may change."""
    provider, (record,) = site / toy_ort.PROVIDER, site.glob("*.dist-info/RECORD")
    stem, library_id = "libonnxruntime_providers_cuda_hotfix", "7adf059214"
    plain, by_id = f"{stem}.so", f"{stem}_{library_id}.so"
    function = f"ortpatch_queries_{library_id}_cudaGetDeviceProperties"
    helper, original = _redirect(provider, function, by_id, "--add-needed", plain, "--add-needed", by_id)
    patchelf.run("--force-rpath", "--set-rpath", "$ORIGIN", provider)
    made, journal = _stored("0.2.0", "hotfix", helper, provider, original, record)
    journal["repaired_bytes"] = provider.stat().st_size
    provider.with_name(".ortpatch-undo.json").write_text(json.dumps(journal))
    provider.with_name("ortpatch.json").write_text(json.dumps(made))
    provider.with_name(plain).write_bytes(helper.read_bytes())
    provider.with_name(f"{stem}.LICENSE").write_text("MIT License\n")
    rows = [f"onnxruntime/capi/{name},,\n" for name in (original.name, ".ortpatch-undo.json")]
    for name in (provider.name, plain, by_id, f"{stem}.LICENSE", "ortpatch.json"):
        file = provider.with_name(name)
        rows.append(f"onnxruntime/capi/{name},{record_hash(file)},{file.stat().st_size}\n")
    earlier = record.read_bytes().decode().splitlines(keepends=True)
    rows += [row for row in earlier if not row.startswith(toy_ort.PROVIDER)]
    record.write_bytes("".join(rows).encode())
