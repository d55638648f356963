"""What the classic control tasks share: a random start, then deterministic motion."""

import abc
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box


def symmetric_box(*limits: float) -> Box:
    high = np.array(limits, np.float32)
    return Box(-high, high)


def wrap_angle(angle: jax.Array) -> jax.Array:
    return (angle + jnp.pi) % (2 * jnp.pi) - jnp.pi


@dataclass(frozen=True, kw_only=True)
class ControlTask(abc.ABC):
    """A JAX environment whose state is one vector, drawn uniformly at the start."""

    start_low: ClassVar[tuple[float, ...]]
    start_high: ClassVar[tuple[float, ...]]

    max_episode_steps: int | None = None

    @abc.abstractmethod
    def move(self, state: jax.Array, action: jax.Array) -> tuple[jax.Array, Any, Any]:
        """The next state, the reward, and whether the task has ended."""

    def observe(self, state: jax.Array) -> jax.Array:
        return state

    def reset(self, key: jax.Array) -> tuple[jax.Array, jax.Array, dict[str, Any]]:
        low, high = np.array([self.start_low, self.start_high], np.float32)
        state = jax.random.uniform(key, low.shape, jnp.float32, low, high)
        return state, self.observe(state), {}

    def step(self, state: jax.Array, action: jax.Array, key: jax.Array) -> tuple[Any, ...]:
        state, reward, terminated = self.move(state, action)
        return state, self.observe(state), reward, terminated, False, {}
