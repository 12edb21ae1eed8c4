"""Writes resnet50.onnx: torchvision's ResNet-50 with seeded weights, for batches of 224 x 224 images."""

import torch
import torchvision

torch.manual_seed(0)
model, example = torchvision.models.resnet50().eval(), (torch.zeros(1, 3, 224, 224),)
axes = {"x": {0: "batch"}}
torch.onnx.export(model, example, "resnet50.onnx", input_names=["x"], dynamic_axes=axes, dynamo=False)
