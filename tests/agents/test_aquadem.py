import signal
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys
from gymnasium.spaces import Box
from helpers import COMMAND, flags, results, train, wait_for
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import canter
from canter import devices
from canter.agents.aquadem.candidates import distances, soft_minimum
from canter.agents.aquadem.discriminator import imitation_reward
from canter.agents.dqn.objective import Opinion
from canter.agents.replay.experience import Batch, gather
from canter.demos.loading import load_demos
from canter.demos.settings import Needs
from canter.envs.describe import describe
from canter.rl.dropout import drop
from canter.training.config import Config
from canter.training.logs import read_log

DOOR = describe(Box(-np.inf, np.inf, (39,)), Box(-1, 1, (28,)))
LINE = describe(Box(-9, 9, (1,)), Box(-1, 1, (1,)))
SMALL = {
    "num_candidates": 3,
    "torso_sizes": 16,
    "head_sizes": 16,
    "pretrain_steps": 600,
    "pretrain_batch_size": 32,
    "pretrain_learning_rate": 0.01,
    "hidden_sizes": 32,
    "batch_size": 32,
    "learning_rate": 3e-3,
    "replay_capacity": 2000,
}
CANDIDATES, ACTION = jnp.float32([[0, 0], [1, 1]])[..., None], jnp.float32([[1, 0.5]])


def built(spec=LINE, **settings):
    config = Config.merge({}, {"algorithm": "aquadem", "env": "Any-v0", **settings})
    return config.algorithm.resolve(spec, 10**6).build(spec)


def loss(candidates, temperature, action=ACTION):
    return soft_minimum(distances(candidates, action), temperature).mean()


def test_the_worked_loss_of_the_candidates():
    assert distances(CANDIDATES, ACTION).ravel().tolist() == [1.25, 0.25]
    found = [loss(CANDIDATES, temperature) for temperature in (1, 1e-3, 1e4)]
    assert found == approx([0.629885, 0.250693, 0.749988], abs=1e-6)
    slopes = [jax.grad(loss)(CANDIDATES, temperature).ravel() for temperature in (1.0, 1e-3)]
    assert slopes[0] == approx([-0.537883, -0.268941, 0, 0.731059], abs=1e-6)
    assert slopes[1] == approx([0, 0, 0, 1], abs=1e-6)


@given(st.integers(0, 2**31), st.sampled_from([1, 4]), st.sampled_from([1e-4, 0.1, 100]))
def test_the_loss_is_a_soft_minimum_in_any_order(seed, count, temperature):
    rng = np.random.default_rng(seed)
    candidates, action = (
        np.float32(rng.normal(size=(count, 3, 1))),
        np.float32(rng.normal(size=(1, 3))),
    )
    squares = ((candidates[..., 0] - action) ** 2).sum(1)
    found, highest = (
        loss(candidates, temperature, action),
        squares.min() + temperature * np.log(count),
    )
    assert squares.min() - 1e-4 <= found <= min(squares.mean(), highest) + 1e-4
    assert loss(candidates[::-1], temperature, action) == approx(float(found), 1e-5)


def q_loss(agent, discount, reward=0.5):
    rows = ((1, 0), (0, 0), (1, 1.03), (2, 2))
    own = Opinion(*(jnp.float32(x).reshape(1, 1, 2, 1) for x in rows), None, jnp.float32(1))
    fields = {"action": 0, "reward": reward, "discount": discount}
    arrays = {name: jnp.array([[x]]) for name, x in fields.items()}
    batch = Batch(**dict.fromkeys(Batch._fields) | arrays)
    return [x.item() for x in agent.objective.losses(agent.settings, batch, own, own)]


def test_the_worked_munchausen_loss():
    agent = built(preset="paper")
    assert q_loss(agent, 0.99) == approx([0.965128, 2.465128 - 1], abs=1e-5)
    assert q_loss(agent, 0.0) == approx([0.143358, 1 - 0.464542], abs=1e-5)
    assert q_loss(agent, 0.0, 500.0)[1] == approx(100 + 0.464542 - 0.5 - 1)


def test_the_offline_loss_adds_the_conservative_term():
    added = q_loss(built(preset="paper-cql"), 0.99)[0] - 0.965128
    assert added == approx(5 * (np.log(np.e + 1) - 1), abs=1e-5)


def test_the_imitation_reward():
    logit = jnp.log(3.0)  # A chance of three quarters.
    found = [imitation_reward(logit, balance) for balance in (0, 0.5, 1)]
    assert found == approx([np.log(4), np.log(3) / 2, np.log(0.75)], 1e-6)


def one_episode(rewards, terminated=False):
    count = len(rewards)
    fields = {"observations": np.arange(count + 1), "actions": np.zeros(count), "rewards": rewards}
    ending = (np.arange(count) == count - 1) & terminated
    return load_demos([fields | {"terminations": ending}], LINE, Needs(True, True))


