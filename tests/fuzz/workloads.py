"""Targets: what a build runs. That is a model with a shape spec, and a recording."""

import functools
import json
from pathlib import Path
from unittest import mock

import onnx
from google.protobuf.message import Message

from fakes import models
from fuzz.damage import write
from fuzz.stored import FORMATS
from ortpatch import catalogue
from ortpatch.cache.store import Store
from ortpatch.config import reader
from ortpatch.config.settings import WorkloadSettings

# A model of `fakes.models`, and a spec that fits it.
_SPECS = [
    ("plain", "t=100..400:4"),
    ("plain", "x=[1,8,n] n=120,340,515"),
    ("function", "t=9..20 x=-1.5..2e1"),
    ("branch", "t=9..20; sr=16000"),
    ("loop", "t=9..20 n=t"),
    ("streaming", "t=any:8..64:8, past=1,2"),
]


@functools.cache
def _model(name):
    return models.write(name).read_bytes()


def _cases(**options):
    Path("cache").mkdir()
    settings = reader.from_options(WorkloadSettings, **options)
    assert catalogue.cases(Store(Path("cache").absolute()), "mine", settings)


def model_and_shapes(damage):
    name, spec = damage.choice(_SPECS)
    content = _model(name)
    part = damage.choice(["spec", "spec", "dimension", "fields", "fields", "bytes"])
    if part == "spec":
        spec = damage.text(spec.encode()).decode(errors="surrogateescape")
    elif part == "bytes":
        content = damage.raw(content)
    else:
        model = onnx.load_model_from_string(content)
        for _ in damage.edits():
            (_damage_dimension if part == "dimension" else _damage_field)(damage, model)
        content = model.SerializeToString()
    write({"mine.onnx": content, "spec.txt": spec.encode(errors="surrogateescape")})
    _cases(model="mine.onnx", shape=spec, runs=3)


def _damage_dimension(damage, model):
    expression = damage.choice([b"2*t", b"t + 1", b"(t - 1)//2 + 1", b"floor(t/2)", b"Max(1, t**2 % 7)"])
    dimension = damage.choice(model.graph.input[0].type.tensor_type.shape.dim)
    dimension.dim_param = damage.choice([expression, damage.text(expression)]).decode(errors="replace")


def _fields(message):
    for field, value in message.ListFields():
        yield message, field, value
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _fields(inner)


def _damage_field(damage, model):
    message, field, value = damage.choice(list(_fields(model)))
    if isinstance(value, str):
        setattr(message, field.name, damage.like(value).encode(errors="replace").decode())
    elif isinstance(value, int) and not field.enum_type:
        setattr(message, field.name, damage.choice([0, 1, -1, 8, 16, 99, (1 << 31) - 1]))
    elif isinstance(value, Message | int | float | bytes) or damage.random() < 0.3:
        message.ClearField(field.name)
    elif damage.random() < 0.5:
        del value[damage.randrange(len(value))]
    else:
        value.append(damage.choice(value))


@functools.cache
def _recordings():
    """Each model of the stored recordings, as a recording of its own."""
    stored = [json.loads(file.read_bytes()) for file in sorted(FORMATS.glob("*/recording.json"))]
    return [whole | {"models": [model]} for whole in stored for model in whole["models"]]


# Weights up to the real limit are valid, and would need more memory than a target gets.
@mock.patch("ortpatch.recording.replay._MAX_WEIGHT_BYTES", 32 << 20)
def recording(damage):
    write({"recording.json": damage.json(damage.choice(_recordings()))})
    _cases(recording="recording.json")
