"""Dreamer's parts, against worked numbers."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis.strategies import integers

import canter
from canter.agents.dreamer import behavior, windows
from canter.agents.dreamer.fitting import fit_model
from canter.agents.dreamer.learner import Learner
from canter.agents.dreamer.optimizer import Optimizer
from canter.devices import Lanes
from canter.rl.distributions import Categorical
from canter.rl.scalars import Point
from canter.rows import Rollout, TimeStep
from canter.spaces import Box, Choice, Entry, EnvSpec
from canter.training.config import Config

KEY = jax.random.key(0)
SMALL = {"hidden_sizes": 8, "memory_size": 8, "latents": 2, "classes": 3, "horizon": 2}
SMALL |= {"prior_layers": 0, "posterior_layers": 1, "head_layers": 0, "encoder_layers": 0}


def spec_of(shape, dtype):
    return EnvSpec((Entry((), Box(shape, dtype, (0,), (1,))),), Choice((), "int64", (3,), (0,)))


GRID, VECTOR = spec_of((10, 10, 4), "bool"), spec_of((1,), "float32")


def build(spec=VECTOR, **given):
    settings = Config.merge({}, {"algorithm": "dreamer", "env": "any", **given}).algorithm
    return settings.resolve(spec, 10_000).build(spec)


def episodes(last, observation=None):
    """Rows that terminate where `last` [T, N] says. By default they observe their own number."""
    last = np.array(last, bool)
    if observation is None:
        observation = np.arange(last.size, dtype=np.float32).reshape(*last.shape, 1)
    first = np.concatenate([np.ones_like(last[:1]), last[:-1]])
    return TimeStep((observation,), None, np.zeros(last.shape, np.float32), first, last, last)


def count(tree):
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def test_the_sizes_of_v2():
    weights = jax.eval_shape(build(GRID, preset="v2").init, KEY).learner.weights
    assert list(map(count, weights)) == [3_580_326, 326_003, 325_601]


@pytest.mark.parametrize(("preset", "millions"), [("v3-1m", 0.7), ("v3-12m", 11), ("v3-200m", 190)])
def test_the_sizes_of_v3_on_images(preset, millions):
    agent = build(spec_of((64, 64, 3), "uint8"), preset=preset)
    weights = jax.eval_shape(agent.init, KEY).learner.weights
    assert count(weights) / 1e6 == pytest.approx(millions, rel=0.15)


def test_returns_weights_and_losses():
    settings = build(preset="v2").settings
    reward, chance = jnp.array([9, 1, 0, 2.0]), jnp.array([9, 0.9, 0.5, 0.8]) / 0.99
    values = jnp.array([0.5, 1, 2, 3])
    verdict = behavior.verdict_on(settings, reward, chance, values, values, False)
    assert verdict.returns.tolist() == pytest.approx([2.8747, 2.14, 4.4])
    assert verdict.weight.tolist() == pytest.approx([1, 0.9, 0.45])
    critic = behavior.critic_losses(settings, Point(), jnp.zeros((3, 1)), verdict)
    assert [critic.mean(), (verdict.weight * critic).mean()] == pytest.approx([5.36725, 3.516257])
    uniform, action = Categorical(jnp.zeros((3, 2)), (2,)), jnp.zeros((3, 1), int)
    actor = behavior.actor_losses(settings, uniform, action, verdict, jnp.float32(1))
    assert actor.mean() == pytest.approx(0.6826, abs=1e-6)


def test_v3_weighs_a_step_by_the_chances_of_its_own_state_too():
    zeros, chance = jnp.zeros(3), jnp.array([0.5, 0.8, 0.1])
    verdict = behavior.verdict_on(build().settings, zeros, chance, zeros, zeros, False)
    assert verdict.weight.tolist() == pytest.approx([0.5, 0.4])


def test_the_returns_spread():
    assert behavior.follow_spread(jnp.zeros(2), jnp.arange(0, 1001.0, 10))[1] == pytest.approx(9)
    assert behavior.follow_spread(jnp.zeros(2), jnp.arange(10.0))[1] == 1


@pytest.mark.slow
def test_the_model_of_v2_learns_nothing_after_an_ending():
    agent = build(GRID, preset="v2", **SMALL, window_length=4)
    state, rng = jax.jit(agent.init)(KEY), np.random.default_rng(0)
    model, noise = state.learner.weights.model, rng.random((4, 3, 2), np.float32)

    @jax.jit
    @functools.partial(jax.value_and_grad, has_aux=True)
    def fit(model, rows, action):
        batch = windows.Windows(rows, action, jnp.zeros((3, 8)))
        result = fit_model(model, agent.settings, state.preprocessor, 1.0, batch, noise)
        return result.loss, result.metrics

    # The windows end after one step, after three, and not at all.
    last, action = np.arange(5)[:, None] == [[1, 3, 9]], rng.integers(3, size=(4, 3, 1))
    rows = episodes(last, rng.random((5, 3, 10, 10, 4)) < 0.2)
    (loss, metrics), _ = fit(jax.tree.map(jnp.zeros_like, model), rows, action)
    assert loss == pytest.approx(278.870958)
    means = {name: total / weight if weight else None for name, (total, weight) in metrics.items()}
    assert means["share_terminal"] == 2 / 8 and means["continue_at_terminal"] == 0.5
    assert means["share_reward_0"] == 1 and means["predicted_at_reward_1"] is None
    assert means["latent_entropy"] == means["latent_cross_entropy"] == pytest.approx(np.log(3))
    assert means["observation_log_likelihood"] == pytest.approx(-np.log(2))
    assert means["observation_mean"] == pytest.approx(0.2, abs=0.02)

    ended = np.cumsum(last, 0) > 0
    later = ended & ~last
    edited = rows._replace(
        observation=(rows.observation[0] ^ ended[..., None, None, None],),
        reward=np.float32(later),
        last=ended,
        terminal=ended,
    )
    before = fit(model, rows, action)
    after = fit(model, edited, np.where(ended[:4, :, None], 0, action))
    assert jax.tree.all(jax.tree.map(np.array_equal, before, after))


@pytest.mark.parametrize("preset", ["v2", "v3-1m"])
@pytest.mark.slow
def test_imagination_starts_where_acting_was_and_does_not_train_the_model(preset):
    kind = {"latent_kind": "gaussian", "learn_reward_variance": True} if preset == "v2" else {}
    agent = build(preset=preset, **SMALL | kind, blocks=2, window_length=5, replay_value_weight=0)
    state = jax.jit(agent.init)(KEY)
    state = state._replace(learner=jax.tree.map(lambda x: x + 0.1, state.learner))
    rows = episodes(np.arange(agent.settings.span)[:, None] == [[2]])
    learner = Learner(agent.spec, agent.settings, state.preprocessor, 1.0)
    model, _, critic = state.learner.weights

    @jax.jit
    def play_and_learn():
        noise = model.filter.latents.noise(jax.random.split(KEY)[0], (5, 1))
        actor, noise = agent.actor(state), agent.noise(KEY, (5, 1))._replace(latents=noise)

        def act(memory, inputs):
            row, noise = inputs
            action, after = actor.act(row.observation, None, memory, noise)
            return after * ~row.last[:, None], (action, actor.begin(memory))

        played = jax.tree.map(lambda x: x[:5], rows), noise
        action, memory = jax.lax.scan(act, agent.blank_memory(1), played)[1]
        batch = windows.Windows(rows, action, agent.blank_memory(1))
        both, (_, lesson) = jax.grad(learner.model_and_critic_loss, has_aux=True)(
            (model, critic), state.learner, batch, KEY
        )
        parts = (agent.settings, state.preprocessor, 1.0, batch, noise.latents)
        return memory, lesson, both[0], jax.grad(lambda x: fit_model(x, *parts).loss)(model)

    memory, lesson, with_critic, alone = play_and_learn()
    assert np.allclose(lesson.dream.memory[0, 0], memory[:, 0], atol=1e-5)
    assert np.array_equal(memory[3], memory[0]) and np.any(memory[0]) == (preset != "v2")
    assert jax.tree.all(jax.tree.map(functools.partial(np.allclose, atol=1e-5), with_critic, alone))


def test_one_step_of_each_optimiser():
    def step(settings, weights, gradient, rates):
        optimizer, (weights, gradient) = (
            Optimizer(settings),
            jax.tree.map(jnp.float32, (weights, gradient)),
        )
        return jax.jit(lambda *x: optimizer.step(*x))(
            weights, gradient, optimizer.init(weights), jnp.array(rates)
        )

    adam = build(preset="v2").settings
    moved, state = step(adam, [1, [1, 1]], [0.5, [300, 400]], [2e-4, 1e-4])
    assert jax.tree.leaves(moved) == pytest.approx([0.999799004, 0.999899, 0.999899], abs=1e-7)
    assert state.mu[:, 0].tolist() == pytest.approx([0.05, 6, 8])  # Each group is clipped alone.

    moved, state = step(build().settings, [[2, 0, 1]], [[5, 5, -0.1]], [0.01])
    assert moved[0] == pytest.approx([1.99, -0.01, 1.01], abs=1e-6)
    assert np.sqrt(state[0].nu[:, 0] / 0.001) == pytest.approx([0.6, 3e-4, 0.1], rel=1e-4)


def rollout_of(agent, rows):
    ticks, width = rows.last[1:].shape
    memory = np.zeros((ticks, width, 8), np.int16) if agent.settings.carry_memory else None
    return Rollout(rows, np.zeros((ticks, width, 1), np.int32), memory, None)


def test_the_sampler_favours_endings():
    # Steps 1, 7 and 9 end episodes, and each final observation takes a row besides.
    agent = build(preset="v2", window_length=4, replay_capacity=23)
    last = np.isin(np.arange(19), [2, 9, 12])
    store = windows.Store.empty(VECTOR, agent.settings).add(
        rollout_of(agent, episodes(last[:, None]))
    )
    steps = np.flatnonzero(~last)
    moved = jax.jit(windows.favor_endings, static_argnums=2)(store.replay, steps[:11], 5)
    assert np.searchsorted(steps, moved).tolist() == [0, 0, 2, 3, 4, 4, 4, 4, 8, 8, 10]


RING = {"window_length": 4, "num_envs": 2, "rollout_length": 3, "batch_size": 3, "memory_size": 8}


@functools.cache
def feeder(preset):
    agent = build(preset=preset, replay_capacity=34, **RING)

    @jax.jit
    def feed(store, rollout, key):
        store = store.add(rollout)
        queue, starts = store.draw(agent.settings, key)
        return store._replace(queue=queue), store.read(agent.settings, starts).rows

    return agent, feed


@given(integers(0, 10**6))
def test_windows_are_consecutive_and_new_ones_come_first(seed):
    rng = np.random.default_rng(seed)
    last = rng.random((61, 2)) < 0.2
    rows = episodes(last & ~np.roll(last, 1, 0))
    for preset in ("v2", "v3-1m"):
        agent, feed = feeder(preset)
        store, fresh = windows.Store.empty(VECTOR, agent.settings), []
        for tick in range(3, 61, 3):
            rollout = rollout_of(agent, jax.tree.map(lambda x: x[tick - 3 : tick + 1], rows))  # noqa: B023
            store, drawn = feed(store, rollout, jax.random.key(seed + tick))
            seen = np.array(drawn.observation[0][..., 0])
            if store.replay.count():
                assert (np.diff(seen, axis=0) == 2).all()
                assert 2 * (tick - 17) <= seen.min() and seen.max() < 2 * tick
            if (tick - 1) // 4 > (tick - 4) // 4 >= 0:
                fresh += seen[0, :2].tolist()
        assert preset == "v2" or fresh == [2 * t + n for t in range(1, 57, 4) for n in (0, 1)]


def test_fresh_windows_stay_fresh_when_updates_are_rare():
    agent, feed = feeder("v3-1m")
    rows, store = episodes(np.zeros((31, 2))), windows.Store.empty(VECTOR, agent.settings)
    for tick in range(3, 31, 3):
        rollout = rollout_of(agent, jax.tree.map(lambda x: x[tick - 3 : tick + 1], rows))  # noqa: B023
        store, drawn = feed(store._replace(queue=store.queue._replace(age=99)), rollout, KEY)
    assert drawn.observation[0].min() // 2 == 30 - 10


@pytest.mark.slow
def test_learning_writes_memories_back():
    agent, _ = feeder("v3-1m")
    store = windows.Store.empty(VECTOR, agent.settings).add(
        rollout_of(agent, episodes([[0, 0]] * 9))
    )
    new = windows.to_stored(jnp.full((3, 3, 1, 8), -0.5).at[:, 2].set(0.25))
    store = store.refresh(jnp.array([[1], [0], [3]]), new, jnp.array([True, False, True]))
    memory = store.read(agent.settings, jnp.arange(10)).memory[:, 0]
    assert memory.tolist() == pytest.approx([0, 0, 0, -0.5, 0, -0.5, 0, -0.5, 0, 0.25], abs=1e-4)


def test_shares_of_a_job_add_up_on_one_device_or_two():
    def job(lanes):
        total, kept = lanes.add_up(lambda share: ({"sum": 10.0 + share}, 3.0 * (share + 1)))
        return total["sum"], lanes.add_up(lambda share: (kept[share] ** 2, None))[0]

    for lanes in (Lanes(2, 1), Lanes(2, 2)):
        assert jax.jit(lanes.spread(functools.partial(job, lanes)))() == (21, 45)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"bins": 64}, "must be odd"),
        ({"hidden_sizes": ()}, "at least one width"),
        ({"blocks": 3}, "multiple of blocks"),
        ({"learn_reward_variance": True}, "--no-two-hot"),
        ({"replay_capacity": 20}, "need at least"),
    ],
)
def test_settings_that_cannot_work_are_refused(given, words):
    with pytest.raises(canter.UsageError, match=words):
        build(**given)
