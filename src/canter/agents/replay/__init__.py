"""What the agents that learn from replayed steps share: DQN, Tandem, AQuaDem and SAC."""
