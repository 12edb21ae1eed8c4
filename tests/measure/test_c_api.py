"""ORT's C API gives what its Python package gives."""

import subprocess
from dataclasses import replace
from pathlib import Path

import onnx.parser
import pytest

from ortpatch.measure import launch, stressing
from ortpatch.measure.devices import NullDevice
from ortpatch.measure.worker import c_api
from ortpatch.ort import binary
from ortpatch.workloads.sessions import SessionSpec, Tensor

pytestmark = pytest.mark.real
MODEL = """<ir_version: 9, opset_import: ["" : 17, "ai.onnx.ml" : 3]>
g (float[2,3] x) => (float[3,2] turned, float16[2,3] half, bool[2,3] flags, float total, int64[0] none,
                     string[2,3] texts, seq(float[2,3]) pair, seq(map(int64, float)) scores,
                     optional(float[1]) nothing) {
  turned = Transpose(x)
  half = Cast <to = 10> (x)
  flags = Less(x, total)
  total = ReduceMean <keepdims = 0> (x)
  none = Shape(total)
  texts = Cast <to = 8> (x)
  nothing = Optional <type = float[1]> ()
  pair = SequenceConstruct(x, x)
  scores = ai.onnx.ml.ZipMap <classlabels_int64s = [4, 5, 6]> (x)
}"""


def test_every_kind_of_output_is_the_same(real_index, wheel_1_28):
    model = onnx.parser.parse_model(MODEL)
    onnx.save(model, "m.onnx")
    names = tuple(output.name for output in model.graph.output)
    feed = (Tensor("x", "float32", (2, 3)),)
    spec = SessionSpec(str(Path("m.onnx").absolute()), names, warmup=(), runs=(feed,), keep_outputs=True)
    job = launch.prepare_ort(NullDevice(real_index), binary.open_binary(real_index.store, wheel_1_28))

    def outputs(site):
        (readings,) = launch.run_sessions(
            replace(job, site=site, computes=True), [spec], on_cpu=True
        ).readings
        assert readings.error is None
        return [(array.dtype, array.shape, array.tolist()) for array in readings.kept], readings.outputs

    through_c = outputs(None)
    assert len(through_c[0]) == len(names)
    assert through_c == outputs(job.site)


@pytest.mark.slow
def test_a_folder_of_libraries_can_be_stressed(real_index, wheel_1_28):
    ort = binary.open_binary(real_index.store, wheel_1_28).model_copy(update={"python_module": None})
    assert [outcome.runs for outcome in stressing.stress(NullDevice(real_index), ort, ["threads"])] == [
        1600
    ] * 4


def test_each_function_is_where_orts_header_has_it(debian_source):
    header = debian_source.read("include/onnxruntime/core/session/onnxruntime_c_api.h")
    Path("ort.h").write_bytes(header)
    checks = [
        f'_Static_assert(__builtin_offsetof(OrtApi, {name}) == {position} * sizeof(void *), "{name}");'
        for name, position in c_api._FUNCTIONS.items()
    ]
    command = ["cc", "-fsyntax-only", "-include", "ort.h", "-xc", "-"]
    subprocess.run(command, input="\n".join(checks), text=True, check=True)
