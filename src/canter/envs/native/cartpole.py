"""A pole on a cart (Barto, Sutton and Anderson, 1983), with Gymnasium's constants."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete

from canter.envs.native.base import ControlTask, symmetric_box
from canter.envs.native.drawing import BODY, GOAL, INK, scene

GRAVITY = 9.8
POLE_MASS, TOTAL_MASS = 0.1, 1.1
HALF_LENGTH = 0.5
PUSH = 10.0
TIME_STEP = 0.02
TRACK_LIMIT, ANGLE_LIMIT = 2.4, math.radians(12)


@dataclass(frozen=True, kw_only=True)
class CartPole(ControlTask):
    """State: position, velocity, angle, angular velocity."""

    observation_space = symmetric_box(2 * TRACK_LIMIT, math.inf, 2 * ANGLE_LIMIT, math.inf)
    action_space = Discrete(2)
    start_low, start_high = (-0.05,) * 4, (0.05,) * 4
    render_fps = 50

    sutton_barto_reward: bool = False

    def render(self, state: np.ndarray) -> np.ndarray:
        x, tip = state[0], state[0] + 2j * HALF_LENGTH * np.exp(-1j * state[2])
        track = ([-TRACK_LIMIT, TRACK_LIMIT], 0.02, INK)
        return scene(0.4j, 5.6, [track, ([x - 0.15, x + 0.15], 0.25, BODY), ([x, tip], 0.08, GOAL)])

    def move(self, state: jax.Array, action: jax.Array) -> tuple[jax.Array, Any, Any]:
        _, velocity, angle, spin = state
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        lever = POLE_MASS * HALF_LENGTH / TOTAL_MASS
        drive = jnp.where(action == 1, PUSH, -PUSH) / TOTAL_MASS + lever * spin**2 * sin
        spin_change = (GRAVITY * sin - drive * cos) / (4 / 3 * HALF_LENGTH - lever * cos**2)
        acceleration = drive - lever * spin_change * cos
        state += TIME_STEP * jnp.stack([velocity, acceleration, spin, spin_change])
        fell = (jnp.abs(state[0]) > TRACK_LIMIT) | (jnp.abs(state[2]) > ANGLE_LIMIT)
        return state, jnp.where(fell, -1.0, 0.0) if self.sutton_barto_reward else 1.0, fell


@dataclass(frozen=True, kw_only=True)
class CartPoleNoVel(CartPole):
    """Shows the position and the angle only, so that balancing takes memory."""

    observation_space = symmetric_box(2 * TRACK_LIMIT, 2 * ANGLE_LIMIT)

    def observe(self, state: jax.Array) -> jax.Array:
        return state[::2]
