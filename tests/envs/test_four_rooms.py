import gymnasium
import jax
import numpy as np
import pytest
from helpers import results, train

import canter
from canter.envs import jax_env
from canter.envs.native.four_rooms import FLOOR, PLACES, FourRooms

ROOMS = "canter/FourRooms-v0"
KEYS = jax.random.split(jax.random.key(0), 9000)
MOVING = {"goal": (1, 1), "move_at": "100k", "new_goal": (1, 5), "max_episode_steps": 100}


def test_the_walls_are_the_classic_ones():
    assert FLOOR.sum(axis=1).tolist() == [0, 10, 10, 11, 10, 10, 6, 6, 10, 10, 11, 10, 0]
    assert FLOOR.sum(axis=0).tolist() == [0, 10, 11, 10, 10, 10, 2, 10, 10, 11, 10, 10, 0]


def test_episodes_start_anywhere_but_at_the_goal():
    cells = jax.vmap(FourRooms().reset)(KEYS)[1]
    assert set(cells.tolist()) == set(range(104)) - {62}


@pytest.mark.parametrize(
    ("place", "action", "ninths"),
    [
        ((2, 2), 0, {(1, 2): 6, (3, 2): 1, (2, 1): 1, (2, 3): 1}),
        ((1, 1), 2, {(1, 1): 7, (2, 1): 1, (1, 2): 1}),
        ((6, 9), 1, {(7, 9): 6, (5, 9): 1, (6, 8): 1, (6, 10): 1}),
        ((3, 6), 3, {(3, 7): 6, (3, 5): 1, (3, 6): 2}),
    ],
)
def test_a_third_of_moves_slip_and_only_the_goal_pays(place, action, ninths):
    step = jax.vmap(FourRooms().step, (None, None, 0))
    _, cells, rewards, ended, *_ = step((PLACES.index(place), 62), action, KEYS)
    found = {PLACES[k]: n / 1000 for k, n in enumerate(np.bincount(cells)) if n}
    assert found == pytest.approx(ninths, abs=0.15)
    assert (rewards == (cells == 62)).all() and (ended == rewards).all()


def last_place(env, policy):
    cell, memory, over = env.reset(seed=0)[0], None, False
    while not over:
        action, memory = policy.act(cell, memory)
        cell, _, ended, cut, _ = env.step(action)
        over = ended or cut
    return PLACES[cell]


@pytest.mark.slow
def test_the_goal_moves_at_a_step_of_the_run_also_across_a_resume():
    settings = {"env_args": MOVING, "steps": 400_000, "entropy_coef": 0.02}
    run = train("a2c", ROOMS, callback=lambda _, step, *rest: step > 85_000, **settings)
    assert last_place(run.policy().make_env(), run.policy()) == (1, 1)
    assert canter.evaluate(run, ROOMS, env_args=MOVING).mean_return == 1
    run = canter.resume(run, progress=False)
    assert last_place(run.make_env(), run.policy()) == (1, 5)
    assert run.evaluations[0].lengths.tolist() == (
        canter.evaluate(run, ROOMS, env_args={"goal": (1, 5)}).lengths.tolist()
    )
    assert results(run) == results(train("a2c", ROOMS, **settings))


class Clock:
    """Each episode is one step, which pays the training step at its start."""

    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, key: Unimported, training_step):  # noqa: F821
        return training_step, 0, {}

    def step(self, state, action, key):
        return state, 0, state, True, False, {}


@pytest.mark.parametrize("prepared_bytes", [0, 2**20])
@pytest.mark.slow
def test_any_jax_environment_may_ask_for_the_training_step(prepared_bytes, monkeypatch):
    monkeypatch.setattr(jax_env, "PREPARED_BYTES", prepared_bytes)
    run = train("a2c", Clock(), steps=6, num_envs=1, rollout_length=4)
    assert run.episodes()["return"].tolist() == [0, 0, 2, 2, 4, 4]
    assert run.returns == [6]
    assert canter.check(Clock()).ok


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"env_args": ["goal=6,6"]}, "not a cell of the rooms"),
        ({"env_args": ["goal=62"]}, "a row and a column"),
        ({"env_args": ["new_goal=2,2"]}, "move_at=100k"),
        ({"env_args": ["goal=1.5,2"]}, r"goal \(--env-arg\).*commas"),
        ({"env_args": MOVING, "wrappers": gymnasium.Wrapper}, "without wrappers"),
    ],
)
def test_mistakes_are_named(given, message):
    with pytest.raises(canter.UsageError, match=message):
        train("a2c", ROOMS, **given)
