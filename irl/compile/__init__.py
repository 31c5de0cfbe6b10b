"""Turns a function of tensors into C++ or a CUDA graph, where that gives the same result."""
