"""The loop and everything around it. Nothing here names an algorithm."""
