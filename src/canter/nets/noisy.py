"""Dense layers with learned, factorised noise on their weights (Fortunato et al., 2018)."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from canter.nets.layers import Dense


class Noisy(eqx.Module):
    """It stands in a network in a dense layer's place, until `settle` turns it into one."""

    mean: Dense
    spread: Dense

    def __init__(self, mean: Dense, scale: jax.Array | float) -> None:
        self.mean = mean
        self.spread = jax.tree.map(
            lambda x: jnp.full_like(x, scale / len(mean.weight) ** 0.5), mean
        )

    def sample(self, noise: jax.Array) -> Dense:
        """From a standard normal number for each input and then each output (equation 11)."""
        inputs, outputs = jnp.split(
            jnp.sign(noise) * jnp.abs(noise) ** 0.5, [len(self.mean.weight)]
        )
        weight = self.mean.weight + self.spread.weight * jnp.outer(inputs, outputs)
        bias = self.mean.bias + self.spread.bias * outputs[: len(self.mean.bias)]
        return self.mean.holding(weight, bias)


def _is_noisy(node: Any) -> bool:
    return isinstance(node, Noisy)


def noise_size(network: Any) -> int:
    nodes = filter(_is_noisy, jax.tree.leaves(network, _is_noisy))
    return sum(sum(node.mean.weight.shape) for node in nodes)


def settle(network: Any, noise: jax.Array | None) -> Any:
    """The plain network that `noise` [noise_size] picks, or with None the mean one."""
    nodes, structure = jax.tree.flatten(network, _is_noisy)
    used = 0
    for index, node in enumerate(nodes):
        if _is_noisy(node):
            begin, used = used, used + sum(node.mean.weight.shape)
            nodes[index] = node.mean if noise is None else node.sample(noise[begin:used])
    return jax.tree.unflatten(structure, nodes)
