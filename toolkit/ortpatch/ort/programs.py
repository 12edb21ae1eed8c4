"""Which ORT the loader would give a program."""

import re
from pathlib import Path

from ortpatch.host import cuda
from ortpatch.ort import binary, elf
from ortpatch.ort.packagings import PROVIDER
from ortpatch.support import platforms, process
from ortpatch.support.errors import FREEZE_AGAIN, InputError

_GIVE_THE_FOLDER = "Give the folder of the ORT that it uses."
# From this release on, ORT was seen to look only beside itself. 1.20 looks in LD_LIBRARY_PATH first.
_LOOKS_ONLY_BESIDE_ITSELF = "1.26"


def ort_folder(program: Path) -> Path:
    """The folder of the CUDA provider that it would load from this shell. The program is not run."""
    if elf.platform(program) != platforms.this():
        raise InputError(f"{program} is for another platform, so its loader is not here.", _GIVE_THE_FOLDER)
    core = _core(program)
    # ORT looks beside the path at which it was found, even if that is a link.
    provider = core.with_name(PROVIDER)
    rivals = [folder / PROVIDER for folder in cuda.loader_folders() if (folder / PROVIDER).is_file()]
    is_rivalled = bool(rivals) and rivals[0].resolve() != provider.resolve()
    if is_rivalled and binary.is_before(binary.c_api_version(core), _LOOKS_ONLY_BESIDE_ITSELF):
        raise InputError(
            f"{program} loads {core}, which is old enough that it may take {rivals[0]} as its provider.",
            f"Take that folder out of LD_LIBRARY_PATH. Or: {_GIVE_THE_FOLDER}",
        )
    if not provider.is_file():
        raise InputError(
            f"{program} loads {core}, which has no {PROVIDER} beside it. So it runs on the CPU.",
            "Give it the libraries of a C API archive for GPUs.",
        )
    judged = binary.c_api_in(core.parent)
    if judged and not judged.samefile(core):
        raise InputError(
            f"{program} loads {core}, but {judged.name} is another ORT in the same folder. "
            "The one provider there cannot be for both.",
            "Give each ORT a folder of its own.",
        )
    return core.parent.resolve()


def _core(program: Path) -> Path:
    """ldd has the system's loader list the libraries, with every rule of its search."""
    # A program that runs takes $ORIGIN from its real file, and ldd from the path that it is given.
    listing = process.run(["ldd", program.resolve()], env={"LC_ALL": "C"}, timeout=60).stdout
    for file in map(Path, re.findall(r"^\t(?:.*? => )?(.*) \(0x\w+\)$", listing, re.MULTILINE)):
        if "onnxruntime" in file.name and file.is_file() and elf.exports(file, "OrtGetApiBase"):
            return file.absolute()
    missing = re.findall(r"^\t(.*) => not found$", listing, re.MULTILINE)
    if missing:
        raise InputError(
            f"{program} would not start from this shell, as the loader does not find {missing[0]}.",
            "Set LD_LIBRARY_PATH as it is when the program runs.",
        )
    raise InputError(
        f"{program} links no ORT. If it opens one at run time, its file does not tell which.",
        f"{_GIVE_THE_FOLDER} If it is a Python, name it with --env.\n"
        f"If it is a frozen application: {FREEZE_AGAIN}",
    )
