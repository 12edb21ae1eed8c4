from pathlib import Path
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

from fakes import models
from ortpatch import catalogue
from ortpatch.config.settings import WorkloadSettings
from ortpatch.support.errors import InputError
from ortpatch.support.files import key_of
from ortpatch.workloads import conformance, generated, tensors
from ortpatch.workloads.graphs import GraphBuilder
from ortpatch.workloads.sessions import SEARCH


@pytest.fixture
def speech():
    """Like Piper: tokens, a length, constants, and a shape that depends on a convolution's values."""
    inputs = {
        "tokens": (TensorProto.INT64, ["batch_size", "phonemes"]),
        "lengths": (TensorProto.INT64, ["batch_size"]),
        "scales": (TensorProto.FLOAT, [3]),
    }
    nodes = [
        helper.make_node("Conv", ["tokens", "scales"], ["y"]),
        helper.make_node("Range", ["y"] * 3, ["z"], "durations"),
    ]
    graph = helper.make_graph(
        nodes, "g", [helper.make_tensor_value_info(name, *rest) for name, rest in inputs.items()], []
    )
    onnx.save(helper.make_model(graph), "speech.onnx")
    return Path("speech.onnx")


def feeds(store, model, pattern="unique", **settings):
    (case,) = catalogue.cases(store, "w", WorkloadSettings(model=model, patterns=[pattern], **settings))
    return [
        tensors.materialize(feed, 0) for feed in (*case.session_specs[0].warmup, *case.session_specs[0].runs)
    ]


@pytest.mark.parametrize(
    ("pattern", "distinct", "changes"), [("fixed", 1, 0), ("alternating", 2, 21), ("unique", 22, 21)]
)
def test_patterns(store, speech, pattern, distinct, changes):
    lengths = [feed["tokens"].shape[1] for feed in feeds(store, speech, pattern, shape="phonemes=100..400")]
    assert len(set(lengths)) == distinct
    assert np.count_nonzero(np.diff(lengths)) == changes
    assert 100 <= min(lengths) <= max(lengths) <= 400


@pytest.mark.parametrize(
    ("settings", "shapes"),
    [
        ({}, 50),
        ({"runs": 20}, 20),
        ({"shape": "phonemes=1..7"}, 7),
        *(({"runs": 2, "seed": s}, 2) for s in range(4)),
    ],
)
def test_recurring_shapes_are_met_once_and_then_measured(store, speech, settings, shapes):
    given = WorkloadSettings(
        **{"model": speech, "patterns": ["recurring"], "shape": "phonemes=1..400"} | settings
    )
    (spec,) = catalogue.cases(store, "w", given)[0].session_specs
    assert len(spec.warmup) == len(spec.runs) == len(set(spec.warmup)) == shapes
    assert set(spec.runs) == set(spec.warmup)
    assert spec.runs[0] != spec.warmup[-1]
    assert spec.runs != spec.warmup or shapes == 2


def test_recurring_runs_only_if_it_is_named_and_changes_no_other_pattern(store, speech):
    def keys(**settings):
        cases = catalogue.cases(
            store, "w", WorkloadSettings(model=speech, shape="phonemes=1..400", **settings)
        )
        return {case.pattern: case.key for case in cases}

    assert list(keys()) == ["fixed", "alternating", "unique"]
    assert keys(patterns=["recurring", "unique"])["unique"] == keys()["unique"]


@pytest.mark.parametrize("separator", [" ", ", ", ";", "\n"])
def test_integer_constant_and_length_inputs(store, speech, separator):
    made = feeds(
        store,
        speech,
        shape=separator.join(
            ["phonemes=12,40,33", "tokens=5..9", "lengths=phonemes", "scales=0.5, 1, -2e-1"]
        ),
    )
    assert sorted(feed["tokens"].shape for feed in made) == [(1, 12), (1, 33), (1, 40)]
    for feed in made:
        assert feed["lengths"].tolist() == [feed["tokens"].shape[1]]
        assert feed["tokens"].dtype == np.int64
        assert set(feed["tokens"].flat) <= {5, 6, 7, 8, 9}
        assert feed["scales"].tolist() == pytest.approx([0.5, 1, -0.2])


