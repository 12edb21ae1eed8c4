"""This machine, its compilers and its CUDA."""
