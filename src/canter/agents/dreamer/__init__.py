"""Dreamer: a world model learns from replay, and an actor and a critic learn inside it."""
