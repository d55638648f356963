"""The mathematics, as small stateless functions."""
