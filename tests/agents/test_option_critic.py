import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys
from gymnasium.spaces import Box, Discrete
from helpers import POLE, results, train
from pytest import approx

import canter
from canter import devices
from canter.agents.actor_critic.update import Thoughts
from canter.envs.describe import describe
from canter.rows import Rollout, TimeStep
from canter.training.config import Config

ROOMS = "canter/FourRooms-v0"
SPEC = describe(Box(-1, 1, (1,)), Discrete(2))
PLAIN = {  # With so large an epsilon, a step of RMSProp is the gradient.
    "num_envs": 1,
    "num_options": 2,
    "hidden_sizes": (),
    "discount": 0.9,
    "gae_lambda": 1,
    "termination_gain": 1,
    "entropy_coef": 0.01,
    "optimizer": "rmsprop",
    "learning_rate": 1e4,
    "optimizer_epsilon": 1e8,
    "max_grad_norm": 0,
    "normalize_observations": False,
    "normalize_rewards": False,
    "normalize_values": False,
    "normalize_advantages": False,
}
NEVER, ALWAYS = (-100, -100), (100, 100)


def by_hand(stop_logits=(0, 0), slopes=(0, 0), **settings):
    """The options are worth 1 and 3 at the observation 0, and take action 1 three times in four."""
    agent = canter.OptionCritic(**PLAIN | settings).resolve(SPEC, 1000).build(SPEC)
    state = agent.init(jax.random.key(0))

    def parts(network):
        critic = network.critic.layers[0]
        return network.policy.tower.layers[0].bias, critic.bias, critic.weight

    numbers = [0, 0, np.log(3), np.log(3), *stop_logits], [1, 3], [slopes]
    blank = jax.tree.map(jnp.zeros_like, state.network)
    return agent, state._replace(
        network=eqx.tree_at(parts, blank, tuple(map(jnp.float32, numbers)))
    )


def play(agent, state, rewards, coins, observations=None, terminal=(), last=()):
    """One environment, which always takes action 1. It starts by exploring with option 0.

    An option stops at row t if `coins[t]` is under its chance, and option 1 is then chosen.
    """
    ticks = np.arange(len(rewards) + 1)[:, None]
    seen = jnp.float32(observations or [0] * len(ticks)).reshape(-1, 1, 1)
    flags = np.isin(ticks - 1, (-1, *last)), np.isin(ticks, last), np.isin(ticks, terminal)
    rows = TimeStep((seen,), None, jnp.float32([0, *rewards])[:, None], *flags)
    memory, steps = agent.blank_memory(1), []
    for t, coin in enumerate(coins):
        row = jax.tree.map(lambda x, t=t: x[t], rows)
        noise = jnp.float32([[0, 9]]), jnp.float32([[coin, 0.0 if row.first[0] else 0.5]])
        action, memory, thoughts = agent.act(state, row, memory, noise, 0.0)
        memory = memory * ~row.last[0]
        steps.append((action, thoughts))
    return Rollout(rows, *jax.tree.map(lambda *x: jnp.stack(x), *steps), agent.blank_memory(1))


def estimate(agent, state, rollout):
    outputs, _, decisions = rollout.extras
    thoughts = Thoughts(outputs, rollout.rows.observation[0], decisions)
    return agent.estimate(state, rollout._replace(extras=thoughts))[1:]


def gradients(agent, state, rollout):
    """On each option's action logits, termination logit and value; and the metrics."""
    context = canter.Context(jax.random.key(0), 0.0, devices.Lanes().side_by_side)
    after, metrics = jax.jit(lambda state: agent.learn(state, rollout, context))(state)
    moved = jax.tree.map(np.subtract, state.network, after.network)
    logits = moved.policy.tower.layers[0].bias.reshape(3, 2)
    return logits[:2].T, logits[2], moved.critic.layers[0].bias, metrics


@pytest.mark.parametrize(("cost", "margin"), [(0.02, 0), (0, 0.02)])
@pytest.mark.parametrize("apart", [False, True])
def test_the_worked_loss_and_its_gradients(cost, margin, apart):
    agent, state = by_hand(
        deliberation_cost=cost, margin=margin, rollout_length=1, clip_towers_apart=apart
    )
    policy, ending, value, m = gradients(agent, state, play(agent, state, [2], [1], terminal=[1]))
    terms = m["policy_loss"], m["entropy"], 0.5 * m["value_loss"], m["termination_loss"]
    assert terms == approx((0.287682, 0.562335, 0.5, -0.94), abs=1e-6)
    assert np.dot(terms, [1, -0.01, 1, 1]) == approx(-0.157941, abs=1e-6)
    assert policy == approx(np.array([[0.247940, -0.247940], [0, 0]]), abs=1e-6)
    assert (ending, value) == (approx([-0.47, 0], abs=1e-6), approx([-1, 0], abs=1e-6))


