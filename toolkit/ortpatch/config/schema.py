"""The matrix file's JSON schema."""

import json
from typing import Any

from ortpatch.config.settings import MatrixSettings


def json_schema() -> str:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **MatrixSettings.model_json_schema()}
    return json.dumps(_loosened(schema), indent=1) + "\n"


def _loosened(node: Any) -> Any:
    """Widens pydantic's schema to all that our reader accepts, so that an editor flags no valid file.

    An editor reads `1.28` as a number, where we read text. We also take one value for a list, and a bare
    path or URL for a dependency or a git remote.
    """
    if isinstance(node, list):
        return [_loosened(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: value if key == "default" else _loosened(value) for key, value in node.items()}
    kind = node.get("type")
    if kind == "array":
        return {"anyOf": [node, node["items"]]}
    if "const" in node:
        return {"enum": [node["const"], int(node["const"])]}
    if kind in ("string", "integer") and "enum" not in node:
        return {**node, "type": ["string", "number", "boolean"]}
    if node.get("title") in ("GitRemote", "DependencySettings"):
        return {**node, "type": ["object", "string"]}
    return node
