"""A room to cross, after the toy task of Kenny Young's `dreamerv2_JAX`."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

from canter.envs.native.drawing import cells
from canter.errors import UsageError

MAX_SIZE = 1000
MOVES = ((0, 0), (-1, 0), (1, 0), (0, -1), (0, 1))  # Stay, up, down, left, right.


@dataclass(frozen=True, kw_only=True)
class OpenGrid:
    """State: the cell's number, row by row. The goal is the last cell."""

    action_space = Discrete(len(MOVES))

    size: int = 10
    max_episode_steps: int | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.size, int) and 2 <= self.size <= MAX_SIZE):
            raise UsageError(f"size takes a whole number from 2 to {MAX_SIZE}, not {self.size}.")

    @property
    def observation_space(self) -> Box:
        return Box(0, 1, (self.size**2,), bool)  # type: ignore[arg-type]

    def observe(self, cell: jax.Array) -> jax.Array:
        return jnp.arange(self.size**2) == cell

    def render(self, cell: np.ndarray) -> np.ndarray:
        return cells(np.ones((self.size, self.size), bool), (-1, -1), divmod(int(cell), self.size))

    def reset(self, key: jax.Array) -> tuple[jax.Array, jax.Array, dict[str, Any]]:
        cell = jax.random.randint(key, (), 0, self.size**2, jnp.int32)
        return cell, self.observe(cell), {}

    def step(self, cell: jax.Array, action: jax.Array, key: jax.Array) -> tuple[Any, ...]:
        goal, place = self.size**2 - 1, jnp.stack(jnp.divmod(cell, self.size))
        row, column = jnp.clip(place + jnp.array(MOVES, jnp.int32)[action], 0, self.size - 1)
        teleported = jax.random.uniform(key) < 0.1 / self.size
        after = jnp.where(teleported, goal, row * self.size + column)
        return after, self.observe(after), -1.0, cell == goal, False, {}
