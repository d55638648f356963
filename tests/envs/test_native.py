import subprocess
import sys

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import canter
from canter.envs.source import EnvSource
from canter.registration import NATIVE_ENVS

PORTS = [name for name in NATIVE_ENVS if name not in ("canter/OpenGrid-v0", "canter/FourRooms-v0")]
SHOWN = {"canter/CartPoleNoVel-v1": [0, 2], "canter/PendulumNoVel-v1": [0, 1]}
ARGUMENTS = [
    ("canter/CartPole-v1", {"sutton_barto_reward": True}),
    ("canter/Pendulum-v1", {"g": 3.0}),
    ("canter/MountainCar-v0", {"goal_velocity": 0.02}),
]


def pair(name, args):
    theirs = gymnasium.make(name.removeprefix("canter/").replace("NoVel", ""), **args)
    return EnvSource.of(name, args).make(), theirs


def lively_action(env, rng):
    """Mostly pushes with the motion, which reaches the goals, walls and speed limits."""
    forward = (env.state[-1] > 0) ^ (rng.random() < 0.15)
    if isinstance(env.action_space, gymnasium.spaces.Discrete):
        return rng.choice([env.action_space.n - 1, 1], p=[0.9, 0.1]) if forward else 0
    return np.float32((2 * forward - 1) * env.action_space.high * rng.uniform(0.3, 1.3))


@pytest.mark.parametrize(("name", "args"), [(name, {}) for name in PORTS] + ARGUMENTS)
@pytest.mark.slow
def test_steps_equal_gymnasiums_from_equal_states(name, args):
    ours, theirs = pair(name, args)
    env, rng, shown = theirs.unwrapped, np.random.default_rng(0), SHOWN.get(name, slice(None))
    assert ours.max_episode_steps == theirs.spec.max_episode_steps
    assert ours.action_space == env.action_space
    np.testing.assert_allclose(ours.observation_space.high, env.observation_space.high[shown])
    np.testing.assert_allclose(ours.observation_space.low, env.observation_space.low[shown])

    step, endings = jax.jit(ours.step), 0
    theirs.reset(seed=0)
    for _ in range(2000):
        state, action = np.float32(env.state), lively_action(env, rng)
        if "Pendulum" in name:  # Gymnasium lets the angle wind up, and shows only its direction.
            state[0] = (env.state[0] + np.pi) % (2 * np.pi) - np.pi
        env.state = np.float64(state)
        observation, reward, terminated, truncated, _ = theirs.step(action)
        found = step(state, action, jax.random.key(0))
        np.testing.assert_allclose(found[1], observation[shown], atol=2e-4, rtol=1e-4)
        np.testing.assert_allclose(found[2], reward, atol=1e-4)
        assert found[3] == terminated
        endings += terminated
        if terminated or truncated:
            theirs.reset()
    assert endings or "Pendulum" in name


@pytest.mark.parametrize("name", PORTS)
def test_starts_are_spread_as_gymnasiums(name):
    ours, theirs = pair(name, {})
    found = jax.vmap(ours.reset)(jax.random.split(jax.random.key(0), 2000))[0]
    wanted = np.array([(theirs.reset(seed=i), theirs.unwrapped.state)[1] for i in range(2000)])
    quantiles = (np.quantile(x, [0, 0.25, 0.5, 0.75, 1], axis=0) for x in (found, wanted))
    assert (abs(np.subtract(*quantiles)) <= 0.06 * np.ptp(wanted, axis=0)).all()


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric)")
@pytest.mark.parametrize("name", NATIVE_ENVS)
def test_each_passes_gymnasiums_checker(name):
    env = gymnasium.make(f"canter:{name}")
    check_env(env.unwrapped, skip_render_check=True)
    assert env.spec.max_episode_steps == NATIVE_ENVS[name][1]


@pytest.mark.parametrize("imports", ["gymnasium", "canter, gymnasium", "gymnasium, canter"])
def test_gymnasium_finds_them_whatever_was_imported_first(imports):
    code = f"import {imports}; print(gymnasium.make('canter:canter/Pendulum-v1').action_space)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).startswith("Box(-2.0")


def test_a_wrong_argument_is_named():
    with pytest.raises(canter.UsageError, match="Did you mean goal_velocity"):
        EnvSource.of("canter/MountainCar-v0", {"goal_velocty": 1}).make()


def test_open_grid_moves_ends_and_teleports():
    env = gymnasium.make("canter/OpenGrid-v0", size=2)
    starts, jumps = set(), 0
    for seed in range(400):
        starts.add(cell := env.reset(seed=seed)[0].argmax())
        observation, reward, terminated, truncated, _ = env.step(seed % 5)
        assert (observation.sum(), reward, terminated, truncated) == (1, -1, cell == 3, False)
        wanted = [[0, 0, 2, 0, 1], [1, 1, 3, 0, 1], [2, 0, 2, 2, 3], [3, 1, 3, 2, 3]][cell][
            seed % 5
        ]
        assert observation.argmax() in (wanted, 3)
        jumps += observation.argmax() != wanted
    assert starts == {0, 1, 2, 3} and 5 <= jumps <= 30  # One in 20, of three steps in four.
