"""Dimensions that are expressions of others."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ortpatch.support.errors import InputError
from ortpatch.workloads import expressions, feeds, model, suggestions
from ortpatch.workloads.graphs import GraphBuilder, value


def described(*dims):
    """A model with an input for each of these lengths."""
    graph = GraphBuilder(0)
    inputs = [value(f"x{number}", "float32", [1, 1, dim]) for number, dim in enumerate(dims)]
    graph.write(Path("m.onnx"), inputs, [graph.conv("x0", [1, 1, 1])])
    return model.read(Path("m.onnx"))


def lengths(dims, spec):
    made = feeds.distinct_feeds(described(*dims), spec, [], 2)
    return [[tensor.shape[2] for tensor in feed] for feed in made]


@pytest.mark.parametrize(
    ("dim", "sizes"),
    [
        # As torch 2.10 writes them.
        ("2*t", [40, 42]),
        ("(((t - 3)//2)) + 1", [9, 10]),
        ("TruncToInt(1.5*ToFloat(t))", [30, 31]),
        ("Mod(t, 5)", [0, 1]),
        ("t**2", [400, 441]),
        # As the symbolic shape inference of ORT 1.28 does.
        ("floor(floor(t/2 - 3/2)/2 - 1/2) + 1", [4, 5]),
        ("ceiling(t/2)", [10, 11]),
        ("floor(1.5*t)", [30, 31]),
        ("Min(7, t)", [7, 7]),
        ("t/2", [10, 10]),
        # As people do.
        ("t + t", [40, 42]),
        ("t-1", [19, 20]),
        ("-t + 100", [80, 79]),
        ("t/49*49", [20, 21]),
        ("batch*t", [20, 21]),
    ],
)
def test_a_dimension_follows_from_its_names(dim, sizes):
    assert lengths(["t", dim], "t=20,21") == [[20, sizes[0]], [21, sizes[1]]]


@pytest.mark.parametrize(
    ("dims", "spec", "sizes"),
    [
        (["8*t"], "t=2,3", [[16], [24]]),
        (["past", "t", "past + t"], "past=5 t=2,3", [[5, 2, 7], [5, 3, 8]]),
        (["t", "2*t"], "t=2,3 2*t=7,9", [[2, 7], [3, 9]]),
        (["t", "2*t"], "t=2 x1=[1,1,3*t+1]", [[2, 7]]),
        (["num-frames", "batch-1", "batch*beams"], "num-frames=2", [[2, 1, 1]]),
        (["p2o.DynamicDimension.0"], "p2o.DynamicDimension.0=2", [[2]]),
    ],
)
def test_what_a_shape_may_set(dims, spec, sizes):
    assert lengths(dims, spec) == sizes


@pytest.mark.parametrize(
    ("dims", "first"),
    [
        (["t", "t + t"], "t=100..400"),
        (["8*_t + 1"], "_t=100..400"),
        (["num-frames"], "num-frames=100..400"),
        (["num frames"], "x0=[1,1,t] t=100..400"),
    ],
)
def test_a_suggestion_sets_only_the_names(dims, first):
    assert next(suggestions.candidates(described(*dims), "")) == first


def test_a_name_that_acts_only_through_an_expression_is_not_idle():
    only_derived = described("2*t")
    assert feeds.idle_items(only_derived, "t=2", feeds.distinct_feeds(only_derived, "t=2", [], 1)) == []


@pytest.mark.parametrize(
    "dim", ["t - 30", "t//(t - 20)", "t**t**t**t", "(t**99)**99", "t*1e999", "t*10**9", "Mod(t)", "(-t)**0.5"]
)
def test_an_expression_with_no_size_is_named(dim):
    with pytest.raises(InputError, match=r"With t=20, the dimension .* is not a number"):
        lengths(["t", dim], "t=20")


@pytest.mark.parametrize(
    "dim",
    ["open('x', 'w')", "exit(t)", "t.real + 1", "t if t else 1", "(" * 149 + "t +" + ")" * 149, "t+" * 999],
)
def test_other_text_is_no_expression(dim):
    assert expressions.variables(dim) == ()


@given(
    st.lists(st.sampled_from([*"t29+-*/%(), ", "**", "//", ".5", "Max(", "floor("]), max_size=9).map("".join)
)
def test_any_text_has_a_size_or_none(text):
    if expressions.variables(text):
        size = expressions.size(text, dict.fromkeys(expressions.variables(text), 20))
        assert size is None or abs(size) < 2**128