@pytest.mark.parametrize(
    ("terminated", "discounts"), [(True, [0.125, 0, 0, 0]), (False, [0.125, 0.125, 0.25, 0.5])]
)
def test_an_episode_gives_a_window_for_each_step(terminated, discounts):
    demos = one_episode([1, 2, 3, 4], terminated)
    batch = gather(demos, LINE, built(discount=0.5).settings, demos.steps, 3)[0]
    assert (batch.reward[0].tolist(), batch.discount[0].tolist()) == ([2.75, 4.5, 5, 4], discounts)


@pytest.mark.parametrize("mixing", ["rows", "batches"])
@pytest.mark.parametrize("ratio", [0, 0.25, 1])
def test_the_share_of_demonstrations_and_their_floor(mixing, ratio):
    agent = built(demo_mixing=mixing, demo_ratio=ratio, demo_n_step=1, min_demo_reward=0.01)
    shown = agent.demo_batches(one_episode([0, 1]), jax.random.key(0), 1000)
    assert np.unique(shown.reward) == approx([0.01, 1])
    own = shown._replace(reward=jnp.zeros_like(shown.reward))
    shares = (agent.mix(own, shown, jax.random.key(1))[0].reward > 0).mean((1, 2))
    assert set(shares.tolist()) == ({0, 1} if mixing == "batches" and ratio == 0.25 else {ratio})
    assert shares.mean() == approx(ratio, abs=0.04)


@pytest.mark.parametrize(
    ("rewards", "floor"),
    [([0, 0, 50], 0.5), ([0, 0, -1], None), ([1, 1, 0], None), ([0] * 3, None)],
)
def test_only_sparse_rewards_get_a_floor_by_default(rewards, floor):
    assert canter.AQuaDem().suit(one_episode(rewards)).min_demo_reward == floor


def test_the_published_networks():
    state = built(DOOR, preset="paper", replay_capacity=100).init(jax.random.key(0))
    proposer, q = state.quantizer.proposer, state.learner.network
    assert [sum(x.size for x in jax.tree.leaves(net)) for net in (proposer, q)] == [
        740_120,
        418_058,
    ]
    assert abs(q.tower.layers[1].weight).max() == approx(0.333 * (3 / 512) ** 0.5, 1e-3)
    assert abs(proposer.heads[0].weight).max() == approx((6 / 512) ** 0.5, 1e-3)
    twins = (jnp.ones((2, 39)),)
    for key, same in ((None, True), (jax.random.key(1), False)):
        outputs = proposer(twins, (0.1, 0.1), key)
        assert np.allclose(outputs[..., 0], outputs[..., 1], atol=1e-6) == same


