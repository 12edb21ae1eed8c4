"""A model's convolutions, checked one by one. The real ORT's CPU provider takes the place of the GPU."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from fakes import models
from fakes.devices import NullAsGpu
from ortpatch import catalogue
from ortpatch.config.settings import WorkloadSettings
from ortpatch.doctor import convolutions
from ortpatch.measure import launch
from ortpatch.ort import binary
from ortpatch.project import Project
from ortpatch.recording import schema
from ortpatch.recording.one_by_one import OneByOne
from ortpatch.recording.schema import Convolution, RecordedModel, Recording, Session

pytestmark = pytest.mark.real


def altered(model, weight_shape, factor):
    proto = onnx.load(model)
    (weight,) = (tensor for tensor in proto.graph.initializer if tuple(tensor.dims) == weight_shape)
    values = numpy_helper.to_array(weight)
    weight.CopyFrom(numpy_helper.from_array((values * factor).astype(values.dtype), weight.name))
    path = Path(f"altered-{factor}.onnx").absolute()
    onnx.save(proto, path)
    return str(path)


@pytest.fixture
def check(real_index, wheel_1_28, monkeypatch):
    """`wrong` gives, for "stock" or "repaired", the shape of the weights that it gets wrong, and a factor."""
    project = Project(real_index.store)
    ort = binary.open_binary(project.store, wheel_1_28)
    builds = {"stock": ort, "repaired": ort.turned_off}
    subject = Mock(project=project, device=NullAsGpu(project.index), **builds)
    run_sessions = launch.run_sessions

    def check(settings, computes=True, **wrong):
        def pretending(job, session_specs, on_cpu):
            fault = None if on_cpu else wrong.get("repaired" if "ORTPATCH_SPEED" in job.env else "stock")
            if fault:
                session_specs = [replace(spec, model=altered(spec.model, *fault)) for spec in session_specs]
            reply = run_sessions(job, session_specs, on_cpu=True)
            for readings in reply.readings:
                readings.runs = [run._replace(executions=1) for run in readings.runs]
            return reply

        if computes:
            monkeypatch.setattr(launch, "run_sessions", pretending)
        (case,) = catalogue.cases(project.store, "app", settings)
        return convolutions.check("app", settings, case, subject)

    return check


def recorded(*dtypes):
    """Its second node has one number for an output, and skips a run. The third has 70,000 and more."""
    weights = [[8, 8, 3], [1, 8, 5], [8, 4, 2]]
    nodes = [
        Convolution(op=op, dtype=dtype, bias=False, attributes={}, weight=weight)
        for op, dtype, weight in zip(("Conv", "Conv", "ConvTranspose"), dtypes, weights, strict=True)
    ]
    traces = [[[0, 1, 8, 9], [2, 1, 8, 17501]], [[0, 1, 8, 12], [1, 1, 8, 5], [2, 1, 8, 20000]]]
    model = RecordedModel(
        name="m", sha256="0" * 64, ort_version="1.28.0", opset=22, convolutions=nodes, traces=traces,
        sessions=[Session(runs=[0, 1, 0])],
    )  # fmt: skip
    Path(schema.FILE).write_text(schema.dump(Recording(ortpatch="0", models=[model])))
    return WorkloadSettings(recording=Path.cwd())


# The second gives one number, 0.44, and its error is taken relative to 1.
@pytest.mark.parametrize(("weights", "error"), [((8, 8, 3), 0.01), ((1, 8, 5), 0.0044), ((8, 4, 2), 0.01)])
def test_one_convolution_that_is_a_hundredth_wrong_is_named(check, weights, error):
    checked = check(recorded("float32", "float16", "float32"), repaired=(weights, 1.01))
    assert (checked.name, checked.status) == ("The convolutions of app: m", "fail")
    assert checked.detail.startswith("1 of 3 are wrong")
    assert f"with weights of {'x'.join(map(str, weights))}, whose error is " in checked.detail
    assert float(checked.detail.split("error is ")[1][:7]) == pytest.approx(error, rel=0.1)


@pytest.mark.parametrize(("of_stock", "status"), [(1.006, "pass"), (1.004, "fail")])
def test_stocks_error_is_the_yardstick(check, of_stock, status):
    settings = recorded(*["float32"] * 3)
    assert check(settings, stock=((8, 8, 3), of_stock), repaired=((8, 8, 3), 1.01)).status == status


def test_a_convolution_that_stock_gets_all_wrong_proves_nothing(check):
    wrong = ((8, 8, 3), 2)
    assert check(recorded(*["float32"] * 3), stock=wrong, repaired=wrong).status == "skipped"


def test_a_number_that_is_near_zero_by_chance_has_no_large_error():
    node = Convolution(op="Conv", dtype="float32", bias=False, attributes={}, weight=[1, 8, 1])
    replay = OneByOne([node], 17, [schema.calls([node], [[0, 1, 8, 1]])], seed=0)
    answer = np.pad([0.01], (0, 250))
    assert replay.errors([answer * 1.03], [answer]) == {0: pytest.approx(3e-4)}


def test_every_type_has_an_answer_and_reaches_cudnn(check):
    """On the CUDA provider itself. The null device gives garbage, so the verdict is left aside."""
    checked = check(recorded("bfloat16", "float64", "float16"), computes=False)
    assert "could not be run" not in checked.detail, checked.detail


@pytest.mark.parametrize(
    ("model", "shape", "status", "detail"),
    [
        ("durations", "t=9..20", "pass", "All 2 pass."),
        ("scan", "t=9..20 n=2", "skipped", "it has convolutions or attention in a Scan node"),
    ],
)
def test_a_models_shapes_are_found_on_the_cpu(check, model, shape, status, detail):
    checked = check(WorkloadSettings(model=models.write(model), shape=shape, patterns=["unique"], runs=3))
    assert checked.status == status
    assert detail in checked.detail
