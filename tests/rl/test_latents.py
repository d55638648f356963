import jax
import jax.numpy as jnp
import numpy as np
import pytest

from canter.rl.latents import CategoricalLatents, GaussianLatents, balanced_divergence

ONE = CategoricalLatents(1, 2)
Q, P = np.log(np.float32([0.8, 0.2])), np.log(np.float32([0.4, 0.6]))


def test_the_three_divergences_and_their_gradients():
    assert ONE.divergence(Q, P) == pytest.approx(0.334795, abs=1e-6)
    assert ONE.divergence(Q, None) == pytest.approx(0.192745, abs=1e-6)
    total, (by_posterior, by_prior) = jax.jit(
        jax.value_and_grad(lambda *x: balanced_divergence(ONE, *x, (0.08, 0.02, 0.01), 0), (0, 1))
    )(Q, P)
    assert total == pytest.approx(0.035407, abs=1e-6)
    assert by_prior.tolist() == pytest.approx([-0.032, 0.032], abs=1e-6)
    assert by_posterior.tolist() == pytest.approx([0.007952, -0.007952], abs=1e-6)


def test_a_divergence_below_the_free_nats_has_no_gradient():
    total, slopes = jax.jit(
        jax.value_and_grad(lambda *x: balanced_divergence(ONE, *x, (1, 0.1, 0), 1), (0, 1))
    )(Q, P)
    assert total == pytest.approx(1.1) and not np.any(slopes)


@pytest.mark.parametrize(("code", "value"), [(0, 1), (1, 3)])
def test_every_sample_has_the_straight_through_gradient(code, value):
    found, slope = jax.jit(
        jax.value_and_grad(lambda q: ONE.attach(q, jnp.array([code])).value @ jnp.array([1, 3]))
    )(Q)
    assert found == value and slope.tolist() == pytest.approx([-0.32, 0.32], abs=1e-6)


@pytest.mark.parametrize("share", [0, 0.3])
def test_samples_follow_the_mixed_distribution(share):
    latents, chances = CategoricalLatents(2, 3, share), np.array([[0.7, 0], [0.2, 0.5], [0.1, 0.5]])
    outputs = np.tile(np.log(chances + 1e-30).ravel(), (1000, 1)).astype(np.float32)
    noise = np.tile(np.linspace(0, 1, 1000, False, dtype=np.float32)[:, None], 2)
    drawn = jax.jit(lambda *x: latents.expand(latents.draw(*x)).value)(outputs, noise)
    assert np.allclose(drawn.mean(0), ((1 - share) * chances + share / 3).ravel(), atol=2e-3)
    assert latents.draw(outputs[0], None).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("name", "std"), [("softplus", 2.226928), ("sigmoid", 0.980797), ("sigmoid2", 1.562117)]
)
def test_gaussian_latents(name, std):
    latents, q = GaussianLatents(1, name, 0.1), jnp.array([3.0, 2.0])
    code = latents.draw(q, jnp.array([2.0]))
    assert code[0] == pytest.approx(3 + 2 * std) and latents.draw(q, None) == 3
    assert latents.divergence(q, None) == pytest.approx((std**2 + 8) / 2 - np.log(std))
    assert latents.divergence(q, jnp.array([1.0, 2.0])) == pytest.approx(2 / std**2)
    assert latents.entropy(q) == pytest.approx(np.log(std) + 1.418939)
    by_mean, by_spread = jax.grad(lambda q: latents.attach(q, code)[0])(q)
    wider = latents.draw(q + jnp.array([0, 0.01]), jnp.array([2.0]))
    assert by_mean == 1 and by_spread == pytest.approx(float((wider - code)[0]) / 0.01, rel=0.01)
