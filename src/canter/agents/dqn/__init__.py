"""DQN and its variants, as parts of one learner."""
