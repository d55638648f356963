"""Encoders such as a user would write."""

import equinox as eqx
import jax
import jax.numpy as jnp


class Small(eqx.Module):
    """With a function, a whole number and dropout among its leaves."""

    mlp: eqx.nn.MLP
    dropout: eqx.nn.Dropout
    repeats: int

    def __init__(self, shape, key):
        self.mlp = eqx.nn.MLP(shape[0], 6, 8, 1, jax.nn.gelu, key=key)
        self.dropout, self.repeats = eqx.nn.Dropout(0.5), 2

    def __call__(self, x):
        return jnp.tile(self.dropout(self.mlp(x)), self.repeats)


class Seeing(eqx.Module):
    """For `toys.Lamp`."""

    convolution: eqx.nn.Conv2d
    norm: eqx.nn.LayerNorm
    attention: eqx.nn.MultiheadAttention

    def __init__(self, shape, key):
        assert shape == {"grid": (2, 4, 4), "place": (4,), "watts": (1,)}
        self.convolution = eqx.nn.Conv2d(2, 4, 3, padding=1, key=key)
        self.norm, self.attention = eqx.nn.LayerNorm(4), eqx.nn.MultiheadAttention(2, 4, key=key)

    def __call__(self, x):
        y = self.convolution(x["grid"])
        y = (eqx.nn.MaxPool2d(2, 2)(y) + eqx.nn.AvgPool2d(2, 2)(y)).reshape(4, 4)
        y = jax.vmap(self.norm)(self.attention(y, y, y))
        return jnp.concatenate([y[::-1].ravel(), jnp.cumsum(x["place"]), jnp.pad(x["watts"], 1)])


class Sorting(eqx.Module):
    def __call__(self, x):
        return jnp.sort(x)
