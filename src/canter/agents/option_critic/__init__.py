"""Option-critic with a deliberation cost."""
