"""A JAX environment of your own: steer a point to the origin. Run this file to train on it."""

from typing import Any

import jax
import jax.numpy as jnp
from gymnasium.spaces import Box

import canter


class Target:
    observation_space = Box(-5, 5, (2,))
    action_space = Box(-1, 1, (2,))
    max_episode_steps = 50

    def reset(self, key: jax.Array) -> tuple[Any, ...]:
        place = jax.random.uniform(key, (2,), minval=-5, maxval=5)
        return place, place, {}

    def step(self, place: jax.Array, action: jax.Array, key: jax.Array) -> tuple[Any, ...]:
        place = jnp.clip(place + action + 0.05 * jax.random.normal(key, (2,)), -5, 5)
        arrived = jnp.linalg.norm(place) < 0.5
        return place, place, -1.0, arrived, False, {"success": arrived}


if __name__ == "__main__":
    run = canter.train("ppo", Target(), steps=200_000)
    print(canter.evaluate(run.policy(), Target(), episodes=100))
