"""A gated recurrent unit (Cho et al., 2014), with the reset gate applied after the product."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from canter.nets.layers import Dense, orthogonal


def _gate(projected: jax.Array, recalled: jax.Array, memory: jax.Array) -> jax.Array:
    """The next memory, from the input's and the memory's products [..., 3 * size]."""
    x_reset, x_keep, x_new = jnp.split(projected, 3, -1)
    h_reset, h_keep, h_new = jnp.split(recalled, 3, -1)
    reset, keep = jax.nn.sigmoid(x_reset + h_reset), jax.nn.sigmoid(x_keep + h_keep)
    new = jnp.tanh(x_new + reset * h_new)
    return new + keep * (memory - new)


def _forward(
    weight: jax.Array, bias: jax.Array, projected: jax.Array, first: jax.Array, memory: jax.Array
) -> tuple[jax.Array, Any]:
    def step(memory: jax.Array, row: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, Any]:
        memory = jnp.where(row[1][:, None], 0.0, memory)
        recalled = memory @ weight + bias[None]
        after = _gate(row[0], recalled, memory)
        return after, (after, recalled)

    outputs, recalled = jax.lax.scan(step, memory, (projected, first))[1]
    return outputs, (weight, projected, first, memory, outputs, recalled)


def _backward(saved: Any, output_grads: jax.Array) -> tuple[Any, ...]:
    """Keeps only the memory's gradient in the time loop.

    Each unit's output depends on its own gates alone, so their slopes are found for all steps at
    once beforehand, and the weight's gradient is one product afterwards.
    """
    weight, projected, first, memory, outputs, recalled = saved
    goes_on = (~first[..., None]).astype(outputs.dtype)
    before = goes_on * jnp.concatenate([memory[None], outputs[:-1]])
    slopes = jax.vjp(_gate, projected, recalled, before)[1](jnp.ones_like(outputs))
    by_input, by_recalled, by_memory = slopes
    transposed = weight.T

    def step(later: jax.Array, row: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        own, by_recalled, by_memory, goes_on = row
        total = own + later
        earlier = (jnp.tile(total, 3) * by_recalled) @ transposed + total * by_memory
        return earlier * goes_on, total

    rows = (output_grads, by_recalled, by_memory, goes_on)
    memory_grad, totals = jax.lax.scan(step, jnp.zeros_like(memory), rows, reverse=True)
    totals = jnp.tile(totals, 3)
    recalled_grads = totals * by_recalled
    weight_grad = jnp.einsum("tni,tno->io", before, recalled_grads)
    return weight_grad, recalled_grads.sum((0, 1)), totals * by_input, None, memory_grad


@jax.custom_vjp
def _unroll(*args: jax.Array) -> jax.Array:
    return _forward(*args)[0]


_unroll.defvjp(_forward, _backward)


class GRU(eqx.Module):
    """The stacked matrices hold the reset gate, the update gate and the candidate, in order."""

    input: Dense
    weight: jax.Array  # [size, 3 * size]
    candidate_bias: jax.Array

    def __init__(self, inputs: int, size: int, key: jax.Array) -> None:
        self.input = Dense(inputs, 3 * size, 1.0, jax.random.fold_in(key, 0))
        self.weight = orthogonal(jax.random.fold_in(key, 1), size, 3 * size, 1.0)
        self.candidate_bias = jnp.zeros(size, jnp.float32)

    @property
    def _bias(self) -> jax.Array:
        return jnp.pad(self.candidate_bias, (2 * len(self.candidate_bias), 0))

    def step(self, x: jax.Array, memory: jax.Array) -> jax.Array:
        """The next memory [N, size], which is also the output."""
        return _gate(self.input(x), memory @ self.weight + self._bias[None], memory)

    def unroll(self, x: jax.Array, first: jax.Array, memory: jax.Array) -> jax.Array:
        """Outputs [T, N, size]. The memory is cleared before each row marked `first`."""
        return _unroll(self.weight, self._bias, self.input(x), first, memory)
