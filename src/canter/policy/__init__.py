"""The stand-alone policy and its file."""
