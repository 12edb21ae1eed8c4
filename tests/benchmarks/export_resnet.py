"""Writes torchvision's ResNet-50 with seeded weights, as resnet50.onnx and as resnet50-fp16.onnx."""

import torch
import torchvision

torch.manual_seed(0)
model = torchvision.models.resnet50().eval()
axes = {"x": {0: "batch", 2: "side", 3: "side"}}
for file, dtype in (("resnet50.onnx", torch.float32), ("resnet50-fp16.onnx", torch.float16)):
    example = (torch.zeros(1, 3, 224, 224, dtype=dtype),)
    torch.onnx.export(model.to(dtype), example, file, input_names=["x"], dynamic_axes=axes, dynamo=False)
