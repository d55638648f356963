import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from canter.rl.returns import RewardScaler, generalized_advantages


def advantages(values, rewards, last=(), terminal=(), discount=0.9, trace_decay=0.8):
    """`rewards` are those of the transitions; `last` and `terminal` list rows."""
    flags = (np.isin(np.arange(len(values)), rows) for rows in (last, terminal))
    arrays = np.float32(values), np.float32([0, *rewards]), *flags
    return np.asarray(generalized_advantages(*arrays, discount, trace_decay))


def test_worked_advantages_and_returns():
    values = [0.5, 1, 1.5, 2]
    assert advantages(values, [1, 2, 3]) == approx([4.80272, 4.726, 3.3])
    assert advantages(values, [1, 2, 3], trace_decay=1) + values[:3] == approx([6.688, 6.32, 4.8])


@pytest.mark.parametrize(("terminal", "wanted"), [([2], [2.12, 1]), ([], [4.712, 4.6])])
def test_only_a_time_limit_bootstraps_from_the_final_observation(terminal, wanted):
    found = advantages([0.5, 1, 4, 1.5, 2], [1, 2, 0, 3], last=[2], terminal=terminal)
    assert found == approx([*wanted, 0, 3.3])


@pytest.mark.parametrize("later", [100, -1e6])
def test_a_trace_never_crosses_episodes(later):
    found = advantages([0, 0, 10, 0, 0], [1, 1, 0, later], last=[2], trace_decay=1)
    assert found[:2] == approx([10, 10])


@given(st.integers(0, 2**32 - 1), st.floats(0, 1), st.floats(0, 1))
def test_advantages_equal_their_defining_sum(seed, discount, trace_decay):
    rng = np.random.default_rng(seed)
    values, rewards = rng.normal(size=13), rng.normal(size=12)
    last = np.flatnonzero(rng.random(13) < 0.25)
    terminal = last[::2]
    wanted = np.zeros(12)
    for start in range(12):
        for t in range(start, 12):
            if t in last:
                break
            error = rewards[t] + discount * values[t + 1] * (t + 1 not in terminal) - values[t]
            wanted[start] += (discount * trace_decay) ** (t - start) * error
    found = advantages(values, rewards, last, terminal, discount, trace_decay)
    assert found == approx(wanted, abs=1e-4)


def test_rewards_are_scaled_by_the_deviation_of_their_discounted_sum():
    rewards = np.float32([[0], [1], [1], [0], [2]])
    scaler = RewardScaler.empty(1).update(rewards, rewards == 0, 0.5)
    assert scaler.scale(np.float32([0.1, 1e3])) == approx([0.1 / np.std([1, 1.5, 2]), 10], 1e-5)
