"""AQuaDem: Q-learning over actions that demonstrations suggest."""
