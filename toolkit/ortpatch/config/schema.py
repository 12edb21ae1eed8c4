"""The matrix file's JSON schema."""

import json
from typing import Any

from ortpatch.config.settings import MatrixSettings


def json_schema() -> str:
    """For editors, which read `1.28` as a number and a lone value as no list."""

    def loosen(node: Any) -> Any:
        if not isinstance(node, dict):
            return [loosen(item) for item in node] if isinstance(node, list) else node
        node = {key: value if key == "default" else loosen(value) for key, value in node.items()}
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

    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **MatrixSettings.model_json_schema()}
    return json.dumps(loosen(schema), indent=1) + "\n"
