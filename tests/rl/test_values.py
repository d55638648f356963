import jax
import jax.numpy as jnp
import numpy as np
import pytest

from canter.rl import actions, values
from canter.spaces import Choice, EnvSpec


def test_n_step_returns_stop_at_a_time_limit_and_bootstrap_there():
    last = np.array([False, True, False])
    found = values.n_step(np.float32([1, 1, 100]), last, np.zeros(3, bool), 0.9)
    assert np.float32(found) == pytest.approx([1.9, 0.81, 2])


def test_dueling_centres_the_advantages():
    assert values.duel(jnp.array([[5.0]]), jnp.array([[1.0], [2.0], [6.0]])).tolist() == [
        [3],
        [4],
        [8],
    ]


def test_quantile_loss():
    loss, slope = jax.value_and_grad(values.quantile_loss)(
        jnp.array([0.0, 1.0]), 0.5 + 0.5 * jnp.array([-2.0, 4.0]), 1.0
    )
    assert (loss, slope.tolist()) == (0.796875, [0.0625, -0.25])


def test_projection_shares_mass_by_distance_and_keeps_what_falls_outside():
    support = jnp.array([-1.0, 0.0, 1.0])
    found = values.project(jnp.array([0.2, 0.5, 0.3]), 0.6 + 0.5 * support, support)
    assert found.tolist() == pytest.approx([0, 0.2 * 0.9 + 0.5 * 0.4, 0.02 + 0.3 + 0.3])


@pytest.mark.parametrize(
    ("epsilon", "wanted"), [(0, [0, 0.5, 0.5, 0]), (0.3, [0.1, 0.45, 0.45, 0])]
)
def test_exploration_splits_ties_and_obeys_the_mask(epsilon, wanted):
    noise = np.random.default_rng(0).random((20_000, 5), np.float32)
    q, mask = (np.tile(x, (20_000, 1)) for x in ([0.0, 1, 1, 9], [True, True, True, False]))
    counts = np.bincount(values.epsilon_greedy(q, mask, noise, epsilon), minlength=4)
    assert counts / 20_000 == pytest.approx(wanted, abs=0.01) and not counts[3]


def test_every_combination_of_parts_has_a_number_and_a_mask():
    spec = EnvSpec((), Choice((2,), "int64", (3, 2), (0, 0)))
    parts = actions.to_parts(spec, jnp.arange(6))
    assert parts[3].tolist() == [1, 1] and actions.to_number(spec, parts).tolist() == [*range(6)]
    mask = actions.joint_mask(spec, np.array([True, False, True, False, True]))
    assert np.flatnonzero(mask).tolist() == [1, 5]
