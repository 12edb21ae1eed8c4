"""What a query costs, which depends on the CUDA runtime. docs/figures.md has the measurements."""

_BY_CUDA = {
    12: "With CUDA 12, a query costs about 1 ms.",
    13: "With CUDA 13, a query costs next to nothing, so removing the queries makes nothing faster.",
}


def is_free(major: int | None) -> bool:
    return major == 13


def in_one_sentence(*majors: int | None) -> str:
    if set(majors) == {12}:
        return "With CUDA 12, a query costs about a millisecond."
    if set(majors) == {13}:
        return _BY_CUDA[13]
    return "A query costs about a millisecond with CUDA 12, and next to nothing with CUDA 13."


def in_words(*majors: int | None) -> str:
    """For these versions of CUDA. If any is unknown, or none is given, for both."""
    are_known = majors and all(major in _BY_CUDA for major in majors)
    return " ".join(cost for major, cost in _BY_CUDA.items() if major in majors or not are_known)
