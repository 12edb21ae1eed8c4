"""Streamed downloads with time-outs, retries and hashes."""

import re
import time
from pathlib import Path
from urllib.parse import urlsplit

import requests

from ortpatch.cache.store import Store
from ortpatch.support import progress
from ortpatch.support.errors import OrtpatchError, UnavailableError
from ortpatch.support.files import digest, key_of

TIMEOUT_SECONDS = 30
RETRY_PAUSES = (0.5, 2.0)
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}


def fetch(store: Store, url: str, expected: str) -> Path:
    """The cached file whose SHA-1 or SHA-256 is `expected`."""

    def fill(folder: Path) -> None:
        if store.offline:
            raise UnavailableError(f"{url} is not in the cache.", "Run once without --offline.")
        # Older CMake tells an archive's format from its name.
        ending = re.search(r"(?:\.tar)?\.[a-z2]{2,4}$", urlsplit(url).path)
        file = folder / (f"archive{ending[0]}" if ending else "archive")
        with progress.step(f"Downloading {url}"):
            save(url, file, expected)

    return store.file("downloads", key_of(expected.lower()), fill)


def save(url: str, destination: Path, expected: str) -> None:
    """Downloads to a file outside the cache of downloads, and checks its hash."""
    _download_with_retries(url, destination)
    verify(destination, expected, url)


def verify(path: Path, expected: str, name: str) -> None:
    actual = digest(path, "sha1" if len(expected) == 40 else "sha256")
    if actual != expected.lower():
        raise OrtpatchError(
            f"{name} has the hash {actual}, but {expected} was expected.",
            "Supply a copy that you trust, with its own hash, in the matrix file.",
        )


def _download_with_retries(url: str, destination: Path) -> None:
    for pause in (*RETRY_PAUSES, None):
        try:
            return _download(url, destination)
        except requests.RequestException as error:
            status = error.response.status_code if error.response is not None else None
            if pause is None or status not in (None, *_TRANSIENT_STATUSES):
                reason = f"HTTP {status}" if status else type(error).__name__
                raise UnavailableError(
                    f"{url} could not be downloaded ({reason}).", "Check the address and the network."
                ) from None
            time.sleep(pause)
    return None


def _download(url: str, destination: Path) -> None:
    # Without "identity" a server may gzip a .tar.gz, or label it so, and the hash would differ.
    headers = {"Accept-Encoding": "identity"}
    with requests.get(url, stream=True, timeout=TIMEOUT_SECONDS, headers=headers) as response:
        response.raise_for_status()
        total = int(response.headers.get("Content-Length") or 0)
        with destination.open("wb") as file:
            for chunk in response.iter_content(1 << 20):
                file.write(chunk)
                if total:
                    progress.advance(file.tell() / total, f"{file.tell() >> 20} of {total >> 20} MB")
