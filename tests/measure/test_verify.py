"""`verify` and `stress`, on an official wheel and the null device."""

import shutil
from pathlib import Path

import pytest

from ortpatch.measure import transcripts
from ortpatch.ort.binary import open_binary

pytestmark = pytest.mark.real
# A fault that only shows when a bias is fused.
OTHER_LAYOUT = """
class InferenceSession(InferenceSession):
    def __init__(self, model, options, providers, **rest):
        name, given = providers[0]
        super().__init__(model, options, [(name, {**given, "prefer_nhwc": given.get("fuse_conv_bias", "0")})], **rest)
"""


@pytest.fixture
def few_sessions(monkeypatch):
    every = transcripts.scenarios
    kept = ("lookalikes", "Conv 2-D float32 NCHW TF32 on")
    monkeypatch.setattr(
        transcripts, "scenarios", lambda store: {n: s for n, s in every(store).items() if n.startswith(kept)}
    )


def test_verify_tells_the_same_work_from_other_work(ortpatch, wheel_1_28, real_index, few_sessions):
    same = ortpatch("verify", "1.28.0", ortpatch("hotfix", "1.28.0", "--json").json["output"], "--json")
    assert same.status == 0
    assert same.json["sessions"] == 14
    assert same.json["differing"] == []
    assert same.json["calls"]["execute"] > 300

    shutil.copytree(open_binary(real_index.store, wheel_1_28).root, "changed")
    with Path("changed/onnxruntime/__init__.py").open("a") as file:
        file.write(OTHER_LAYOUT)
    other = ortpatch("verify", "1.28.0", "changed", "--json")
    shutil.rmtree("changed")
    assert other.status == 1
    assert {name.partition("; ")[2] for name in other.json["differing"]} == {"fused bias", "fusions fail"}


def test_through_the_c_api_a_build_equals_itself(ortpatch, wheel_1_28, real_index, few_sessions):
    Path("lib").mkdir()
    for library in open_binary(real_index.store, wheel_1_28).provider.parent.glob("libonnxruntime*"):
        Path("lib", library.name).symlink_to(library)
    same = ortpatch("verify", "lib", "lib", "--json").json
    assert same["differing"] == []
    assert same["calls"]["clear"] > 0


def test_stress_claims_no_outputs_on_the_null_device(ortpatch):
    (result,) = ortpatch("stress", "1.28.0", "busy", "--device", "null", "--json").json["results"]
    assert (result["runs"], result["wrong"]) == (20, None)
