"""What a repair adds to a wheel, as a CycloneDX document."""

import json

from ortpatch.formats.provenance import Provenance
from ortpatch.ort import repair_files

FILE = "sboms/ortpatch.cdx.json"  # In `.dist-info`, as PEP 770 has it.


def dump(record: Provenance) -> bytes:
    """With no date and no serial number, so that the wheel's bytes repeat."""
    assert record.library
    library = {
        "type": "library",
        "bom-ref": repair_files.HELPER,
        "name": repair_files.HELPER,
        "version": record.ortpatch,
        "description": f"The library of ortpatch's repair ({record.library.name}).",
        "supplier": {"name": "The ortpatch contributors"},
        "licenses": [{"license": {"id": "MIT"}}],
        "hashes": [{"alg": "SHA-256", "content": record.library.sha256}],
        "properties": [
            {"name": f"ortpatch:{name}", "value": tool} for name, tool in record.toolchain.items()
        ],
    }
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "tools": {
                "components": [{"type": "application", "name": "ortpatch", "version": record.ortpatch}]
            },
            "component": {
                "type": "library",
                "bom-ref": "ort",
                "name": "onnxruntime",
                "version": record.ort_version,
            },
        },
        "components": [library],
        "dependencies": [{"ref": "ort", "dependsOn": [repair_files.HELPER]}, {"ref": repair_files.HELPER}],
    }
    return json.dumps(document, indent=2).encode() + b"\n"
