"""Files from the pool of a Debian mirror."""

import os
import shutil
from pathlib import Path
from urllib.parse import quote

from ortpatch.cache.store import Store
from ortpatch.fetch import download
from ortpatch.support import process
from ortpatch.support.errors import UnavailableError


def fetch(store: Store, configured: str | None, path: str, expected: str) -> Path:
    start = "debian:" if store.offline else mirror(configured).rstrip("/") + "/"
    return download.fetch(store, start + quote(path), expected)


def mirror(configured: str | None) -> str:
    if found := os.environ.get("ORTPATCH_DEBIAN_MIRROR") or configured:
        return found
    if shutil.which("apt-get"):
        listing = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
        for found in process.run(listing).stdout.split():
            if found.startswith("http") and found.rstrip("/").endswith("/debian"):
                return found
    raise UnavailableError(
        "apt knows no Debian mirror here.",
        "Set ORTPATCH_DEBIAN_MIRROR, or `remotes: debian` in the matrix file, to a mirror's /debian URL.",
    )
