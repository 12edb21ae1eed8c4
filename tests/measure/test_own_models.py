"""`bench --model` on real ORT, with models whose work depends on values."""

import json
import shlex
from pathlib import Path

import pytest

from fakes import models
from ortpatch.measure import on_cpu
from ortpatch.ort import binary

pytestmark = pytest.mark.real


def bench(ortpatch, target, *cases, opset=17):
    flags = []
    for name, shape in cases:
        flags += ["--model", models.write(name, opset=opset), "--shape", shape]
    return ortpatch(
        "bench", target, "--device", "null", "--runs", "4", "--pattern", "unique", "--json", *flags
    )


def test_a_model_gets_its_true_count(ortpatch):
    cases = {
        ("lstm", "t=100..400"): 4,
        ("branch", "t=100..400 sr=16000"): 12,
        ("branch", "t=100..400 sr=8000"): 4,
        ("function", "t=100..400"): 4,
        ("streaming", "t=100..400 past=0"): 4,
        ("loop", "t=100..400 n=3"): 12,
        ("durations", "t=100..400"): 8,
        ("scan", "n=2 t=9..30"): 4,
        ("double", "t=100..400"): 4,
        ("twice", "t=100..400"): 4,
        ("double_durations", "t=100..400"): 4,
    }
    assert [result["queries"] for result in bench(ortpatch, "1.28.0", *cases).json["results"]] == list(
        cases.values()
    )
    assert "fails on the CPU" in bench(ortpatch, "1.28.0", ("branch", "t=1..6 sr=16000")).json["error"]


def test_the_cpu_run_works_through_the_c_api(ortpatch, real_index, wheel_1_28):
    Path("lib").mkdir()
    for library in binary.open_binary(real_index.store, wheel_1_28).provider.parent.glob("libonnxruntime*"):
        Path("lib", library.name).symlink_to(library)
    cases = ("branch", "t=100..400 sr=8000"), ("bfloat16_edges", "t=100..400"), ("uneven", "t=100..400")
    results = bench(ortpatch, "lib", *cases).json["results"]
    assert [result["queries"] for result in results] == [4, 4, 4]
    branch, bfloat16_edges, uneven = results
    assert "on the CPU" not in branch["message"]
    assert "on the CPU" not in bfloat16_edges["message"]
    assert "on the CPU" in uneven["message"]


def test_a_suggested_shape_runs(ortpatch):
    names = ("stride_32", "batch_only", "length_named_n")
    refusals = [bench(ortpatch, "1.28.0", (name, "")).json for name in names]
    assert all("Its inputs are:" in refusal["error"] for refusal in refusals)
    specs = [shlex.split(refusal["cure"].partition("--shape")[2])[0] for refusal in refusals]
    finished = bench(ortpatch, "1.28.0", *zip(names, specs, strict=True))
    assert [result["queries"] for result in finished.json["results"]] == [8, 4, 4], json.dumps(specs)


def test_a_suggestion_that_takes_too_long_is_given_up(ortpatch, monkeypatch):
    monkeypatch.setattr(on_cpu, "SUGGESTION_SECONDS", 1.5)
    monkeypatch.setattr(on_cpu.launch, "_BOOTSTRAP", "import time; time.sleep(600)")
    refusal = bench(ortpatch, "1.28.0", ("plain", "")).json
    assert "x: float32[1, 8, t]" in refusal["error"]
    assert "No size ran within" in refusal["cure"]


def test_new_opsets_bfloat16_loops_and_the_cpu(ortpatch):
    shapes = {"bfloat16_edges": "", "bfloat16_loop": "n=3", "branch": "sr=8000", "uneven": ""}
    cases = [(name, f"t=100..400 {more}") for name, more in shapes.items()]
    results = bench(ortpatch, "1.28.0", *cases, opset=22).json["results"]
    assert [(r["runs"], r["plans"], len(r["samples"][0]["plans"])) for r in results] == [
        (4, 4, 4),
        (4, 12, 4),
        (4, 4, 4),
        (4, 4, 4),
    ]
    assert [r["message"].partition(",")[0] for r in results] == [
        "",
        "",
        "",
        "ORT left 1 ConvTranspose on the CPU",
    ]


def test_each_kind_of_convolution_on_the_cpu_is_named(ortpatch):
    expected = {
        ("quantised", ""): (4, "ORT left 1 ConvInteger and 1 QLinearConv on the CPU"),
        ("quantised_loop", "n=3"): (12, "ORT left 1 ConvInteger on the CPU"),
        ("uneven_scan", "n=2"): (4, "ORT left 1 ConvTranspose on the CPU"),
        ("uneven_alone", ""): (None, "No convolution went to cuDNN. ORT left 1 ConvTranspose on the CPU"),
        ("dynamic_pads", ""): (4, ""),
    }
    cases = [(name, f"t=100..400 {more}") for name, more in expected]
    results = bench(ortpatch, "1.28.0", *cases).json["results"]
    assert [(r["plans"], r["message"].partition(",")[0]) for r in results] == list(expected.values())
    refusal = bench(ortpatch, "1.28.0", ("quantised_alone", "t=100..400")).json["error"]
    assert "its 1 ConvInteger. It runs quantised convolutions on the CPU." in refusal
