"""Archives by URL, by path, from a Debian mirror (`debian:`) or from the package index (`pypi:`)."""

from dataclasses import dataclass
from pathlib import Path

from ortpatch.config.settings import MatrixSettings
from ortpatch.fetch import debian, download
from ortpatch.fetch.index import Index
from ortpatch.support.errors import UnavailableError
from ortpatch.support.paths import with_home


@dataclass(frozen=True)
class Locations:
    index: Index
    folder: Path  # What relative paths start from.
    matrix: MatrixSettings  # For its remotes and sources.

    def path(self, text: str) -> Path:
        return self.folder / with_home(text.removeprefix("file://"))

    def archive(self, url: str, expected: str) -> Path:
        """The file, after checking its SHA-1 or SHA-256."""
        scheme, _, rest = url.partition(":")
        if scheme in ("http", "https"):
            return download.fetch(self.index.store, url, expected)
        if scheme == "debian":
            return debian.fetch(self.index.store, self.matrix.remotes.debian, rest, expected)
        if scheme == "pypi":
            project, _, version = rest.partition("==")
            path = self.index.wheel(project, version)
        else:
            path = self.path(url)
        if not path.is_file():
            raise UnavailableError(f"There is no file at {path}.", "Correct its path.")
        download.verify(path, expected, url)
        return path
