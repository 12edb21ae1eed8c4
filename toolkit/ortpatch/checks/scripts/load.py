"""Loads libraries in a user's own Python, as a script that needs nothing of ours."""

import ctypes
import json
import os
import sys

_RTLD_DI_LINKMAP = 2


class _LinkMap(ctypes.Structure):
    _fields_ = (("address", ctypes.c_void_p), ("name", ctypes.c_char_p))


def load(name: str, functions: list[str]) -> dict[str, str]:
    try:
        library = ctypes.CDLL(name)
    except OSError as error:
        return {"error": str(error)}
    link_map = ctypes.POINTER(_LinkMap)()
    ctypes.CDLL("libdl.so.2").dlinfo(
        ctypes.c_void_p(library._handle), _RTLD_DI_LINKMAP, ctypes.byref(link_map)
    )
    path = os.fsdecode(link_map.contents.name)
    lacking = [function for function in functions if not hasattr(library, function)]
    return {"error": f"{path} is too old, as it lacks {lacking[0]}"} if lacking else {"path": path}


if __name__ == "__main__":
    # A library may print too, and the caller reads only the last line.
    print("\n" + json.dumps([load(*wanted) for wanted in json.loads(sys.argv[1])]), flush=True)
    os._exit(0)  # The answer is out. A fault in a library's exit handlers must not change the status.
