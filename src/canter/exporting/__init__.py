"""Policies as ONNX files, which run without Python or JAX."""
