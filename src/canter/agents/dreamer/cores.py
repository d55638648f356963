"""Recurrent cells that take the memory, the latents and an action to the next memory.

An action's part does not depend on the recurrence, so it arrives ready, as the `drive`.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from canter.nets.stacks import Finish, Input, Layer, Matrix, Stack, Style


class Projection(eqx.Module):
    """Hidden layers, and then their share of another layer's product."""

    stack: Stack
    matrix: Matrix

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.matrix(self.stack(x))


class PlainCore(eqx.Module):
    """A GRU whose reset gate comes before the product (Cho et al., 2014)."""

    latents: Matrix
    gates: Matrix
    candidate: Matrix
    finish: Finish

    def __call__(self, memory: jax.Array, latents: Input, drive: jax.Array) -> jax.Array:
        gates, new = jnp.split(
            self.finish(self.latents(latents) + drive), [2 * memory.shape[-1]], -1
        )
        update, reset = jnp.split(jax.nn.sigmoid(gates + self.gates(memory)), 2, -1)
        return memory + update * (jnp.tanh(new + self.candidate(reset * memory)) - memory)


class BlockCore(eqx.Module):
    """DreamerV3's: each block of the memory sees itself, and small embeddings of all the inputs."""

    memory: Layer
    latents: Layer
    shared: Matrix
    own: Matrix
    finish: Finish
    gates: Matrix
    gate_bias: Finish
    blocks: int = eqx.field(static=True)

    def __call__(self, memory: jax.Array, latents: Input, drive: jax.Array) -> jax.Array:
        embedded = jnp.concatenate([self.memory(memory), self.latents(latents)], -1)
        hidden = self.finish(self.shared(embedded) + self.own(memory) + drive)
        gates = self.gate_bias(self.gates(hidden)).reshape(len(memory) * self.blocks, -1)
        gates, old = jax.lax.optimization_barrier((gates, memory.reshape(len(gates), -1)))
        reset, new, update = jnp.split(gates, 3, -1)
        new = old + jax.nn.sigmoid(update - 1) * (jnp.tanh(jax.nn.sigmoid(reset) * new) - old)
        return jax.lax.optimization_barrier(new).reshape(memory.shape)


type Core = PlainCore | BlockCore


def make_core(settings: Any, latents: int, actions: int, style: Style) -> tuple[Core, Projection]:
    """The cell, and what makes its drive from actions. The sizes are those of its inputs."""
    size, units, blocks = settings.memory_size, settings.units, settings.blocks
    if settings.core == "gru":
        outer, inner = (latents + actions) ** -0.5, size**-0.5
        matrices = Matrix(latents, 3 * size, outer), Matrix(size, 2 * size, inner)
        core = PlainCore(*matrices, Matrix(size, size, inner), Finish(3 * size, None))
        return core, Projection(Stack([actions], (), None, style), Matrix(actions, 3 * size, outer))
    deviation = (size // blocks + 3 * units) ** -0.5
    return BlockCore(
        memory=Layer([size], units, style),
        latents=Layer([latents], units, style),
        shared=Matrix(2 * units, size, deviation),
        own=Matrix(size, size, deviation, blocks),
        finish=Finish(size, style),
        gates=Matrix(size, 3 * size, (size // blocks) ** -0.5, blocks),
        gate_bias=Finish(3 * size, None),
        blocks=blocks,
    ), Projection(Stack([actions], [units], None, style), Matrix(units, size, deviation))
