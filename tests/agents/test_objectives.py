"""The Q-learners' losses and constants, on worked numbers."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import canter
from canter.agents.bursts import Clock
from canter.agents.dqn.objective import Objective, Opinion
from canter.agents.replay.experience import Batch
from canter.agents.tandem.pair import LOSSES
from canter.spaces import Box, Choice, Entry, EnvSpec
from canter.training.config import Config

SQUARED = canter.DQN(td_loss="squared", munchausen_temperature=1, munchausen_clip=1)
PONG = EnvSpec(
    (Entry((), Box((4, 84, 84), "uint8", (0.0,), (255.0,)), "zero"),),
    Choice((), "int64", (6,), (0,)),
)


def opinion(now=(0, 0), next=(0, 0), target_now=(0, 0), target_next=(0, 0), support=None):
    atoms = (jnp.float32(x).reshape(1, 1, 2, -1) for x in (now, next, target_now, target_next))
    return Opinion(*atoms, support, jnp.float32(1))


def batch(**given):
    fields = {"action": 0, "next_action": 0, "reward": 1.0, "discount": 0.9, **given}
    arrays = {name: jnp.array(value)[None, None] for name, value in fields.items()}
    return Batch(**dict.fromkeys(Batch._fields) | arrays)


def slope(objective, step, own, other=None, settings=SQUARED):
    def loss(now):
        return objective.losses(settings, step, own._replace(now=now), other)[0].sum()

    value, gradient = jax.value_and_grad(loss)(own.now)
    return float(value), gradient.ravel().tolist()


def target(*args):
    """With a value of zero and the squared loss, the slope is minus the target."""
    return -slope(*args)[1][0]


PASSIVE = opinion(next=(1, 2), target_next=(10, 20))
ACTIVE = opinion(next=(3, 0), target_next=(30, 40))


@pytest.mark.parametrize(
    ("name", "wanted"),
    [("double_q", 19), ("double_q_v", 37), ("double_q_p", 10), ("double_q_pv", 28), ("sarsa", 10)],
)
def test_target_routing(name, wanted):
    assert target(LOSSES[name], batch(), PASSIVE, ACTIVE) == pytest.approx(wanted)
    assert target(LOSSES[name], batch(discount=0.0), PASSIVE, ACTIVE) == 1


def test_plain_targets_take_the_target_networks_maximum_among_allowed_actions():
    own = opinion(next=(2, 1), target_next=(10, 20))
    assert target(Objective(), batch(), own) == pytest.approx(19)
    assert target(Objective(), batch(next_mask=[True, False]), own) == pytest.approx(10)
    assert target(LOSSES["double_q"], batch(next_mask=[False, True]), own) == pytest.approx(19)


@pytest.mark.parametrize(
    ("name", "error", "wanted"),
    [("double_q", 5.0, -0.03125), ("double_q", 0.5, -0.015625), ("mc_return", 5.0, -0.15625)],
)
def test_clipping_in_a_batch_of_32(name, error, wanted):
    step = batch(reward=error, outcome=error)
    found = slope(LOSSES[name], step, opinion(), settings=canter.DQN(td_loss="huber"))[1]
    assert found[0] / 32 == wanted


def test_an_unknown_monte_carlo_return_teaches_nothing():
    assert slope(LOSSES["mc_return"], batch(outcome=np.nan), opinion(now=(1, 2))) == (0, [0, 0])


def test_quantiles_choose_by_their_own_targets_mean():
    own = opinion(now=((0, 1), (0, 0)), next=((9, 9), (0, 0)), target_next=((0, 1), (-2, 4)))
    step = batch(reward=0.5, discount=0.5)
    assert slope(LOSSES["qr"], step, own) == (0.796875, [0.0625, -0.25, 0, 0])


def test_distillation():
    found = slope(LOSSES["q_regression"], batch(), opinion(now=(1, 2)), opinion(now=(3, 0)))
    assert found == (2, [-1, 1])


def test_categories_learn_the_projected_distribution():
    logits = np.log([[0.6, 0.3, 0.1], [0.2, 0.5, 0.3]])
    own = opinion(np.zeros((2, 3)), logits, logits, logits, support=jnp.array([-1.0, 0.0, 1.0]))
    loss, found = slope(Objective("categorical"), batch(reward=0.6, discount=0.5), own)
    assert loss == pytest.approx(np.log(3))
    assert found == pytest.approx([1 / 3, 1 / 3 - 0.38, 1 / 3 - 0.62, 0, 0, 0], abs=1e-6)


@pytest.mark.parametrize(("other_value", "term"), [(0, np.log(0.5)), (5, -1)])
def test_munchausen_adds_the_clipped_log_policy_and_bootstraps_softly(other_value, term):
    own = opinion(target_now=(0, other_value), target_next=(0, np.log(3)))
    wanted = 1 + 0.9 * term + 0.9 * np.log(4)  # The soft value is the log of the summed exponents.
    assert target(Objective(munchausen=True), batch(), own) == pytest.approx(wanted)
    forced = batch(mask=[True, False], next_mask=[False, True])
    assert target(Objective(munchausen=True), forced, own) == pytest.approx(1 + 0.9 * np.log(3))


def paper(**changes):
    config = Config.merge(
        {}, {"algorithm": "tandem", "env": "ALE/Pong-v5", "preset": "atari", **changes}
    )
    return config.algorithm.resolve(PONG, config.run.steps).build(PONG)


def test_the_papers_networks_and_replay_have_their_sizes():
    state = jax.eval_shape(paper(loss_passive="qr").init, jax.random.key(0))
    sizes = [
        sum(x.size for x in jax.tree.leaves(s.network)) for s in (state.learner, state.passive)
    ]
    assert sizes == [1_687_201, 2_302_806]
    assert 7.0e9 < sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state)) < 7.2e9


def test_the_papers_optimisers():
    pair = paper(optimizer_passive="adam").pair
    assert (pair.passive.learning_rate, pair.passive.optimizer_epsilon) == (5e-5, 0.01 / 32)
    scaling, gradient = pair.active.scaling([]), [jnp.array([0.1])]
    (direction,), _ = scaling.update(gradient, scaling.init(gradient))
    assert -pair.active.learning_rate * float(direction[0]) == pytest.approx(-0.001135466, rel=1e-5)


def test_the_papers_schedule():
    settings = paper().settings
    epsilons = [float(Clock(frames // 4, 0, 0).epsilon(settings)) for frames in (200e3, 2.2e6, 5e6)]
    assert epsilons == pytest.approx([1, 0.505, 0.01], abs=1e-6)
    due = [Clock(0, 0, n).copies_due(settings, 1).item() for n in (7499, 7500, 7501, 15_000)]
    assert due == [False, True, False, True]


def test_only_real_steps_after_the_warm_up_earn_gradient_steps():
    settings, clock, counts = SimpleNamespace(warmup_steps=10, update_every=4), Clock.start(), []
    for _ in range(4):
        clock, count = clock.advance(settings, np.arange(8) < 7, True)
        counts.append(count)
    assert counts == [0, 1, 1, 2] and clock.updates == (28 - 10) // 4


def test_relative_performance_counts_from_the_lowest_return():
    found = canter.relative_performance([10, 110, 210, 50], [20, 60, 10, 200])
    assert found.tolist() == [1, 0.5, 0, 1]
