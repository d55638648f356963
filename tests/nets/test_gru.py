import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from pytest import approx

from canter.nets.gru import GRU

T, N = 7, 3
KEYS = jax.random.split(jax.random.key(0), 4)
X, MEMORY = jax.random.normal(KEYS[0], (T, N, 2)), jax.random.normal(KEYS[1], (N, 5))
FIRST = jnp.zeros((T, N), bool).at[4, 0].set(True).at[0, 1].set(True)


def stepwise(gru, x, first, memory):
    outputs = []
    for t in range(T):
        memory = gru.step(x[t], jnp.where(first[t][:, None], 0, memory))
        outputs.append(memory)
    return jnp.stack(outputs)


def test_worked_numbers():
    ones = jax.tree.map(jnp.ones_like, GRU(1, 1, KEYS[2]))
    gru = eqx.tree_at(lambda g: g.input.bias, ones, jnp.zeros(3))
    found = gru.unroll(jnp.ones((1, 2, 1)), jnp.array([[False, True]]), jnp.full((2, 1), 0.5))
    assert found.ravel() == approx([0.587012, 0.252585], abs=1e-6)


def test_a_replayed_sequence_has_the_outputs_and_gradients_of_stepping():
    gru = jax.tree.map(lambda x: x + 0.1, GRU(2, 5, KEYS[2]))
    mix = jax.random.normal(KEYS[3], (T, N, 5))

    def outcome(unroll):
        def score(gru, x, memory):
            return jnp.sum(mix * unroll(gru, x, FIRST, memory))

        return jax.tree.leaves(jax.jit(jax.value_and_grad(score, (0, 1, 2)))(gru, X, MEMORY))

    for found, wanted in zip(outcome(GRU.unroll), outcome(stepwise), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_no_gradient_crosses_a_reset():
    gru = GRU(2, 5, KEYS[2])
    slope = jax.grad(lambda x: gru.unroll(x, FIRST, MEMORY)[4:].sum())(X)
    assert not slope[:4, 0].any()
    assert slope[:4, 2].all()
