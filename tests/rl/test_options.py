import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx

from canter.rl import options


def test_the_value_of_choosing_is_that_of_the_epsilon_greedy_choice():
    assert options.value_of_choosing(jnp.array([1.0, 3.0]), 0.1) == approx(2.9)


@pytest.mark.parametrize(
    ("values", "epsilon", "shares"),
    [
        ([0, 0, 0, 0], 0.1, [0.25] * 4),
        ([1, 3, 2, 3], 0.2, [0.05, 0.45, 0.05, 0.45]),
        ([2, 1, 3], 0, [0, 0, 1]),
        ([3, 1, 2], 0, [1, 0, 0]),
        ([5], 0.5, [1]),
    ],
)
def test_choices_are_epsilon_greedy_and_split_ties(values, epsilon, shares):
    uniform = jnp.linspace(0, 1, 1000, endpoint=False)
    chosen = options.choose(jnp.tile(jnp.float32(values), (1000, 1)), uniform, epsilon)
    assert np.bincount(chosen, minlength=len(values)) / 1000 == approx(shares, abs=0.0015)
    assert all(shares[option] for option in set(chosen.tolist()))


def test_each_row_picks_from_its_own_option():
    values, option = jnp.arange(24).reshape(2, 2, 6), jnp.array([[0, 2], [1, 0]])
    assert options.pick(values, option).tolist() == [[0, 8], [13, 18]]
    assert options.pick_each(values, option, 3)[0].tolist() == [[0, 3], [8, 11]]


def returns(stop, terminal=(0, 0, 0), closes=(0, 0, 1), decay=1.0):
    """The second state's values differ from the third's, to catch a stale bootstrap."""
    rewards, staying, choosing = jnp.array([[1.0, 0, 1], [50, 70, 1], [60, 80, 2.9]])
    flags = jnp.array(terminal, bool), jnp.float32(stop), jnp.array(closes, bool)
    return options.segment_returns(rewards, *flags, staying, choosing, 0.1, 0.9, decay)


def test_returns_pay_for_each_stop_and_bootstrap_from_what_follows_it():
    assert returns((0, 1, 0)) == approx([2.449, 1.61, 1.9])
    assert returns((0, 1, 1)) == approx([3.7531, 3.059, 3.51])
    assert returns((0, 1, 0.25))[-1] == approx(0.75 * 1.9 + 0.25 * 3.51)
    for final in (0, 1):
        assert returns((0, 1, final), terminal=(0, 0, 1)) == approx([1.72, 0.8, 1.0])


def test_a_closed_segment_or_a_trace_decay_bootstraps_sooner():
    assert returns((0, 1, 0), closes=(0, 1, 1)) == approx([1 + 0.9 * 71.9, 71.9, 1.9])
    assert returns((0, 1, 0), decay=0.0) == approx([46, 71.9, 1.9])


@pytest.mark.parametrize("rollout", [41, 7, 1])
def test_segments_close_by_the_rule_across_rollouts(rollout):
    rows, length, closes = np.arange(41), jnp.int32(0), []
    for part in np.split(rows, range(rollout, 41, rollout)):
        stop, fresh = np.isin(part, (2, 6, 8)), np.isin(part, (0, 40))
        length, new = jax.jit(options.close_segments)(length, stop, fresh, 5, 30)
        closes += new.tolist()
    assert np.diff(np.flatnonzero(closes)).tolist() == [6, 30, 4]
