"""An encoder of your own, for the shop: it sees the week as a circle.

canter train ppo shop:Shop-v0 --encoder shop_encoder:Week
"""

import equinox as eqx
import jax
import jax.numpy as jnp


class Week(eqx.Module):
    layer: eqx.nn.Linear

    def __init__(self, shape: dict[str, tuple[int, ...]], key: jax.Array) -> None:
        self.layer = eqx.nn.Linear(shape["stock"][0] + 2, 32, key=key)

    def __call__(self, observation: dict[str, jax.Array]) -> jax.Array:
        angles = 2 * jnp.pi * jnp.arange(7) / 7
        day = jnp.stack([jnp.cos(angles), jnp.sin(angles)]) @ observation["weekday"]
        return jnp.tanh(self.layer(jnp.concatenate([observation["stock"], day])))
