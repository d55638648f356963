"""Environments: Gymnasium's on the host, and JAX ones inside the compiled loop."""
