"""Two links with a motor at the elbow (Sutton and Barto's book), with Gymnasium's constants.

Both links have unit mass, length and moment of inertia, and their centres of mass at one half.
"""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete

from canter.envs.native.base import ControlTask, symmetric_box, wrap_angle
from canter.envs.native.drawing import BODY, GOAL, INK, scene

GRAVITY = 9.8
TIME_STEP = 0.2
MAX_SPINS = (4 * math.pi, 9 * math.pi)


def _rates(state: jax.Array, torque: jax.Array) -> jax.Array:
    """The state's time derivative: solves inertia @ acceleration = forces for the two joints."""
    shoulder, elbow, shoulder_spin, elbow_spin = state
    sin, cos = jnp.sin(elbow), jnp.cos(elbow)
    upper, coupling, lower = 3.5 + cos, 1.25 + 0.5 * cos, 1.25
    lower_weight = 0.5 * GRAVITY * jnp.sin(shoulder + elbow)
    coriolis = 0.5 * sin * elbow_spin * (elbow_spin + 2 * shoulder_spin)
    at_shoulder = coriolis - 1.5 * GRAVITY * jnp.sin(shoulder) - lower_weight
    at_elbow = torque - 0.5 * sin * shoulder_spin**2 - lower_weight
    determinant = upper * lower - coupling**2
    shoulder_change = (lower * at_shoulder - coupling * at_elbow) / determinant
    elbow_change = (upper * at_elbow - coupling * at_shoulder) / determinant
    return jnp.stack([shoulder_spin, elbow_spin, shoulder_change, elbow_change])


@dataclass(frozen=True, kw_only=True)
class Acrobot(ControlTask):
    """State: the shoulder's and the elbow's angles, then their angular velocities."""

    observation_space = symmetric_box(1, 1, 1, 1, *MAX_SPINS)
    action_space = Discrete(3)
    start_low, start_high = (-0.1,) * 4, (0.1,) * 4
    render_fps = 15

    def render(self, state: np.ndarray) -> np.ndarray:
        elbow, tip = np.cumsum(-1j * np.exp(1j * np.cumsum(state[:2])))
        links = [([0, elbow], 0.18, BODY), ([elbow, tip], 0.18, BODY), ([0, 0], 0.1, INK)]
        return scene(0, 6.6, [([-3 + 1j, 3 + 1j], 0.02, GOAL), *links, (elbow, 0.1, INK)])

    def move(self, state: jax.Array, action: jax.Array) -> tuple[jax.Array, Any, Any]:
        def stage(slope: jax.Array, reach: jax.Array) -> tuple[jax.Array, jax.Array]:
            slope = _rates(state + reach * slope, (action - 1).astype(state.dtype))
            return slope, slope

        # Fourth-order Runge-Kutta, as a loop: unrolled, XLA recomputes each stage many times.
        reaches = TIME_STEP * jnp.array([0, 0.5, 0.5, 1], jnp.float32)
        slopes = jax.lax.scan(stage, jnp.zeros_like(state), reaches)[1]
        k1, k2, k3, k4 = slopes
        moved = state + TIME_STEP / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        limits = np.array(MAX_SPINS, np.float32)
        state = jnp.concatenate([wrap_angle(moved[:2]), jnp.clip(moved[2:], -limits, limits)])
        raised = -jnp.cos(state[0]) - jnp.cos(state[0] + state[1]) > 1
        return state, jnp.where(raised, 0.0, -1.0), raised

    def observe(self, state: jax.Array) -> jax.Array:
        circle = jnp.stack([jnp.cos(state[:2]), jnp.sin(state[:2])], axis=1)
        return jnp.concatenate([circle.ravel(), state[2:]])
