import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import canter
from canter.agents.replay.experience import Experience, Extras
from canter.data.priorities import Priorities
from canter.rows import Rollout, TimeStep
from canter.spaces import Box, Choice, Entry, EnvSpec

ENVS, TICKS, STACK, N_STEP, DISCOUNT = 2, 2, 4, 3, 0.9
KEY = jax.random.key(0)


def spec_of(padding):
    frames = Entry((), Box((STACK, 1), "float32", (0.0,), (1e9,)), padding)
    return EnvSpec((frames,), Choice((), "int64", (1000,), (0,)))


def play(seed, ticks, padding, ending=0.25):
    """Rows [ticks, ENVS] whose frames are 1000 * episode + time + 1, and reward their time."""
    rng, rows, episodes = np.random.default_rng(seed), [], iter(range(1, 10**6))
    for _ in range(ENVS):
        line = [(np.zeros(STACK), 0, False, True, False)]
        while len(line) < ticks:
            if line[-1][3]:
                frame = 1000 * next(episodes) + 1
                stack = [frame * (padding == "reset")] * (STACK - 1) + [frame]
                line.append((np.array(stack), 0, True, False, False))
            else:
                stack = np.append(line[-1][0][1:], line[-1][0][-1] + 1)
                last, terminal = rng.random(2) < (ending, 0.5)
                terminal &= last or rng.random() < ending  # A lost life ends nothing.
                line.append((stack, stack[-1] % 1000, False, last, terminal))
        rows.append([np.array(column) for column in zip(*line, strict=True)])
    stack, reward, *flags = (np.stack(column, 1) for column in zip(*rows, strict=True))
    return TimeStep((np.float32(stack[..., None]),), None, np.float32(reward), *flags)


@functools.cache
def tools(padding, capacity, **parts):
    """Each step's action is its tick and its value minus that, so a sample shows its origin."""
    spec = spec_of(padding)
    settings = canter.DQN(num_envs=ENVS, n_step=N_STEP, discount=DISCOUNT, **parts)

    def add(experience, rows, tick):
        action = jnp.broadcast_to((tick + jnp.arange(TICKS))[:, None, None], (TICKS, ENVS, 1))
        memory = jnp.float32(action) if settings.recurrent else None
        return experience.add(
            spec, settings, Rollout(rows, action, Extras(memory, -1.0 * action[..., 0]), None)
        )

    def sample(experience, span=None):
        starts = experience.draw(KEY, (256,), span)
        return starts % ENVS, experience.batch(spec, settings, starts, 0.0)

    empty = Experience.empty(spec, settings, capacity, 1, with_outcomes=True)
    return empty, jax.jit(add), jax.jit(sample, static_argnums=1)


def filling(rows, empty, add):
    experience = empty
    for tick in range(0, len(rows.last) - TICKS, TICKS):
        experience = add(
            experience, jax.tree.map(lambda x, t=tick: x[t : t + TICKS + 1], rows), tick
        )
        yield tick + TICKS, experience


@pytest.mark.parametrize(("padding", "prioritized"), [("zero", False), ("reset", True)])
@given(st.integers(0, 2**32 - 1))
@pytest.mark.slow
def test_samples_stay_within_an_episode_and_off_the_seam(padding, prioritized, seed):
    empty, add, sample = tools(padding, 23, prioritized=prioritized)
    rows = play(seed, 41, padding)
    assert empty.replay.rows.observation[0].shape == (22, 1)  # One frame a row.
    for written, experience in filling(rows, empty, add):
        ticks = range(max(0, written - 11 + STACK - 1), written - N_STEP)
        wanted = {(t, i) for t in ticks for i in range(ENVS) if not rows.last[t, i]}
        assert experience.replay.count() == len(wanted)
        if not wanted:
            continue
        envs, batch = jax.device_get(sample(experience))
        drawn = {pair: k for k, pair in enumerate(zip(batch.action[0], envs, strict=True))}
        assert drawn.keys() == wanted
        for (t, i), k in drawn.items():
            ends = rows.last[t + 1 :, i] | rows.terminal[t + 1 :, i]
            steps = min(N_STEP, 1 + [*ends, True].index(True))
            total = rows.reward[t + 1 : t + 1 + steps, i] @ DISCOUNT ** np.arange(steps)
            onward = 0 if rows.terminal[t + steps, i] else DISCOUNT**steps
            assert (batch.reward[0, k], batch.discount[0, k]) == pytest.approx((total, onward))
            assert batch.next_action[0, k] == t + steps
            assert (batch.observation[0][:, k] == rows.observation[0][[t, t + steps], i]).all()


