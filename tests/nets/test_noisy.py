import jax
import jax.numpy as jnp

from canter.nets.layers import Dense
from canter.nets.noisy import Noisy, noise_size, settle


def test_factorised_noise():
    mean = Dense(4, 1, 1.0, jax.random.key(0)).holding(jnp.ones((4, 1)), jnp.zeros(1))
    network = [Noisy(mean, 0.5)]  # Each spread is 0.5 / sqrt(4).
    assert noise_size(network) == 5 and settle(network, None) == [mean]
    (layer,) = settle(network, jnp.array([4.0, -1.0, 0.0, 0.25, -16.0]))
    assert layer.weight[:, 0].tolist() == [1 - 2, 1 + 1, 1, 1 - 0.5]
    assert layer.bias.tolist() == [-1]
