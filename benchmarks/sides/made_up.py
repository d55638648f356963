"""Environments that cost what they are told to, for timing."""

import time
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class MadeUp(gymnasium.Env):
    """Cycles through random observations. A step may compute or wait for some milliseconds."""

    def __init__(
        self,
        shape: tuple[int, ...] = (4,),
        length: int = 100,
        busy: float = 0,
        asleep: float = 0,
        keys: int = 0,
        continuous: bool = False,
    ) -> None:
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(4)
        one = Box(0, 255, shape, np.uint8 if len(shape) > 1 else np.float32)
        self.observation_space = Dict({f"part{k}": one for k in range(keys)}) if keys else one
        self.observation_space.seed(0)
        self.observations = [self.observation_space.sample() for _ in range(8)]
        self.discrete = not continuous
        self.length, self.busy, self.asleep = length, busy / 1000, asleep / 1000

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.time = 0
        return self.observations[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self.asleep:
            time.sleep(self.asleep)
        if self.busy:
            end = time.thread_time() + self.busy
            while time.thread_time() < end:
                pass
        self.time += 1
        index = self.time % 8
        reward = float(action == index) if self.discrete else -abs(float(action[0]) - index / 8)
        return self.observations[index], reward, self.time == self.length, False, {}


gymnasium.register("MadeUp-v0", entry_point=MadeUp)
