"""Agents: frozen settings plus pure functions. Settings import without JAX."""
