"""ORT's errors, cut to the line that matters, each with a cure."""

import re
import signal

from ortpatch.support import process
from ortpatch.support.errors import OrtpatchError

_LONGEST = 400
_SIGNATURE = r"[^(]*?::(?:operator\(\))?[^(]*\((?:[^()]|\([^()]*\))*\)(?: const)?(?: \[with [^\]]*\])?"
_NOISE = (
    r"\x1b\[[\d;]*m",
    r"with the cudnn frontend json:.*",
    r"^.*Status Message: ",  # `gist` names the node that failed in its own words.
    r"^.*\[ONNXRuntimeError\] : \d+ : \w+ : ",
    r" ; GPU=\S+ ; hostname=.*",
    # A place in ORT's source, with the signature or the name of its function.
    rf"/\S+\.(?:cc|cu|cpp|h):\d+ (?:{_SIGNATURE})?",
    r"\b\w+\.(?:cc|cu|cpp|h):\d+ \S+",
    r"Please fix either the inputs/outputs or the model\.",
)
_NULL_IS_THE_CAUSE = "The null device is the cause: {}. Leave that option out, or use --device gpu."
_CURES_ON_NULL = {
    r"CUDAGraph::|graph_ is NULL": _NULL_IS_THE_CAUSE.format(
        "it cannot capture the CUDA graph of enable_cuda_graph=1"
    ),
    r"Invalid device ID": _NULL_IS_THE_CAUSE.format("it has only device_id 0"),
}
_CURES = {
    r"Kernel not found|Could not find an implementation|Failed to find kernel": (
        "A lean build lacks the contrib operators that ORT fuses into. Use --optimization basic, "
        "or a full build."
    ),
    r"no kernel image|NoKernelImage": "The build is for another GPU. Build it again with this GPU's --arch.",
    r"[Uu]nknown provider option|Failed to parse provider option": "Correct the provider option.",
    r"fell back to the CPU|Failed to load library|cannot open shared object": (
        "Install this build again, with all of its files."
    ),
    r"ConvTranspose node.*ATTRIBUTE_NOT_SET": "ORT cannot fuse its bias. Leave fuse_conv_bias out.",
    r"(?i)allocate|bad_alloc|out of memory|MemoryError|Available memory": (
        "Use smaller shapes, or raise gpu_mem_limit if you set it."
    ),
    r"Unsupported model IR version|[Oo]pset": "Use a newer ORT, or export the model for an older one.",
    r"INVALID_ARGUMENT|[Ss]hape|dimension|broadcast": "Correct --shape, or leave it out for a suggestion.",
}
_OTHERWISE = "Check that this build runs the model by itself, with these shapes and options."


class RunFailedError(OrtpatchError):
    """ORT was started, and failed."""


def explained(workload: str, error: str, on_null: bool, computes_shapes: bool = False) -> RunFailedError:
    cures = _CURES_ON_NULL | _CURES if on_null else _CURES
    cure = next((cure for pattern, cure in cures.items() if re.search(pattern, error)), _OTHERWISE)
    if on_null and (computes_shapes or cure == _OTHERWISE):
        cure += " The null device computes nothing, so it may be the cause: try it on a GPU."
    return RunFailedError(f"ORT could not run {workload}: {gist(error)}", cure)


def ended_early(status: int, printed: str) -> RunFailedError:
    how = signal.strsignal(-status) if status < 0 else f"status {status}"
    last = process.tail(printed, 1 if "Traceback (most" in printed else 3)
    cure = "Check that this build runs by itself, with these shapes and options."
    if status == -signal.SIGKILL:
        cure = "It most likely ran out of memory. Use smaller shapes."
    elif "Cannot allocate memory" in last:
        cure = "It needs more address space than it was given. If `ulimit -v` is set, lift it."
    return RunFailedError(f"The worker process ended early ({how}).\n{last}".strip(), cure)


def gist(error: str) -> str:
    """One line, without places in ORT's source and the like."""
    text = " ".join(error[:20_000].split())
    nodes = re.findall(r"while running (\w+) node\. Name:'(.*?)'", text)
    for noise in _NOISE:
        text = re.sub(noise, " ", text)
    line = " ".join(text.split())
    if nodes:
        operator, name = nodes[-1]  # The innermost, since ORT also names each If or Loop around it.
        where = f"In the {operator} node {name}" if name else f"In the {operator} node"
        line = f"{where}: {line}"
    return line if len(line) <= _LONGEST else f"{line[:_LONGEST]}..."
