import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box
from helpers import train
from pytest import approx

import canter
from canter.agents.replay.experience import Batch
from canter.agents.sac.network import squashed_sample
from canter.envs.describe import describe

SPEC = describe(Box(-9, 9, (1,)), Box(-1, 1, (1,)))
# For the mean 0.3, the deviation 0.5 and the noise 0.4, the Gaussian's sample is 0.5.
ACTION = 0.462117
LOG_PROBABILITY = -0.08 - np.log(0.5) - 0.918939 - np.log(1 - ACTION**2)
NOISE = jnp.full((1, 1, 1), 0.4)


def test_the_worked_log_probability_adds_over_dimensions():
    action, log = squashed_sample(jnp.float32([0.3, 0.3, *np.log([0.5, 0.5])]), jnp.full(2, 0.4))
    assert (*action, log) == approx((ACTION, ACTION, 2 * LOG_PROBABILITY), abs=1e-5)


def test_the_density_integrates_to_one_and_stays_finite_at_the_bounds():
    noise = jnp.linspace(-6, 6, 4001)[:, None]
    action, log = squashed_sample(jnp.tile(jnp.float32([0.3, -0.5]), (4001, 1)), noise)
    assert np.trapezoid(np.exp(log), action[:, 0]) == approx(1, abs=1e-3)
    far = squashed_sample(jnp.float32([50, 0]), jnp.zeros(1))
    assert far[1] == approx(100 - np.log(4) - 0.918939)


def by_hand(**settings):
    """The critics are s + 2a and s - a + 5. Their targets are 10 times as large."""
    plain = {"hidden_sizes": (), "normalize_observations": False, "normalize_rewards": False}
    agent = canter.SAC(**plain, initial_temperature=0.2, **settings).resolve(SPEC, 100).build(SPEC)
    state = agent.init(jax.random.key(0))

    def parts(learned):
        towers = (*learned.critics.towers, learned.conduct.policy)
        return [x for tower in towers for x in (tower.layers[0].weight, tower.layers[0].bias)]

    numbers = [[1], [2]], [0], [[1], [-1]], [5], [[0, 0]], [0.3, np.log(0.5)]
    learned = eqx.tree_at(parts, state.learned, list(map(jnp.float32, numbers)))
    target = jax.tree.map(lambda x: 10 * x, learned.critics)
    return agent, state._replace(learned=learned._replace(target=target))


def step(discount):
    """From the observation 1 to 2, by the action 0.5, for a reward of 3."""
    fields = {"action": [[[0.5]]], "reward": [[3]], "discount": [[discount]], "weight": [[1]]}
    arrays = {name: jnp.float32(x) for name, x in fields.items()}
    seen = (jnp.float32([1, 2]).reshape(2, 1, 1),)
    return Batch(**dict.fromkeys(Batch._fields) | arrays | {"observation": seen})


@pytest.mark.parametrize("discount", [0.9, 0])
@pytest.mark.slow
def test_critics_aim_at_the_lower_soft_target(discount):
    agent, state = by_hand()
    gradient, (loss, value) = agent.critic_gradient(state, step(discount), NOISE)
    goal = 3 + discount * (10 * (2 + 2 * ACTION) - 0.2 * LOG_PROBABILITY)
    errors = np.array([2, 5.5]) - goal
    assert [tower.layers[0].bias.item() for tower in gradient.towers] == approx(errors, 1e-5)
    assert (loss.item(), value.item()) == approx((0.5 * errors @ errors, 3.75), 1e-5)


@pytest.mark.parametrize(("tuned", "wanted"), [(True, -1), (True, 1), (False, -1)])
def test_the_policy_climbs_the_lower_critic_and_the_temperature_seeks_its_entropy(tuned, wanted):
    agent, state = by_hand(tune_temperature=tuned, target_entropy=wanted)
    gradient, (loss, entropy) = agent.conduct_gradient(state, step(0.9), NOISE)
    assert loss.item() == approx(0.2 * LOG_PROBABILITY - (1 + 2 * ACTION), 1e-5)
    by_mean = 0.2 * 2 * ACTION - 2 * (1 - ACTION**2)
    assert gradient.policy.layers[0].bias == approx([by_mean, 0.2 * by_mean - 0.2], 1e-5)
    assert entropy.item() == approx(-LOG_PROBABILITY, abs=1e-5)
    assert gradient.log_temperature == approx(tuned * (-LOG_PROBABILITY - wanted), abs=1e-5)


def test_the_targets_follow_slowly():
    agent, state = by_hand(target_rate=0.1)
    after = agent.improve(state.learned, jax.tree.map(jnp.zeros_like, state.learned[:2]), 0.1)
    assert after.target.towers[1].layers[0].bias == approx([45.5])


@pytest.mark.slow
def test_demonstrations_are_learned_from():
    shown = {
        "observations": np.zeros((2, 3)),
        "actions": [0],
        "rewards": [1e3],
        "terminations": [1],
    }
    settings = {"steps": 1500, "hidden_sizes": 32, "batch_size": 16, "learning_rate": 0.01}
    run = train("sac", "canter/Pendulum-v1", demos=[shown], demo_ratio=1, **settings)
    assert run.metrics()["value"][-1] == approx(1e3, 0.1)