@pytest.mark.parametrize(
    ("pairing", "wanted"), [("current", [-0.47, 2 * 0.03]), ("arrival", [-0.47, 0.03])]
)
def test_a_worse_option_learns_to_stop_and_the_best_to_go_on(pairing, wanted):
    """Option 0 takes a step and option 1 two. Then the episode ends, and the next tick resets."""
    agent, state = by_hand(deliberation_cost=0.02, rollout_length=4, termination_pairing=pairing)
    rollout = play(agent, state, [0] * 4, [0, 0, 1, 0], terminal=[3], last=[3])
    assert 3 * gradients(agent, state, rollout)[1] == approx(wanted, abs=1e-5)


def test_the_arrival_pairing_judges_an_option_where_it_led():
    agent, state = by_hand(slopes=(4, 0), termination_pairing="arrival", deliberation_cost=0)
    batch, _ = estimate(agent, state, play(agent, state, [0, 0], [1, 1], observations=[0, 1, 0]))
    assert batch.own.regret.ravel() == approx([0, 5 - 4.9], abs=1e-6)


def test_the_clipped_update_starts_from_the_same_gradient():
    found = []
    for settings in ({}, {"update": "ppo", "epochs": 1, "minibatch_size": 1, "value_coef": 1}):
        agent, state = by_hand(rollout_length=1, **settings)
        *slopes, metrics = gradients(agent, state, play(agent, state, [2], [1], terminal=[1]))
        found.append(np.concatenate(slopes, None))
    assert found[0] == approx(found[1], abs=1e-6)
    assert (metrics["policy_loss"], metrics["approx_kl"]) == approx((-1, 0), abs=1e-6)


@pytest.mark.parametrize(
    ("final_coin", "terminal", "wanted"),
    [
        (1, (), [1 + 0.9 * (-0.1 + 0.9 * 3.7), -0.1 + 0.9 * 3.7, 1 + 0.9 * 3]),
        (0, (), [3.7531, 3.059, 3.51]),
        (0, (3,), [1.72, 0.8, 1.0]),
    ],
)
def test_a_time_limit_bootstraps_from_the_final_observation(final_coin, terminal, wanted):
    agent, state = by_hand(deliberation_cost=0.1, slopes=(7, 9))
    coins, seen = [1, 1, 0, final_coin, 1], [0, 1, 1, 0, 1, 1]
    rollout = play(agent, state, [1, 0, 1, 0, 100], coins, seen, terminal, last=[3])
    assert estimate(agent, state, rollout)[0].target[:3, 0] == approx(wanted)


@pytest.mark.parametrize(
    ("logits", "paid", "option", "rate", "length"),
    [(NEVER, [0, 0, 0], [0, 0, 0], 0, 3), (ALWAYS, [1.9, 1, 0], [0, 1, 1], 1, 1)],
)
def test_each_stop_pays_once_and_the_margin_never(logits, paid, option, rate, length):
    def learned(**settings):
        agent, state = by_hand(logits, **settings)
        return estimate(agent, state, play(agent, state, [0] * 3, [0.5] * 3, terminal=[3]))

    batch, metrics = learned(deliberation_cost=0.1, margin=5)
    assert batch.target.ravel() == approx(-0.1 * np.array(paid), abs=1e-6)
    assert batch.own.option.ravel().tolist() == option
    names = ("termination_rate", "option_length", "option_share_1")
    assert [np.divide(*metrics[name]) for name in names] == approx([rate, length, np.mean(option)])


def test_the_last_row_of_a_rollout_bootstraps_by_the_chance_of_a_stop():
    agent, state = by_hand(deliberation_cost=0.1)
    target = estimate(agent, state, play(agent, state, [1], [1]))[0].target
    assert target.item() == approx((1.9 + 3.51) / 2)


def test_after_a_lost_life_an_option_is_chosen_for_free():
    agent, state = by_hand(NEVER, deliberation_cost=0.1)
    batch, _ = estimate(agent, state, play(agent, state, [1, 1], [1, 1], terminal=[1]))
    assert batch.own.option.ravel().tolist() == [0, 1]
    assert batch.target.ravel() == approx([1, 1 + 0.9 * 3])


def test_without_noise_an_option_ends_once_it_more_likely_has_than_not():
    agent, state = by_hand((np.log(0.25), np.log(0.25)))  # 0.8 ** 3 is over a half, and ** 4 under.
    actor, memory, ages = agent.actor(state), agent.blank_memory(1), []
    for _ in range(9):
        memory = actor.act((jnp.zeros((1, 1)),), None, memory, None)[1]
        ages.append(actor.running(memory[0]))
    assert np.transpose(ages).tolist() == [[1] * 9, [1, 2, 3, 4, 1, 2, 3, 4, 1]]


