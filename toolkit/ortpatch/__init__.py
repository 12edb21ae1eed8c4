"""Patch, build and measure ONNX Runtime's cuDNN frontend pin."""

__version__ = "0.1.0"
