"""Whether the repair that a binary has is whole, and is the one that this ortpatch would make."""

from ortpatch.formats.levels import Level
from ortpatch.formats.provenance import Provenance
from ortpatch.hotfixes.repairs import REPAIRS
from ortpatch.ort import provenance, repair_files
from ortpatch.ort.binary import Binary
from ortpatch.support.errors import CheckFailedError, InputError
from ortpatch.support.files import digest


def is_outdated(binary: Binary) -> bool:
    try:
        return bool(binary.repair and REPAIRS[binary.repair].library(binary).id != binary.library_id)
    except CheckFailedError:  # An earlier version repaired what this one refuses.
        return True


def known_fault(level: Level | None, library_id: str | None) -> str | None:
    """A wrong result that this version of the library gives at this level."""
    if level == "fastest" and not library_id:
        return "its --fastest is that of ortpatch 0.1.0, which can ignore use_tf32=0"
    return None


def damage(binary: Binary, record: Provenance | None) -> str | None:
    """What is wrong with its repair's files, if anything.

    Libraries that were copied by hand have no provenance to be held to, so they need only the helper.
    """
    if not binary.repair:
        return None
    helper = binary.provider.with_name(repair_files.HELPER)
    if not helper.is_file():
        return f"It has lost {repair_files.HELPER}, so its CUDA provider cannot load."
    if not record or not record.library:
        return None
    copies = [helper]
    if binary.library_id:
        copies.append(helper.with_name(repair_files.name_with_id(binary.library_id)))
    for file in copies:
        if not file.is_file():
            return f"It has lost {file.name}."
        if digest(file) != record.library.sha256:
            return f"{file.name} is damaged: its hash is not the one in its provenance."
    return None


def require_sound_provider(binary: Binary) -> None:
    """Refuses a provider that changed after its repair, as a new repair would vouch for the damage."""
    record = provenance.read(binary) if binary.repair else None
    if not record or not record.library or record.provider_sha256 == binary.provider_sha256:
        return
    # A run that is killed while it replaces a repair leaves the new provider with the old provenance. That
    # provider is sound, and is known by its library, which the old provenance does not describe either.
    helper = binary.provider.with_name(repair_files.name_with_id(binary.library_id or ""))
    if not helper.is_file() or digest(helper) == record.library.sha256:
        raise InputError(
            f"The provider in {binary.source} was changed after its repair.",
            "Install or download the official ORT again, and repair that.",
        )


def is_current(binary: Binary) -> bool:
    try:
        record = provenance.read(binary)
    except InputError:
        return False
    is_described = record is not None and record.provider_sha256 == binary.provider_sha256
    return bool(binary.repair) and is_described and not is_outdated(binary) and not damage(binary, record)
