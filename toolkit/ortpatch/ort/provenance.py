"""Where a binary keeps its provenance: in a wheel's `.dist-info`, else beside the provider."""

import json
import zipfile
from pathlib import Path

from ortpatch.formats.provenance import Provenance
from ortpatch.ort.binary import Binary

FILE = "ortpatch.json"


def dump(provenance: Provenance) -> bytes:
    """pydantic's own JSON raises at a lone surrogate, which a damaged file or an odd file name can bring."""
    text = json.dumps(provenance.model_dump(), indent=2, ensure_ascii=False)
    return text.encode(errors="backslashreplace") + b"\n"


def of_wheel(wheel: Path) -> Provenance:
    """Reads it from a wheel that ortpatch made, without unpacking that."""
    with zipfile.ZipFile(wheel) as zipped:
        (name,) = (name for name in zipped.namelist() if name.endswith(f".dist-info/{FILE}"))
        return Provenance.model_validate_json(zipped.read(name))


def read(binary: Binary) -> Provenance | None:
    files = [binary.provider.with_name(FILE)]
    if binary.python_module:
        files += sorted(binary.python_module.parents[2].glob(f"onnxruntime*.dist-info/{FILE}"))
    for file in files:
        if file.is_file():
            return Provenance.from_file(file, "ortpatch's provenance", "Make the binary again.")
    return None
