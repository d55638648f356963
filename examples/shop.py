"""A Gymnasium environment of your own: a shop that orders stock each day.

canter train ppo shop:Shop-v0 --env-arg truck_cost=12
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

SHELF, CRATE = 40, 5
PRICE, STORAGE_COST = 2.0, 0.1


class Shop(gymnasium.Env):
    """The action is the number of crates to order. Saturdays and Sundays sell twice as much."""

    def __init__(self, truck_cost: float = 8.0) -> None:
        self.truck_cost = truck_cost
        self.observation_space = spaces.Dict(
            stock=spaces.Box(0, SHELF, (1,), np.float32), weekday=spaces.Discrete(7)
        )
        self.action_space = spaces.Discrete(SHELF // CRATE + 1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.stock, self.weekday = 0, int(self.np_random.integers(7))
        self.wanted = self.served = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.stock += CRATE * int(action)
        demand = int(self.np_random.poisson(8 if self.weekday >= 5 else 4))
        sold = min(self.stock, demand)
        self.wanted, self.served = self.wanted + demand, self.served + sold
        self.stock, self.weekday = self.stock - sold, (self.weekday + 1) % 7
        reward = PRICE * sold - STORAGE_COST * self.stock - self.truck_cost * (action > 0)
        info = {"fill_rate": self.served / max(self.wanted, 1), "lost_sales": demand - sold}
        return self._observe(), float(reward), False, False, info

    def action_masks(self) -> np.ndarray:
        """An order has to fit on the shelf."""
        return self.stock + CRATE * np.arange(self.action_space.n) <= SHELF

    def render(self) -> np.ndarray:
        """The shelf, with a column for each item on it."""
        frame = np.full((10, SHELF, 3), 235, np.uint8)
        frame[2:8, : self.stock] = (0, 114, 178)
        return frame

    def _observe(self) -> dict[str, Any]:
        return {"stock": np.array([self.stock], np.float32), "weekday": self.weekday}


def rule_of_thumb(observation: dict[str, Any], mask: np.ndarray) -> int:
    """What the shopkeeper does now: three crates whenever the stock runs low."""
    return 3 if observation["stock"][0] < 10 else 0


gymnasium.register("Shop-v0", entry_point=Shop, max_episode_steps=56)
