"""Versions, architectures and platforms as people write them, read alike in files and on the command line."""

import re

from ortpatch.support import platforms


def version(text: str) -> str:
    """`v1.28.0` and `V1.28.0` are `1.28.0`. `1.28` stays short, for the index to complete."""
    match = re.fullmatch(r"[vV]?(\d+\.\d+(\.\d+)?(\.?(dev|rc|post)\d+)?)", text.strip(), re.ASCII)
    if not match:
        raise ValueError(f"{text!r} is not a version; write it like 1.28.0")
    return match[1]


def is_version(text: str) -> bool:
    try:
        return bool(version(text))
    except ValueError:
        return False


def ref(text: str) -> str:
    """`1.28.2` and `V1.28.2` are the tag `v1.28.2`."""
    text = text.strip()
    if not re.fullmatch(r"\w[\w./+@-]*", text) or ".." in text:
        raise ValueError(f"{text!r} is not a tag, branch or commit; write it like v1.28.2 or main")
    return f"v{version(text)}" if re.fullmatch(r"[vV]?\d+\.\d+\.\d+", text, re.ASCII) else text


def arch(text: str) -> int:
    """`90`, `9.0`, `sm_90` and `compute_90` are 90."""
    match = re.fullmatch(r"(?:sm_?|compute_?)?(\d{1,2})\.?(\d)", str(text).strip().lower(), re.ASCII)
    if not match:
        raise ValueError(f"{text!r} is not a GPU architecture; write it like 90, 9.0 or sm_90")
    return int(match[1] + match[2])


def cuda(text: object) -> int:
    """`12`, `12.x`, `cu12` and `CUDA 12` are 12. `12.4` is refused, as only the major version is chosen."""
    match = re.fullmatch(r"(?:cuda|cu)?[ _-]?(1[23])(\.x)?", str(text).strip().lower())
    if not match:
        raise ValueError(f"{str(text)[:70]!r} is not a CUDA that can be chosen; write 12 or 13")
    return int(match[1])


def platform(text: str) -> str:
    """`arm64`, `linux/arm64` and `manylinux_2_34_aarch64` are `aarch64`."""
    prefix = r"^(linux[/_-]|manylinux(\d+|_\d+_\d+)_)|/v8$"
    word = re.sub(prefix, "", text.strip().lower()).replace("-", "_").replace("x64", "x86_64")
    for known in platforms.SUPPORTED.values():
        if word in (known.name, known.debian):
            return known.name
    raise ValueError(f"{text!r} is not a platform that ORT's CUDA wheels have; write {platforms.IN_WORDS}")


def python(text: str) -> str:
    """`3.12`, `3.12.1`, `cp312` and `python3.12` are `3.12`."""
    match = re.fullmatch(r"(?:cp|py|python)?3\.?(\d\d?)(\.\d+)?", text.strip().lower(), re.ASCII)
    if not match:
        raise ValueError(f"{text!r} is not a Python version; write it like 3.12")
    return f"3.{match[1]}"


def pythons_of(file_name: str) -> list[str]:
    """The Python versions in a wheel's name, like `3.12`. Any other file's name has none."""
    return [f"3.{minor}" for minor in re.findall(r"-cp3(\d+)(?=-)", file_name)]
