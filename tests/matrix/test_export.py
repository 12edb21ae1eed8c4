from pathlib import Path

import numpy as np
import onnx
import pytest

from fakes import models
from ortpatch.workloads import model


@pytest.mark.parametrize("place", ["function", "list of tensors"])
def test_an_export_finds_weights_wherever_they_are_named(ortpatch, matrix_file, place):
    whole = onnx.load(models.write("function"))
    weight = onnx.numpy_helper.from_array(np.ones(99, "f"), "k")
    Path("far.data").write_bytes(weight.raw_data)
    onnx.external_data_helper.set_external_data(weight, "far.data")
    weight.ClearField("raw_data")
    if place == "function":
        whole.functions[0].node.append(onnx.helper.make_node("Constant", [], ["k"], value=weight))
    else:
        whole.graph.node.append(onnx.helper.make_node("Mine", [], ["k"], domain="mine", values=[weight]))
    Path("m.onnx").write_bytes(whole.SerializeToString())
    Path("a.whl").touch()
    matrix_file("builds: {a: {wheel: a.whl}}")
    assert ortpatch("matrix", "--model", "m.onnx", "--export", "out").status == 0
    assert [file.name for file in model.read(Path("out/models/m.onnx/m.onnx")).weight_files] == ["far.data"]