def test_dropout_keeps_the_mean_and_draws_each_number_anew():
    first, second = (drop(jnp.ones((300, 256)), 0.1, jnp.uint32(seed)) for seed in (1, 2))
    assert np.unique(first) == approx([0, 1 / 0.9]) and first.mean() == approx(1, abs=0.005)
    for a, b in ((first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.015


@pytest.mark.slow
def test_each_demonstrated_step_gets_the_nearest_candidate():
    agent, actions = built(**SMALL), np.linspace(-1, 1, 300)
    episode = {"observations": np.sin(np.arange(301)), "actions": actions}
    demos = load_demos([episode], LINE, Needs(False, False))
    state = agent.meet(agent.init(jax.random.key(0)), demos)
    context = canter.Context(jax.random.key(0), 0.0, devices.Lanes().side_by_side, demos=demos)
    state = agent.conclude(agent.pretrain(state, context)[0], demos)
    proposed = state.quantizer(demos.read(demos.steps).observation)[:, 0]
    assert state.labels[:300].tolist() == abs(proposed - actions[None]).argmin(0).tolist()


class Fork(toys.Toy):
    """One step, which pays for an action near 18. Demonstrators go to 12 or to 18."""

    action_space = Box(10, 20, (1,))

    def __init__(self, paid=18):
        self.paid = paid

    def move(self, action):
        return float(abs(action[0] - self.paid) < 0.5), True, False


def forks(good=0.5, **fields):
    actions = np.where(np.arange(40) < 40 * good, 18.0, 12.0)
    steps = ({"actions": [a], "rewards": [a == 18], "terminations": [1]} for a in actions)
    return [{"observations": np.ones((2, 1)), **step, **fields} for step in steps]


@pytest.mark.parametrize(
    "variant", [{}, {"value_kind": "quantile", "dueling": True, "prioritized": True, "noisy": True}]
)
@pytest.mark.slow
def test_candidates_find_both_ways_and_stay_frozen(variant):
    early, stop = [], lambda seed, step, metrics, policy: early.append(policy.candidates([1]))
    run = train("aquadem", Fork, demos=forks(), steps=3000, callback=stop, **SMALL, **variant)
    policy = canter.load_policy(run.path)
    assert abs(policy.candidates([1]) - [12, 18]).min(0) == approx([0, 0], abs=0.3)
    assert np.array_equal(early[0], policy.candidates([1]))
    assert run.returns == [1] and run.metrics()["demo_share"][-1] == 0.25
    log = read_log(run.path / "seed-0/pretraining.csv")
    assert log["step"][-1] == 600 and log["candidate_loss"][-1] < log["candidate_loss"][0] / 10


def test_cloning_takes_the_middle_way():
    run = train("bc", Fork, demos=forks(), steps=600, hidden_sizes=16, learning_rate=0.01)
    assert run.policy().act([1])[0] == approx([15], abs=0.3)
    policy = run.policy()
    assert np.std([policy.act([1], deterministic=False)[0] for _ in range(300)]) == approx(2.7, 0.2)


def test_play_needs_no_rewards():
    run = train("aquadem", Fork, preset="play", demos=forks(rewards=None), steps=3000, **SMALL)
    assert run.returns == [1] and run.metrics()["demo_share"][-1] == 0


@pytest.mark.slow
def test_imitation_never_sees_a_reward():
    settings = {"preset": "gail", "demos": forks(0.9, rewards=None), "steps": 1000, **SMALL}
    paid, unpaid = (train("aquadem", Fork, env_args={"paid": x}, **settings) for x in (18, 12))
    assert results(paid, logs=[]) == results(unpaid, logs=[])
    assert paid.episodes()["return"][-500:].mean() > 0.5


def test_offline_learning_takes_no_step_and_prefers_what_paid():
    class Counted(Fork):
        steps = 0

        def move(self, action):
            Counted.steps += 1
            return super().move(action)

    settings = {"preset": "cql", "demos": forks(), "steps": 500, **SMALL}
    counts, note = set(), lambda *_: counts.add(Counted.steps)
    run = train("aquadem", Counted, callback=note, **settings)
    assert len(counts) == 1 and not len(run.episodes()["step"])
    assert run.metrics()["step"][-1] == run.metrics()["gradient_steps"][-1] == 500
    assert run.returns == [1]


@pytest.mark.parametrize(("log", "preset"), [("pretraining", "gail"), ("metrics", "cql")])
@pytest.mark.slow
def test_a_kill_in_either_phase_resumes_exactly(log, preset):
    canter.record("random", "swings.npz", env="Pendulum-v1", episodes=2)
    settings = SMALL | {"pretrain_steps": 10_000, "steps": 8000, "preset": preset}
    words = ["train", "aquadem", "Pendulum-v1", "--demos", "swings.npz", "--out", "run"]
    process = subprocess.Popen([*COMMAND, *words, "--checkpoint-every", "0", *flags(settings)])
    file = Path(f"run/seed-0/{log}.csv")
    wait_for(lambda: file.exists() and file.read_text().count("\n") > 5)
    process.send_signal(signal.SIGKILL)
    process.wait()
    assert file.read_text().count("\n") < 50
    logs = ("episodes.csv", "metrics.csv", "pretraining.csv")
    whole = train("aquadem", "Pendulum-v1", demos="swings.npz", **settings)
    assert results(canter.resume("run", progress=False), logs=logs) == results(whole, logs=logs)


def test_a_run_resumes_only_with_its_own_demonstrations(monkeypatch):
    for name, seed in (("a.npz", 0), ("other.npz", 1)):
        canter.record("random", name, env=Fork, seed=seed)
    run = train(
        "bc", Fork, demos=Path("a.npz"), steps=10, hidden_sizes=4, out=Path("run").absolute()
    )
    assert b"a.npz" not in (run.path / "seed-0/policy.safetensors").read_bytes()
    with pytest.raises(canter.UsageError, match="not the demonstrations that the run began with"):
        canter.resume(run, env=Fork, steps=20, demos="other.npz")
    Path("a.npz").rename("moved.npz")
    canter.resume(run, env=Fork, steps=20, demos="moved.npz", progress=False)
    monkeypatch.chdir(run.path)
    assert canter.resume(run, env=Fork, steps=30, progress=False).metrics()["step"][-1] == 30
    listed = train("bc", Fork, demos=forks(), steps=10, hidden_sizes=4)
    with pytest.raises(canter.UsageError, match="Pass demos= again"):
        canter.resume(listed, env=Fork, steps=20)


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        ("aquadem", {}, "aquadem needs --demos"),
        ("bc", {}, "bc needs --demos"),
        ("ppo", {"demos": "a.npz"}, "demos is not a setting of ppo"),
        ("aquadem", {"demos": forks(), "imitate": True}, "--preset gail"),
        ("aquadem", {"demos": forks(rewards=None)}, "episode 0, rewards is missing"),
        ("sac", {"demos": forks(), "demo_n_step": 2}, "at most n_step"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(algorithm, settings, message):
    with pytest.raises(canter.UsageError, match=message):
        train(algorithm, Fork, **settings)
    assert not list(Path().iterdir())
