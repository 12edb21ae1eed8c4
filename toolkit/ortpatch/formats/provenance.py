"""How a binary was made."""

from typing import Literal

from ortpatch.formats.levels import LEVELS, hotfix_name
from ortpatch.formats.texts import Redacted
from ortpatch.support.records import Record, Versioned


class PatchRecord(Record):
    name: str
    sha256: str
    status: str

    @property
    def is_hotfix(self) -> bool:
        """For a hotfix, `sha256` is that of the library that it added, and not of a patch file."""
        return self.name in map(hotfix_name, LEVELS)


class Facts(Record):
    """What is known of a build once it is configured."""

    ort_version: str
    ort_commit: str | None = None
    source: Redacted | None = None
    cudnn_frontend: str | None = None
    patches: list[PatchRecord] = []
    ort_frontend_patches: list[PatchRecord] = []
    profile: str | None = None
    architectures: list[int] = []
    toolchain: dict[str, Redacted] = {}
    missing: list[str] = []  # What the profile promises, and these architectures leave out.

    @property
    def cuda_major(self) -> int:
        """Ask this only of a compiled binary. A hotfix has no toolchain, and raises KeyError."""
        return int(self.toolchain["cuda"].partition(".")[0])


class Provenance(Facts, Versioned):
    """It is stored in the binary as `ortpatch.json`."""

    ortpatch: str
    key: str
    route: Literal["hotfix", "graft", "whole"]
    base_sha256: str | None = None  # Of the provider that it replaced.
    provider_sha256: str
    upstream_sha256: str | None = None  # Of the official wheel or archive, or of a folder's provider.

    @property
    def library(self) -> PatchRecord | None:
        return next((patch for patch in reversed(self.patches) if patch.is_hotfix), None)
