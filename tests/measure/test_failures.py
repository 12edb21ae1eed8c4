"""The messages have the form of ORT's, with names of our own."""

import pytest

from ortpatch.measure import failures

PLACE = "/src/core/call.cc:117 std::conditional_t<T, void> ort::Call(E, const char*) [with E = int; bool T = true] "


@pytest.mark.parametrize(
    ("error", "gist"),
    [
        (f'{PLACE}[ONNXRuntimeError] : 1 : FAIL : utils.h:182 Parse Unknown provider option: "x".', 'Unknown provider option: "x".'),
        (f"[ONNXRuntimeError] : 11 : EP_FAIL : Failed while running Conv node. Name:'c0' Status Message: {PLACE * 2}CUDNN failure 8: BAD ; GPU=0 ; hostname=mine ; line=1\n with the cudnn frontend json:\n{'{}' * 9999}", "In the Conv node c0: CUDNN failure 8: BAD"),
        ("Something new\n  on two lines (a, b)", "Something new on two lines (a, b)"),
        ("x" * 999, "x" * 400 + "..."),
    ],
    ids=range(4),
)  # fmt: skip
def test_the_line_that_matters(error, gist):
    assert failures.gist(error) == gist


def test_every_error_has_a_cure_and_only_the_null_device_is_blamed():
    assert "null" in failures.explained("m", "Something new", on_null=True).cure
    for error in ("Something new", "Invalid device ID: 3"):
        cure = failures.explained("m", error, on_null=False).cure
        assert cure
        assert "null" not in cure


@pytest.mark.real
def test_a_cuda_graph_fails_by_the_null_devices_fault(ortpatch):
    flags = "--device null --workload vocoder --pattern fixed --runs 2 --option enable_cuda_graph=1 --json"
    (result,) = ortpatch("bench", "1.28.0", *flags.split()).json["results"]
    cause, cure = result["message"].splitlines()
    assert cause == "ORT could not run vocoder: CUDAGraph::CaptureEnd: graph_ is NULL"
    assert cure.startswith("The null device is the cause")


def test_a_workers_traceback_is_cut_to_its_last_line():
    printed = "Traceback (most recent call last):\n  File x\nOSError: [Errno 12] Cannot allocate memory\n"
    error = failures.ended_early(1, printed)
    assert error.cause.count("\n") == 1
    assert "ulimit -v" in error.cure
