"""A pendulum to swing up and hold, with Gymnasium's constants (unit mass and length)."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from canter.envs.native.base import ControlTask, symmetric_box, wrap_angle
from canter.envs.native.drawing import BODY, INK, scene

MAX_SPIN, MAX_TORQUE = 8.0, 2.0
TIME_STEP = 0.05


@dataclass(frozen=True, kw_only=True)
class Pendulum(ControlTask):
    """State: angle from upright, angular velocity."""

    observation_space = symmetric_box(1, 1, MAX_SPIN)
    action_space = symmetric_box(MAX_TORQUE)
    start_low, start_high = (-math.pi, -1), (math.pi, 1)
    render_fps = 20

    g: float = 10.0

    def render(self, state: np.ndarray) -> np.ndarray:
        return scene(0, 3.6, [([0, 1j * np.exp(1j * state[0])], 0.16, BODY), (0, 0.07, INK)])

    def move(self, state: jax.Array, action: jax.Array) -> tuple[jax.Array, Any, Any]:
        angle, spin = state
        torque = jnp.clip(action[0], -MAX_TORQUE, MAX_TORQUE)
        cost = angle**2 + 0.1 * spin**2 + 0.001 * torque**2
        spin += TIME_STEP * (1.5 * self.g * jnp.sin(angle) + 3 * torque)
        spin = jnp.clip(spin, -MAX_SPIN, MAX_SPIN)
        return jnp.stack([wrap_angle(angle + TIME_STEP * spin), spin]), -cost, False

    def observe(self, state: jax.Array) -> jax.Array:
        return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])


@dataclass(frozen=True, kw_only=True)
class PendulumNoVel(Pendulum):
    """Shows the angle's cosine and sine only."""

    observation_space = symmetric_box(1, 1)

    def observe(self, state: jax.Array) -> jax.Array:
        return super().observe(state)[:2]
