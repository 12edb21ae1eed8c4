"""The lists from which pip, uv and conda uninstall a package."""

import csv
import io
import json
from collections.abc import Mapping
from pathlib import Path

from ortpatch.errors import InputError
from ortpatch.files import digest
from ortpatch.host import environments
from ortpatch.wheels.repack import record_hash

Files = Mapping[Path, Path | None]  # Each installed file, and a file with its content, if that is known.


def updated(provider: Path, files: Files) -> dict[Path, str]:
    """The new text of each list that names the provider."""
    found = {}
    for site in provider.parents[2:3]:
        for record in site.glob("*onnxruntime*.dist-info/RECORD"):
            if str(provider.relative_to(site)) in environments.listed_sizes(record):
                found[record] = _record(record, {str(p.relative_to(site)): c for p, c in files.items()})
    if prefix := environments.conda_prefix(provider):
        for meta in prefix.glob("conda-meta/*onnxruntime*.json"):
            if json.dumps(str(provider.relative_to(prefix))).encode() in meta.read_bytes():
                found[meta] = _conda(meta, {str(p.relative_to(prefix)): c for p, c in files.items()})
    return found


def _record(record: Path, files: Mapping[str, Path | None]) -> str:
    rows = {row[0]: row for row in csv.reader(record.read_text().splitlines()) if row}
    for name, content in files.items():
        rows[name] = [name, record_hash(content), str(content.stat().st_size)] if content else [name, "", ""]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows.values())
    return text.getvalue()


def _conda(meta: Path, files: Mapping[str, Path | None]) -> str:
    """conda reads `files`, and mamba reads `paths_data`."""
    try:
        package = json.loads(meta.read_bytes())
    except ValueError:
        raise InputError(f"{meta} is damaged.", "Install that conda package again.") from None
    package["files"] = list(dict.fromkeys([*package.get("files", ()), *files]))
    paths = {path["_path"]: path for path in package.setdefault("paths_data", {}).get("paths", ())}
    for name, content in files.items():
        paths[name] = {"_path": name, "path_type": "hardlink"}
        if content:
            paths[name] |= dict.fromkeys(("sha256", "sha256_in_prefix"), digest(content))
            paths[name]["size_in_bytes"] = content.stat().st_size
    package["paths_data"]["paths"] = list(paths.values())
    return json.dumps(package, indent=2)
