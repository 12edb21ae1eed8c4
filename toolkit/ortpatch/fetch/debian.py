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
    # Offline, the hash alone finds the file, and the URL only names it in an error.
    start = "debian:" if store.offline else mirror(configured).rstrip("/") + "/"
    return download.fetch(store, start + quote(path), expected)


def mirror(configured: str | None) -> str:
    """The mirror that the user names, or else apt's."""
    named = os.environ.get("ORTPATCH_DEBIAN_MIRROR") or configured
    if named:
        return named
    if shutil.which("apt-get"):
        listing = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
        for url in process.run(listing).stdout.split():
            if url.startswith("http") and url.rstrip("/").endswith("/debian"):
                return url
    raise UnavailableError(
        "apt knows no Debian mirror here.",
        "Set ORTPATCH_DEBIAN_MIRROR, or `remotes: debian` in the matrix file, to a mirror's /debian URL.",
    )