def test_recorded_inputs(store, speech):
    for length in (4, 6, 9):
        np.savez(f"{length}.npz", tokens=np.arange(length)[None], lengths=[length])
    made = feeds(store, speech, inputs=sorted(Path().glob("*.npz")), shape="scales=1")
    assert sorted(feed["tokens"].sum() for feed in made) == [6, 15, 36]


def test_unnamed_dimensions_and_external_weights(store):
    graph = GraphBuilder(0)
    graph.save(Path("ocr.onnx"), [None, 64, None], [graph.conv("x", [128, 64, 3])])
    with pytest.raises(InputError, match="dimensions with no size"):
        feeds(store, Path("ocr.onnx"))
    assert feeds(store, Path("ocr.onnx"), "fixed", shape="x=[1,64,t] t=7")[0]["x"].shape == (1, 64, 7)
    Path("ocr.weights").unlink()
    with pytest.raises(InputError, match=r"keeps its weights in ocr\.weights"):
        feeds(store, Path("ocr.onnx"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "tokens: int64[batch_size, phonemes]"),
        (["--model", "speech.onnx", *["--shape", "phonemes=1..9"] * 3], "one for each"),
        (["--recording", "."], "--recording cannot act here"),
        (["--shape", "phoneme=1..9"], "Did you mean 'phonemes'?"),
        (["--shape", "phonemes=9..1"], "runs backwards"),
        (["--shape", "tokens=[1,9..3]"], "Write 3..9."),
        (["--shape", "tokens=[1e3,9..30]"], "not a whole number"),
        (["--shape", "tokens=[1,any:20,30]"], "name the dimension"),
        pytest.param(["--shape", f"phonemes={'any:' * 2000}1..9"], "cannot be read", id="any:any:"),
        (["--shape", "phonemes=-1..5"], "whole number from 0 up"),
        (["--shape", "phonemes=1..1e99"], "too large"),
        (["--shape", "phonemes=100-400"], "like t=100..400"),
        (["--shape", "phonemes=5"], "--pattern fixed"),
        (["--shape", "phonemes=1..99999999999"], "too large"),
        (["--shape", "phonemes=1..9 scales=1,2"], "Give 1 or 3"),
        (["--shape", "phonemes=1..9", "--inputs", "speech.onnx"], "not an .npz"),
    ],
)
def test_bad_input_is_explained_before_any_download(ortpatch, speech, arguments, message):
    finished = ortpatch("bench", "1.28.0", "--device", "null", "--model", speech, *arguments)
    assert finished.status == 2, finished.err
    assert message in finished.err


@pytest.mark.parametrize(
    ("spec", "together"),
    [
        ("d0=1 d1=64..640:32 d2=64..640:32", True),
        ("d0=1 d1=64..640:32 d2=any:64..640:32", False),
        ("d0=1 d1=any:64,96,128,160,192 d2=any:64,96,128,160,192", False),
        ("x=[1, 3, 64..640:32, 64 .. 640 : 32]", False),
    ],
)
def test_dimensions_vary_together_unless_told_otherwise(store, spec, together):
    sizes = [feed["x"].shape[2:] for feed in feeds(store, models.write("stride_32"), shape=spec)]
    assert all(h == w for h, w in sizes) == together
    assert len(set(sizes)) == (19 if together else 22)
    assert {size for pair in sizes for size in pair} <= set(range(64, 641, 32))


@pytest.mark.parametrize("spec", ["past=0", "state=[1,8,0]"])
def test_an_empty_dimension_stays_empty(store, spec):
    assert feeds(store, models.write("streaming"), shape=f"t=9..99 {spec}")[0]["state"].shape == (1, 8, 0)


def test_a_file_that_is_no_model(ortpatch):
    Path("model.ort").write_bytes(b"\x14\0\0\0ORTM")
    assert "converted from" in ortpatch("bench", "1.28.0", "--model", "model.ort").err
    Path("pointer.onnx").write_text("version https://git-lfs.invalid/spec/v1\n")
    assert "git lfs pull" in ortpatch("bench", "1.28.0", "--model", "pointer.onnx").err