@pytest.fixture
def published():
    spec = describe(Box(0, 255, (4, 84, 84), np.uint8), Discrete(4))
    given = {"algorithm": "option-critic", "env": "Any-v0", "preset": "atari"}
    return Config.merge({}, given).algorithm.resolve(spec, 1000).build(spec)


@pytest.mark.slow
def test_the_published_network(published):
    state = published.init(jax.random.key(0))
    assert sum(x.size for x in jax.tree.leaves(state.network)) == 688_480
    frames = (jax.random.randint(jax.random.key(1), (2, 4, 84, 84), 0, 256).astype(jnp.uint8),)
    actor, memory = published.actor(state), published.blank_memory(2)
    assert not actor.decide(frames, None, memory, None)[-1].values.any()
    assert (actor.survey(frames, memory)[1] == 0.5).all()
    pictures = state.network.trunk.encoder.parts[0]
    layers = [pictures.convolutions[0].dense, pictures.dense, *state.network.policy.tower.layers]
    bounds = [(6 / (64 * (4 + 16))) ** 0.5, (6 / (2592 + 256)) ** 0.5, 6 / (8 * 260**0.5)]
    assert [abs(layer.weight).max() for layer in layers] == approx(bounds, 2e-3)


def test_the_published_optimiser(published):
    clipped = published.clip(jnp.array([30.0, 40.0]) / 5)  # The loss is multiplied by 5.
    assert clipped == approx([16.970563, 22.627417], 2e-4)
    gradient, scaling = published.clip(jnp.array([2 / 5])), published.scaling()
    step = scaling.update(gradient, scaling.init(gradient))[0]
    assert published.settings.learning_rate * step == approx([0.00374166])


def test_units_are_clipped_one_by_one():
    agent, _ = by_hand(clip_mode="unit", max_grad_norm=40)
    weight, bias = jnp.array([[30.0, 3], [40, 4]]), jnp.array([-50.0, 5])
    assert agent.clip((weight, bias)) == approx([24, 3, 32, 4, -40, 5])


def test_the_cost_means_the_same_at_any_scale_of_rewards():
    def logs(scale):
        env = lambda: toys.Steady(reward=scale)  # noqa: E731
        return train("option-critic", env, steps=30_000, deliberation_cost=0.5).metrics()

    small, large = logs(2.0**-20), logs(2.0**20)
    assert small["option_length"].tolist() == large["option_length"].tolist()
    assert small["option_length"][-1] > 1.5 * small["option_length"][0]
    assert small["value"] * 2**40 == approx(large["value"], 1e-5)


def test_a_margin_without_any_reward_keeps_the_loss_in_bounds():
    settings = {"steps": 2000, "deliberation_cost": 0, "margin": 0.01}
    metrics = train("option-critic", lambda: toys.Steady(reward=0.0), **settings).metrics()
    assert abs(metrics["termination_loss"]).max() <= 1


def test_options_last_longer_the_more_a_stop_costs():
    runs = [train("option-critic", ROOMS, deliberation_cost=cost) for cost in (0, 0.002, 0.02)]
    none, low, high = (run.metrics()["option_length"][-5:].mean() for run in runs)
    assert none < 2 and none < low < high and high > 10
    assert all(run.metrics()["length"][-1] < 18 for run in runs)
    shares = [runs[0].metrics()[f"option_share_{k}"] for k in range(8)]
    assert np.sum(shares, axis=0) == approx(1, 1e-5)


@pytest.mark.parametrize("settings", [{}, {"update": "ppo"}, {"termination_pairing": "arrival"}])
@pytest.mark.slow
def test_cartpole_is_learned(settings):
    assert train("option-critic", POLE, steps=500_000, **settings).returns[0] >= 475


@pytest.mark.parametrize("env", [toys.MaskedCue, "canter/PendulumNoVel-v1"])
@pytest.mark.slow
def test_the_first_ratio_is_one_across_stops_resets_and_rollouts(env):
    shape = {"num_envs": 4, "rollout_length": 16, "minibatch_size": 64, "epochs": 1}
    rest = {"recurrent": True, "log_every": 1, "learning_rate": 0.03, "steps": 1000}
    metrics = train("option-critic", env, update="ppo", **shape, **rest).metrics()
    assert abs(metrics["approx_kl"]).max() < 1e-7


@pytest.mark.parametrize("settings", [{"update": "ppo"}, {"recurrent": True}])
@pytest.mark.slow
def test_two_cores_give_the_results_of_one(settings, monkeypatch):
    def run(lanes):
        monkeypatch.setattr(devices, "available_lanes", lambda: lanes)
        return results(train("option-critic", POLE, steps=5000, **settings))

    assert run(2) == run(1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"deliberation_cost": -0.01}, "must be at least 0"),
        ({"epochs": 4}, "Add --update ppo"),
        ({"num_options": 65}, "at most 64"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(canter.UsageError, match=message):
        train("option-critic", POLE, **settings)