def test_windows_are_consecutive_mark_their_boundaries_and_carry_memory():
    empty, add, sample = tools("zero", 40, recurrent=True, burn_in=2, window_length=4)
    rows = play(0, 81, "zero")
    *_, (written, experience) = filling(rows, empty, add)
    envs, batch = jax.device_get(sample(experience))
    ticks = batch.action[0] + np.arange(-2, 4 + N_STEP)[:, None]
    assert (ticks.min(), ticks.max()) == (written - 20 + STACK - 1, written - 1)
    assert (batch.observation[0] == rows.observation[0][ticks, envs]).all()
    assert (batch.first == rows.first[ticks, envs]).all()
    assert (batch.real == ~rows.last[ticks[2:6], envs]).all() and not batch.real.all()
    assert (batch.memory[0, :, 0] == ticks[0]).all()
    assert not batch.weight[~batch.real].any()


def test_a_shorter_span_draws_what_a_smaller_replay_would():
    rows, batches = play(1, 81, "zero"), []
    for capacity in (23, 200):
        empty, add, sample = tools("zero", capacity, prioritized=False)
        *_, (_, experience) = filling(rows, empty, add)
        batches.append(sample(experience, 23)[1].observation[0])
    assert (batches[0] == batches[1]).all()


@given(st.integers(0, 2**32 - 1), st.sampled_from([0.01, 0.3]))
def test_monte_carlo_returns_appear_when_an_episode_ends(seed, ending):
    empty, add, _ = tools("zero", 200, prioritized=False)
    rows = play(seed, 141, "zero", ending)
    *_, (written, experience) = filling(rows, empty, add)
    wanted = np.where(rows.last[:written], -np.arange(written)[:, None], np.nan)
    for t in reversed(range(written - 1)):
        later = np.where(rows.terminal[t + 1], 0, DISCOUNT * wanted[t + 1])
        wanted[t] = np.where(rows.last[t], -t, rows.reward[t + 1] + later)
    found = np.roll(np.reshape(experience.outcomes, (100, ENVS)), -written, 0)
    np.testing.assert_allclose(found, wanted[-100:], atol=1e-3)


def test_monte_carlo_returns_stop_at_a_lost_life():
    empty, add, _ = tools("zero", 200, prioritized=False)
    columns = ([0, 1, 0, 2, 1, 0, 0], [1, 0, 0, 0, 0, 1, 0], [0, 0, 0, 0, 1, 0, 0])
    reward, first, last = (np.tile(np.array(x)[:, None], ENVS) for x in columns)
    terminal = (last > 0) | (np.arange(7) == 2)[:, None]
    frames = np.zeros((7, ENVS, STACK, 1), np.float32)
    rows = TimeStep((frames,), None, np.float32(reward), first > 0, last > 0, terminal)
    *_, (_, experience) = filling(rows, empty, add)
    assert experience.outcomes[:8:ENVS].tolist() == pytest.approx([1, 0, 2.9, 1])


@jax.jit
def prioritize(where, values, chosen):
    return Priorities.empty(5000).update(where, values, chosen)


def test_rows_are_drawn_in_proportion_to_their_priorities():
    where = np.array([0, 17, 300, 4999, 17, 8])
    tree = prioritize(where, np.float32([1, 2, 3, 4, 1, 50]), np.arange(6) < 5)
    bits = jax.random.bits(KEY, (100, 100), jnp.uint32).at[0, 0].set(0).at[0, -1].set(~np.uint32(0))
    rows, counts = np.unique(jax.jit(Priorities.draw)(tree, bits), return_counts=True)
    assert rows.tolist() == [0, 17, 300, 4999] and tree.highest == 4
    assert counts.tolist() == pytest.approx([1000, 2000, 3000, 4000], abs=5)
    # (N P)^-beta over its largest, with beta a half.
    assert tree.importance(rows, 0.5).tolist() == pytest.approx([1, 2**-0.5, 3**-0.5, 0.5])
