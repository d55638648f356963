"""Tandem DQN: an active and a passive learner on the same data."""
