import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys
from gymnasium.spaces import Box, Discrete
from helpers import POLE, results, tiny, train
from pytest import approx

import canter
from canter import devices
from canter.agents.actor_critic.update import Thoughts
from canter.envs.describe import describe
from canter.rows import Rollout, TimeStep

SPEC = describe(Box(-1, 1, (1,)), Discrete(2))
PLAIN = {
    "num_envs": 1,
    "rollout_length": 3,
    "hidden_sizes": (),
    "discount": 0.9,
    "gae_lambda": 0.8,
    "entropy_coef": 0,
    "learning_rate": 0.01,
    "max_grad_norm": 1e6,
    "normalize_observations": False,
    "normalize_values": False,
    "normalize_advantages": False,
}
ADVANTAGES = np.array([4.80272, 4.726, 3.3])


def one_update(algorithm):
    """On the rewards 1, 2, 3 and the values 0.5, 1, 1.5, 2, from a uniform policy."""
    agent = algorithm.resolve(SPEC, 1000).build(SPEC)
    state = agent.init(jax.random.key(0))
    network = jax.tree.map(jnp.zeros_like, state.network)
    critic = jax.tree.map(lambda x: x + (x.ndim == 2), network.critic)  # The value is the input.
    state = state._replace(network=network._replace(critic=critic))
    observation, never = jnp.array([0.5, 1, 1.5, 2]).reshape(4, 1, 1), jnp.zeros((4, 1), bool)
    rows = TimeStep((observation,), None, jnp.arange(4.0)[:, None], never, never, never)
    rollout = Rollout(
        rows,
        jnp.ones((3, 1, 1), jnp.int32),
        Thoughts(jnp.zeros((3, 1, 2)), None),
        jnp.zeros((1, 0)),
    )
    context = canter.Context(jax.random.key(0), 0.0, devices.Lanes().side_by_side)
    state, metrics = jax.jit(lambda state: agent.learn(state, rollout, context))(state)
    return state.network, {name: float(value) for name, value in metrics.items()}


@pytest.mark.parametrize("apart", [False, True])
def test_a2c_takes_one_step_of_rmsprop_on_the_worked_loss(apart):
    network, metrics = one_update(canter.A2C(**PLAIN, clip_towers_apart=apart))
    assert metrics["policy_loss"] == approx(ADVANTAGES.mean() * np.log(2))
    assert metrics["value_loss"] == approx(np.mean(ADVANTAGES**2))
    assert metrics["entropy"] == approx(np.log(2))
    slopes = np.mean(ADVANTAGES * [[0.5, 1, 1.5], [1, 1, 1]], axis=1)  # By weight and by bias.
    assert metrics["gradient_norm"] == approx(np.sqrt(1.5 * np.sum(slopes**2)), 1e-5)
    # RMSProp's first step is the rate over the root of 0.01.
    assert network.policy.tower.layers[0].bias == approx([-0.1, 0.1], 1e-3)
    assert network.critic.layers[0].bias == approx([0.1], 1e-3)


def test_ppo_halves_the_value_loss_and_takes_a_step_of_adam():
    network, metrics = one_update(canter.PPO(**PLAIN, epochs=1, minibatch_size=3))
    assert metrics["policy_loss"] == approx(-ADVANTAGES.mean())
    assert metrics["value_loss"] == approx(0.5 * np.mean(ADVANTAGES**2))
    assert network.policy.tower.layers[0].bias == approx([-0.01, 0.01], 1e-3)


def test_aux_loss_only_trains_the_critic_alone():
    network, _ = one_update(canter.PPO(**PLAIN, epochs=1, minibatch_size=3, aux_loss_only=True))
    assert not network.policy.tower.layers[0].bias.any()
    assert network.critic.layers[0].bias > 0


@pytest.mark.parametrize("env", [toys.MaskedCue, "canter/PendulumNoVel-v1"])
@pytest.mark.slow
def test_the_first_ratio_is_one_across_resets_and_rollouts(env):
    settings = {"recurrent": True, "minibatch_size": 64, "log_every": 1, "learning_rate": 0.03}
    metrics = tiny(env, **settings).metrics()
    assert abs(metrics["approx_kl"]).max() < 1e-7
    assert not metrics["clip_fraction"].any()


def test_a_cue_cannot_be_answered_without_memory():
    assert tiny(toys.Cue, steps=5000, eval_episodes=400).returns[0] == approx(0.5, abs=0.1)


def test_schedules_follow_real_steps():
    metrics = tiny(toys.Sign, log_every=1, learning_rate=0.01).metrics()
    assert metrics["learning_rate"][1:] == approx(0.01 * (1 - metrics["step"][:-1] / 1000), 1e-4)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (POLE, {}),
        ("CartPole-v1", {}),
        (POLE, {"recurrent": True}),
        ("Pendulum-v1", {"recurrent": True, "normalize_rewards": True}),
        (lambda: toys.Picture((10, 10, 4), np.uint8, 9, 0), {}),
    ],
)
@pytest.mark.slow
def test_two_cores_give_the_results_of_one(env, settings, monkeypatch):
    def run(lanes):
        monkeypatch.setattr(devices, "available_lanes", lambda: lanes)
        return results(train("ppo", env, steps=5000, rollout_length=64, **settings))

    assert run(2) == run(1)


@pytest.mark.parametrize(
    ("settings", "least"), [({}, 475), ({"preset": "mujoco", "steps": 40_000}, 200)]
)
@pytest.mark.slow
def test_cartpole_is_learned(settings, least):
    assert train("ppo", POLE, **settings).returns[0] >= least


@pytest.mark.slow
def test_classic_a2c_solves_cartpole():
    """At its constant rate it may leave the solution again, as a processor's rounding has it."""
    assert np.nanmax(train("a2c", POLE, preset="classic").metrics()["return"]) >= 475


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("num_envs", [None, 1, 3, 7, 100])
@pytest.mark.parametrize("minibatch_size", [None, 64, 100])
def test_open_settings_are_chosen_to_fit_the_given_ones(recurrent, num_envs, minibatch_size):
    given = canter.PPO(recurrent=recurrent, num_envs=num_envs, minibatch_size=minibatch_size)
    chosen = given.resolve(SPEC, 200_000)
    assert chosen.num_envs * chosen.rollout_length % chosen.minibatch_size == 0
    assert not recurrent or chosen.minibatch_size % chosen.rollout_length == 0
    assert chosen.resolve(SPEC, 5) == chosen


def test_a_minibatch_that_does_not_divide_is_refused_with_one_that_does():
    with pytest.raises(canter.UsageError, match="nearest that does is 32"):
        tiny(minibatch_size=30)


@pytest.mark.parametrize(
    ("action", "preset", "expected"),
    [
        (Discrete(6), None, (128, 0)),
        (Box(-1, 1, (1,)), None, (128, 0)),
        (Box(-1, 1, (6,)), None, (64, -0.5)),
        (Box(-1, 1, (6,)), "mujoco", (2048, 0)),
    ],
)
def test_defaults_follow_from_the_actions(action, preset, expected):
    settings = canter.PPO(**canter.PPO.presets.get(preset, {}))
    settings = settings.resolve(describe(Box(-1, 1, (1,)), action), 10**6)
    assert (settings.rollout_length, settings.initial_log_std) == expected


def test_a_short_run_of_continuous_actions_gets_small_minibatches():
    def size(action, steps):
        return canter.PPO().resolve(describe(Box(-1, 1, (1,)), action), steps).minibatch_size

    assert [size(Box(-1, 1, (1,)), steps) for steps in (100_000, 200_000)] == [32, 256]
    assert size(Discrete(2), 100_000) == 128