def siblings(op, dtype, rank, store):
    return conformance.Siblings(conformance.Configuration(op, dtype, rank, tf32=False, nhwc=False), store)


def test_the_reference_agrees_with_onnx(store):
    case = siblings("Conv", "float32", 2, store)
    evaluator = ReferenceEvaluator(onnx.load(case.spec.model))
    outputs = [y for feed in case.spec.runs for y in evaluator.run(None, tensors.materialize(feed, 0))]
    assert case.judge(outputs).status == "pass"
    outputs[0], outputs[1] = outputs[1], outputs[0]
    assert case.judge(outputs).status == "fail"


@pytest.mark.parametrize(
    "geometry", [conformance.Geometry(stride=2, before=2, after=1), conformance.Geometry(dilation=2, group=2)]
)
def test_the_transposed_reference_is_the_adjoint(geometry):
    random = np.random.default_rng(0)
    x = random.normal(size=(2, 4, 8, 6))
    weight = random.normal(size=(6, 4 // geometry.group, 3, 3))
    y = conformance.reference.conv(x, weight, geometry)
    probe = random.normal(size=y.shape)
    assert np.vdot(x, conformance.reference.conv_transpose(probe, weight, geometry)) == pytest.approx(
        np.vdot(y, probe)
    )


def test_half_precision_accumulation_is_caught(store, monkeypatch):
    case = siblings("Conv", "float16", 1, store)
    assert case.judge([y.astype(np.float16) for y in case.expected()]).status == "pass"
    exact = conformance.reference.conv

    def tensor_core_in_half(x, weight, geometry):
        """The mildest kind: sums of 16 products are exact, and only the running total is rounded."""
        total = np.float16(0)
        for tap in range(3):
            for start in range(0, weight.shape[1], 16):
                part = np.zeros_like(weight)
                part[:, start : start + 16, tap] = weight[:, start : start + 16, tap]
                total = (total + exact(x, part, geometry)).astype(np.float16)
        return total

    with monkeypatch.context() as patch:
        patch.setattr(conformance.reference, "conv", tensor_core_in_half)
        outputs = case.expected()
    assert case.judge(outputs).status == "fail"
    assert case.judge([y * np.nan for y in outputs]).status == "fail"


def test_only_a_named_limit_skips_a_case(store):
    cases = [conformance.Siblings(configuration, store) for configuration in conformance.CONFIGURATIONS]
    assert {case.configuration.dtype for case in cases if case.limit(50)} == {"float16"}
    assert not any(case.limit(90) for case in cases)


@pytest.mark.parametrize(
    ("name", "known"), [("fastconformer", {1: "ec09a38735d582b2"}), ("vocoder", {1: "3989d1978add9458"})]
)
def test_a_generated_model_changes_only_with_its_revision(name, known):
    """The revision is the cache's key. When this fails, raise it and add the new hash."""
    graph = Mock(
        **{
            "halves.return_value": "ab",
            "op.return_value": "y",
            "conv.return_value": "y",
            "normal.return_value": "w",
            "integers.return_value": "i",
        }
    )
    generated.MODELS[name].write(graph, "path")
    assert key_of(repr(graph.mock_calls)) == known[generated.MODELS[name].revision]


def test_conformance_asks_heuristic_mode_a_only_where_cudnn_lists_an_engine(store):
    def searches(**options):
        (case,) = conformance.cases(store, "conformance", WorkloadSettings(options=options))
        return {
            answer.name: spec.options[SEARCH]
            for answer, spec in zip(case.answers, case.session_specs, strict=True)
        }

    exhaustive = [name for name, search in searches().items() if search == "EXHAUSTIVE"]
    assert len(exhaustive) == 4
    for name in exhaustive:
        assert name.startswith("Conv 3-D float16")
    assert set(searches(**{SEARCH: "HEURISTIC"}).values()) == {"HEURISTIC"}
