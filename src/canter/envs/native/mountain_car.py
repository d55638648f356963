"""An underpowered car in a valley (Moore, 1990), with Gymnasium's constants."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

from canter.envs.native.base import ControlTask, symmetric_box
from canter.envs.native.drawing import BODY, GOAL, INK, scene

LEFT_WALL, RIGHT_WALL = -1.2, 0.6
MAX_SPEED = 0.07
GRAVITY = 0.0025


@dataclass(frozen=True, kw_only=True)
class _Valley(ControlTask):
    """State: position, velocity."""

    observation_space = Box(
        np.array([LEFT_WALL, -MAX_SPEED], np.float32), np.array([RIGHT_WALL, MAX_SPEED], np.float32)
    )
    start_low, start_high = (-0.6, 0), (-0.4, 0)
    render_fps = 30

    goal_velocity: float = 0.0

    def render(self, state: np.ndarray) -> np.ndarray:
        x = np.append(np.linspace(LEFT_WALL, RIGHT_WALL, 60), [0.5, state[0]])
        *hill, flag, car = x + 0.45j * np.sin(3 * x)
        strokes = [(hill, 0.01, INK), ([flag, flag + 0.12j], 0.02, GOAL), (car + 0.04j, 0.08, BODY)]
        return scene(-0.3 + 0.05j, 1.9, strokes)

    def drive(self, state: jax.Array, push: jax.Array, goal: float) -> tuple[jax.Array, jax.Array]:
        position, velocity = state
        velocity += push - GRAVITY * jnp.cos(3 * position)
        velocity = jnp.clip(velocity, -MAX_SPEED, MAX_SPEED)
        position = jnp.clip(position + velocity, LEFT_WALL, RIGHT_WALL)
        velocity = jnp.where(position <= LEFT_WALL, jnp.maximum(velocity, 0), velocity)
        arrived = (position >= goal) & (velocity >= self.goal_velocity)
        return jnp.stack([position, velocity]), arrived


@dataclass(frozen=True, kw_only=True)
class MountainCar(_Valley):
    action_space = Discrete(3)

    def move(self, state: jax.Array, action: jax.Array) -> tuple[jax.Array, Any, Any]:
        state, arrived = self.drive(state, 0.001 * (action - 1), goal=0.5)
        return state, -1.0, arrived


@dataclass(frozen=True, kw_only=True)
class MountainCarContinuous(_Valley):
    action_space = symmetric_box(1)

    def move(self, state: jax.Array, action: jax.Array) -> tuple[jax.Array, Any, Any]:
        state, arrived = self.drive(state, 0.0015 * jnp.clip(action[0], -1, 1), goal=0.45)
        return state, jnp.where(arrived, 100.0, 0.0) - 0.1 * action[0] ** 2, arrived
