"""Every way of stepping environments gives agents the same rows."""

import functools

import jax
import numpy as np
import pytest
import toys
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from helpers import POLE, results, spy_on, tiny, train

import canter
from canter.envs.callback import HostStepper
from canter.envs.environment import Environment, open_environment
from canter.envs.protocol import EpisodeSeeds
from canter.envs.source import EnvSource

REUSING = functools.partial(toys.Counter, reuse=True)


def vector(kind, mode=AutoresetMode.NEXT_STEP, make=REUSING):
    extra = {"context": "spawn"} if kind is AsyncVectorEnv else {}
    return kind([make] * 2, autoreset_mode=mode, **extra)


WAYS = {
    "function": (toys.Counter, {}),
    "reused array": (REUSING, {}),
    "id": ("toys:Counter-v0", {}),
    "workers": (REUSING, {"env_workers": 2}),
    "jax": (toys.JaxCounter(), {}),
    "jax behind a wrapper": (toys.JaxCounter(), {"wrappers": ["toys:Tax(rate=0)"]}),
    "vector": (lambda: vector(SyncVectorEnv), {}),
    "same-step vector": (lambda: vector(SyncVectorEnv, AutoresetMode.SAME_STEP), {}),
    "wrapped vector": (lambda: VectorWrapper(vector(SyncVectorEnv)), {}),
    "async vector": (lambda: vector(AsyncVectorEnv), {}),
    "async vector without resets": (lambda: vector(AsyncVectorEnv, AutoresetMode.DISABLED), {}),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.slow
def test_a_final_observation_has_its_own_row_and_a_reset_is_not_a_step(way):
    run, rows = spy_on(WAYS[way][0], num_envs=2, steps=54, **WAYS[way][1])
    count = np.tile(np.arange(36)[:, None] % 4, 2)
    assert (rows.observation[0][..., 0] == count).all()
    assert (rows.reward == (count > 0)).all()
    assert (rows.first == (count == 0)).all()
    assert (rows.last == (count == 3)).all() and (rows.terminal == rows.last).all()
    episodes = run.episodes()
    assert episodes["return"].tolist() == episodes["length"].tolist() == [3] * 18
    assert episodes["step"][:4].tolist() == [5, 6, 11, 12]
    assert run.metrics()["step"][-1] == 48 + 2 * 3
    assert run.returns == [3]


@pytest.mark.parametrize(
    ("env", "terminal"),
    [
        (toys.JaxCounter(max_episode_steps=2), False),
        (toys.JaxCounter(max_episode_steps=3), True),
        (functools.partial(toys.Steady, False, True), False),
        (functools.partial(toys.Steady, True, True), True),
    ],
)
def test_a_time_limit_is_not_terminal_unless_the_task_ends_too(env, terminal):
    rows = spy_on(env, num_envs=2)[1]
    assert rows.last.any()
    assert (rows.terminal == (rows.last & terminal)).all()


@pytest.mark.parametrize("source", ["info", "method", "observation"])
@pytest.mark.parametrize("way", ["single", "workers", "vector"])
@pytest.mark.slow
def test_masks_are_found_wherever_they_are(source, way):
    make = functools.partial(toys.MaskedCue, source)
    env, settings = {
        "single": (make, {"wrappers": ["toys:Tax"]}),
        "workers": (make, {"env_workers": 1}),
        "vector": (lambda: VectorWrapper(vector(SyncVectorEnv, make=make)), {}),
    }[way]
    rows = spy_on(env, num_envs=2, **settings)[1]  # The environment refuses forbidden actions.
    assert {tuple(mask) for mask in rows.mask[~rows.last].tolist()} == {(1, 1, 0, 0), (0, 0, 1, 1)}


@pytest.mark.slow
def test_a_jax_environments_mask_may_have_a_part_per_dimension():
    run = tiny(toys.JaxMasked())
    assert len(run.episodes()["return"]) > 100 and not run.episodes()["return"].any()
    assert run.returns == [0]


def test_dtypes_are_kept_small_and_nothing_wraps():
    big, flag, image, precise = spy_on(toys.Mixed, num_envs=2)[1].observation
    assert set(big.ravel()) == {2**40, 2**41}
    assert flag.dtype == bool and image.dtype == np.uint8 and precise.dtype == np.float32
    assert (image == 200).all() and (flag == [True, False]).all()


@pytest.mark.parametrize("env", [toys.Lottery, POLE])
def test_no_two_seeds_or_environments_share_a_stream(env):
    def starts(seed):
        return spy_on(env, num_envs=8, seed=seed, steps=1)[1].observation[0][0, :, 0].tolist()

    found = [starts(seed) for seed in range(5)]
    batch = open_environment(EnvSource.of(env)).batch(8, EpisodeSeeds(0, "evaluation"))
    evaluated = batch.begin(0, 0).observation[0][:, 0]
    assert len(np.unique([*found, evaluated])) == 48
    assert starts(3) == found[3]


@pytest.mark.slow
def test_the_callback_for_accelerators_gives_the_same_run(monkeypatch):
    wanted = results(tiny("CartPole-v1"))
    monkeypatch.setattr(Environment, "stepper", lambda self, n: HostStepper(self.spec, n, False))
    assert results(tiny("CartPole-v1")) == wanted


@pytest.mark.slow
def test_a_simulator_stays_on_the_thread_that_made_it():
    run = tiny(toys.Database, hidden_sizes=(512, 512), seeds=2)
    assert run.returns == [3, 3]


@pytest.mark.slow
def test_a_gymnasium_environment_may_call_jax():
    class Calling(toys.Counter):
        def move(self, action):
            return float(jax.numpy.ones(4).sum()), self.time == 3, False

    assert train("ppo", Calling, steps=3000, rollout_length=64).returns == [12]  # On two lanes.


def test_a_vector_that_hides_its_final_observations_is_refused():
    with pytest.raises(canter.UsageError, match="NEXT_STEP"):
        tiny(VectorWrapper(vector(SyncVectorEnv, AutoresetMode.SAME_STEP)), num_envs=2)


def test_a_batch_of_masks_in_parts_keeps_its_axes():
    run = tiny(lambda: VectorWrapper(vector(SyncVectorEnv, make=toys.PartMasks)), num_envs=2)
    batch = {"action_mask": (np.eye(3)[[0, 1]], np.eye(3)[[2, 2]])}
    assert run.policy().predict(batch)[0].tolist() == [[0, 2], [1, 2]]


def test_a_jax_environment_is_never_stepped_from_a_blank_or_ended_state():
    seen = set()

    class Watched(toys.JaxCounter):
        def reset(self, key):
            return 1, jax.numpy.zeros(1), {}

        def step(self, time, action, key):
            jax.debug.callback(lambda x: seen.add(int(x)), time)
            early = jax.random.bernoulli(key)
            return time + 1, jax.numpy.zeros(1), 1.0, early | (time == 2), False, {}

    assert 1 < spy_on(Watched())[0].returns[0] < 2
    assert seen == {1, 2}


def test_a_jax_mask_that_reset_lacks_is_refused():
    class Late(toys.JaxMasked):
        def reset(self, key):
            return *super().reset(key)[:2], {}

        def step(self, state, action, key):
            return toys.JaxMasked().step(state, action, key)

    with pytest.raises(canter.UsageError, match="also from reset"):
        tiny(Late())
