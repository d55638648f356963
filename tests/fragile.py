"""An environment that can kill its process, in a module that no other test touches.

A sweep leaves this process only for an environment whose module is as it was imported.
"""

import os
import signal
from pathlib import Path

from gymnasium.envs.classic_control import CartPoleEnv


class Fragile(CartPoleEnv):
    """It gets past the checks, which take under a hundred steps."""

    def __init__(self, fault):
        super().__init__()
        self.fault, self.steps = fault, 0

    def step(self, action):
        self.steps += 1
        if self.steps > 100 and self.fault == "raises" and not Path("mended").exists():
            raise KeyError("no such shelf")
        if self.steps > 100 and self.fault == "crashes":
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)
