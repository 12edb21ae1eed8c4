"""Official wheels. One release may have a wheel for each CUDA, under one name on different indexes."""

from pathlib import Path

from ortpatch.config.settings import BuildSettings, RemoteSettings, Tags
from ortpatch.fetch.index import Index
from ortpatch.ort import binary
from ortpatch.support import progress
from ortpatch.support.errors import UnavailableError


def wheel(usual: Index, settings: BuildSettings, version: str, cuda: int | None) -> Path:
    """From the build's own index if it has one. Otherwise from the user's, or else from that CUDA's feed."""
    tags = settings.tags
    if not cuda:
        return _download(usual, version, tags)
    try:
        return _for_cuda(usual, version, tags, cuda)
    except UnavailableError as error:
        if settings.index:
            raise UnavailableError(error.cause, "Correct this build's `index`, or remove it.") from None
        usual_cause = error.cause
    url = usual.remotes().feed_for(cuda)
    progress.note(f"{usual_cause.splitlines()[0]} Trying the feed for CUDA {cuda}.")
    try:
        return _for_cuda(Index(usual.store, lambda: RemoteSettings(index=url)), version, tags, cuda)
    except UnavailableError as error:
        cure = f"Choose another release, or name an index that has it as `remotes: cuda{cuda}_index`."
        raise UnavailableError(
            f"No wheel of ORT {version} for CUDA {cuda} could be had.\n"
            f"From your index: {usual_cause}\nFrom the feed for CUDA {cuda}: {error.cause}",
            error.cure if usual.store.offline else cure,
        ) from None


def _download(index: Index, version: str, tags: Tags) -> Path:
    version = index.complete(binary.PROJECT, version, tags)
    path = index.wheel(binary.PROJECT, version, tags)
    if path not in index.announced:  # Several builds may start from one release.
        index.announced.add(path)
        progress.note(f"ORT {version} comes from {index.origin(path, binary.PROJECT, tags)}.")
    return path


def _for_cuda(index: Index, version: str, tags: Tags, cuda: int) -> Path:
    """Nothing in a wheel's name tells its CUDA, so its provider is read."""
    path = _download(index, version, tags)
    linked = binary.open_binary(index.store, path).cuda_major
    if linked != cuda:
        raise UnavailableError(f"The index's wheel of ORT {version} is {binary.for_cuda(linked)}.")
    return path
