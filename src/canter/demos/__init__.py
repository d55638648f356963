"""Demonstrations: read, checked and recorded."""
