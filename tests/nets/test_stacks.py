import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from canter.nets import convolution, recurrence
from canter.nets.stacks import Layer, Matrix, Style, product, randomize
from canter.rl.latents import CategoricalLatents

LATENTS = CategoricalLatents(2, 16)  # Enough classes for their rows to be gathered.


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def assert_same_with_gradients(ours, plain, *arguments):
    def both(function):
        return jax.jit(jax.value_and_grad(lambda x: jnp.sin(function(*x)).sum()))(arguments)

    for a, b in zip(*map(jax.tree.leaves, (both(ours), both(plain))), strict=True):
        assert np.any(a) and np.allclose(a, b, rtol=1e-3, atol=1e-3)


def test_weights_start_with_their_deviation():
    layer = jax.jit(randomize)(Layer([300, 100], 200, None, scale=2), jax.random.key(0))
    for matrix in layer.matrices:
        assert np.std(matrix.weight) == pytest.approx(0.1, rel=0.02)
        assert np.abs(matrix.weight).max() < 0.23


def test_blocks_are_a_block_diagonal_matrix():
    assert_same_with_gradients(
        product, lambda w, x: x @ jax.scipy.linalg.block_diag(*w), normal(2, 3, 4), normal(5, 7, 6)
    )


def test_the_time_loop_has_the_gradients_of_a_plain_one():
    def step(dense, parts, memory, noise):
        outputs = parts[0](memory)
        latents = LATENTS.attach(outputs, LATENTS.draw(outputs, noise))
        memory = parts[1](latents.value if dense else latents) + jnp.tanh(parts[2](memory))
        return memory, memory

    def plain(parts, memory):
        return lax.scan(functools.partial(step, True, parts), memory, noise)[1]

    def ours(parts, memory):
        return recurrence.scan(functools.partial(step, False), parts, memory, noise)[1]

    noise, style = LATENTS.noise(jax.random.key(0), (5, 3)), Style("elu", True)
    parts = Matrix(6, 32, 1), Layer([32], 6, style), Matrix(6, 6, 1, blocks=2)
    assert_same_with_gradients(
        ours, plain, jax.jit(randomize)(parts, jax.random.key(1)), normal(3, 6)
    )


@pytest.mark.parametrize(("kernel", "padding"), [(3, 0), (5, 2)])
def test_sliding_convolutions(kernel, padding):
    def plain(x, weight):
        x = jnp.pad(x, [(0, 0), *[(padding, padding)] * 2, (0, 0)])
        return convolution.by_primitive(kernel, 1, x, weight)

    ours = functools.partial(convolution.sliding, kernel, padding)
    assert_same_with_gradients(ours, plain, normal(2, 6, 7, 3), normal(kernel**2 * 3, 4) / 4)


def test_transposed_convolutions():
    def plain(x, weight):
        kernels = weight.reshape(2, 3, 3, 5).transpose(1, 2, 0, 3)[::-1, ::-1]
        return lax.conv_transpose(x, kernels, (1, 1), "VALID")

    ours = functools.partial(convolution.transposed, 3)
    assert_same_with_gradients(ours, plain, normal(2, 4, 3, 2), normal(2, 45))
