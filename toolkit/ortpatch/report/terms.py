"""The words of a report, for a reader who has never seen one."""

from collections.abc import Iterable

# Each is explained if a table uses it as a heading or a value.
_TERMS = {
    "Frontend": "The version of NVIDIA's cuDNN frontend that the build was compiled with, which is its pin.",
    "Plans": "cuDNN makes a plan for each convolution and shape. ORT asks anew at each change of shape.",
    "Queries": "Calls to cudaGetDeviceProperties, but not attention's. Some frontends make one a plan.",
    "Attention plans": (
        "Where fp16 or bf16 attention goes to cuDNN, it needs a plan for each new length. "
        "ORT may make the same one again, so builds can differ in this count by chance."
    ),
    "Attention queries": "Calls to cudaGetDeviceProperties for those plans. Some frontends make two a plan.",
    "Searches": "The times that a FusedConv had cuDNN try out its algorithms, as it does for a new shape.",
    "Start-up plans": "Those built while sessions are made and warmed up. The other counts leave them out.",
    "fixed": "Every run has the same shape.",
    "alternating": "Two shapes take turns.",
    "unique": "Every run has a shape that was not seen before.",
    "recurring": "Each of many shapes was met once before, and comes again in another order.",
    "recorded": "The shapes are a real program's, in its order. Builds are compared by their mean time.",
    "clean": "The build's convolutions make no query when a shape changes.",
    "regressed": "The build's convolutions make queries when a shape changes.",
    "few plans": "The build stays within the max_plans that the matrix file sets for it.",
    "measured": "Nothing was expected of the build, so it neither passed nor failed.",
    "p95": "The time within which 95% of the runs end.",
    "Ratio (95%)": "The build's time divided by its baseline's, with a 95% interval. Below 1 is faster.",
    "Control": "The same ratio for the baseline against itself. It shows this host's noise.",
    "identical": "The outputs have the baseline's bytes.",
    "within spread": "The baseline's own outputs vary, and these vary no more than four times as much.",
    "within rounding": (
        "The outputs are at most twice as far from the CPU's answer as the baseline's are, or within the "
        "tolerance of their type. Their relative difference from the baseline's follows."
    ),
    "not judged": "The build may round differently, and the CPU's answer cannot tell whether that is all.",
}


def explained(used: Iterable[str]) -> list[tuple[str, str]]:
    words = {form for text in used for form in (text, text.partition(" (")[0], *text.split(", "))}
    return [(term, meaning) for term, meaning in _TERMS.items() if term in words]
