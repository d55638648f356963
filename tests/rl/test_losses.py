import jax
import jax.numpy as jnp
from pytest import approx

from canter.rl import losses, schedules

RATIO, ADVANTAGE = jnp.array([1.5, 0.5, 1.5, 0.5]), jnp.array([1.0, 1, -1, -1])


def test_clipped_surrogate():
    loss, slope = jax.value_and_grad(lambda r: losses.clipped_surrogate(r, ADVANTAGE, 0.2).mean())(
        RATIO
    )
    assert loss == approx(0.15)
    assert slope == approx([0, -0.25, 0.25, 0])
    assert losses.kl_estimate(jnp.log(RATIO)).mean() == approx(0.143841, abs=1e-6)


def test_a_clipped_value_gets_no_gradient():
    clipped = jax.value_and_grad(lambda v: 0.5 * losses.clipped_squared_error(v, 0.0, 2.0, 0.2))
    assert clipped(1.0) == (approx(1.62), 0)
    assert 0.5 * losses.squared_error(1.0, 2.0) == 0.5


def test_the_policy_gradient_holds_advantages_constant():
    assert jax.grad(losses.policy_gradient, (0, 1))(-0.5, 3.0) == (-3, 0)


def test_schedules():
    def at(progress):
        return [float(schedules.factor(s, progress)) for s in ("constant", "linear", "cosine")]

    assert at(0.0) == [1, 1, 1]
    assert at(1 / 3) == approx([1, 2 / 3, 0.75])
    assert at(1.0) == approx([1, 0, 0], abs=1e-7)
