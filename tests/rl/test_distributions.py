import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from pytest import approx

from canter.envs.describe import describe
from canter.rl.distributions import Gaussian, distribution, draw_noise, output_size


def test_gaussian_sums_over_dimensions():
    gaussian = Gaussian(jnp.array([0.0, 1]), jnp.log(jnp.array([1.0, 2])))
    assert gaussian.log_probability(jnp.array([1.0, -1])) == approx(-3.531024)
    assert gaussian.entropy() == approx(3.531024)


def test_a_batch_of_one_dimensional_actions_gives_one_number_each():
    assert Gaussian(*jnp.zeros((2, 5, 1))).log_probability(jnp.ones((5, 1))).shape == (5,)


def test_gaussian_samples():
    noise = draw_noise(describe(Discrete(1), Box(-1, 1, (1,))), jax.random.key(0), (20_000,))
    samples = Gaussian(jnp.full((1, 1), 3.0), jnp.full((1, 1), np.log(2))).sample(noise)
    assert (samples.mean(), samples.std()) == approx((3, 2), abs=0.05)


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (Discrete(4), None),
        (Discrete(4), [1, 0, 0, 1]),
        (MultiDiscrete([2, 3]), [1, 1, 0, 1, 1]),
        (MultiDiscrete([3, 3]), None),
        (MultiBinary(3), None),
        (MultiBinary(3), [1, 0, 1, 1, 0, 1]),
    ],
)
@pytest.mark.slow
def test_samples_entropy_and_mode_agree_with_the_probabilities(space, mask):
    spec, count = describe(Discrete(1), space), 20_000
    outputs = jax.random.normal(jax.random.key(1), (1, output_size(spec)))
    choices = distribution(spec, outputs, None, mask and jnp.array([mask], bool))
    actions = np.array(list(itertools.product(*map(range, spec.mask_parts))))
    chances = np.exp(choices.log_probability(actions))
    samples = np.asarray(choices.sample(draw_noise(spec, jax.random.key(2), (count,))))
    shares = (samples[:, None] == actions).all(-1).mean(0)

    places = actions + np.cumsum([0, *spec.mask_parts[:-1]])
    allowed = np.array(mask or [1] * spec.mask_size, bool)[places].all(-1)
    assert not chances[~allowed].any() and not shares[~allowed].any()
    assert chances.sum() == approx(1)
    assert shares == approx(chances, abs=0.015)
    assert choices.entropy()[0] == approx(-(chances[allowed] @ np.log(chances[allowed])), 1e-5)
    assert choices.mode()[0].tolist() == actions[chances.argmax()].tolist()
