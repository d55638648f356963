"""On the two simulated CPU devices that every test has."""

import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import toys
from helpers import POLE, TINY, command, results, tiny, train

import canter
from canter import devices
from canter.training import gangs, seed
from canter.training.live import Live


def weights(run, number=0):
    arrays = safetensors.numpy.load_file(f"{os.fspath(run)}/seed-{number}/policy.safetensors")
    return np.concatenate([arrays[name].ravel() for name in sorted(arrays)])


@pytest.fixture
def placements(monkeypatch):
    """The devices that each seed's state was on, after its chunks."""
    seen, chunk = {}, Live.chunk

    def spy(self, *args):
        trace = chunk(self, *args)
        seen[self.seed] = {device.id for device in self.state.updates.devices()}
        return trace

    monkeypatch.setattr(Live, "chunk", spy)
    return seen


@pytest.mark.parametrize("env", [POLE, "CartPole-v1"])
@pytest.mark.slow
def test_seeds_take_a_device_each_and_resume_on_fewer(env, placements):
    run = tiny(env, seeds=3, devices=2, callback=lambda seed, step, *_: step > 500)
    assert placements == {0: {0}, 1: {1}, 2: {0}}
    canter.resume(run, devices=1, progress=False)
    assert placements[1] == {0} and results(run, 1) == results(tiny(env, seed=1), 1)


@pytest.fixture
def batches(monkeypatch):
    """For each batched chunk, the updates by place, and the devices that held them."""
    seen, made = [], gangs.Gang.__init__

    def spy(self, chunk, stack):
        def watched(*args):
            state, trace = chunk(*args)
            seen.append((np.array(trace.updates), len(state.updates.devices())))
            return state, trace

        made(self, watched, stack)

    monkeypatch.setattr(gangs.Gang, "__init__", spy)
    return seen


@pytest.mark.slow
def test_batched_seeds_are_sharded_stop_alone_and_resume_unbatched(batches):
    run = tiny(
        seeds=3,
        devices=2,
        batch_seeds=True,
        callback=lambda seed, step, *_: seed == 1 and step > 300,
    )
    assert {(len(updates), count) for updates, count in batches} == {(4, 2)}
    assert max((updates > 0).sum() for updates, _ in batches) == 3
    assert [run.metrics(k)["step"][-1] >= 1000 for k in run.seeds] == [True, False, True]
    canter.resume(run, devices=1, batch_seeds=False, progress=False)
    plain = tiny(seeds=3)
    for number in run.seeds:
        assert weights(run, number) == pytest.approx(weights(plain, number), abs=1e-4)


@pytest.mark.slow
def test_trials_that_differ_in_numbers_run_as_one_batch(batches):
    content = {"env": POLE, "steps": 3000, "seeds": 2, "devices": 2, "batch_seeds": True, **TINY}
    canter.sweep(content, grid={"learning_rate": [0.001, 0.003]}, out="sweep", progress=False)
    assert max((updates > 0).sum() for updates, _ in batches) == 4
    for rate in (0.001, 0.003):
        alone = tiny(seed=1, steps=3000, learning_rate=rate)
        assert weights(f"sweep/learning_rate={rate}", 1) == pytest.approx(
            weights(alone, 1), abs=1e-3
        )


@pytest.mark.parametrize(
    ("algorithm", "env"),
    [("dqn", POLE), ("option-critic", "canter/FourRooms-v0"), ("sac", "canter/Pendulum-v1")],
)
@pytest.mark.slow
def test_other_agents_can_be_batched(algorithm, env):
    run = train(algorithm, env, steps=1500, hidden_sizes=8, seeds=2, batch_seeds=True, devices=2)
    assert (
        run.metrics(1)["step"][-1] >= 1500 and weights(run, 0).tolist() != weights(run, 1).tolist()
    )


@pytest.mark.parametrize("recurrent", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_split_environments_learn_what_one_device_does(recurrent, placements, monkeypatch):
    programs, run_one = [], seed._Trainer.run
    monkeypatch.setattr(
        seed._Trainer,
        "run",
        lambda self, *args: (programs.append(self.plan.program), run_one(self, *args)),
    )
    run = tiny(split_envs=True, recurrent=recurrent)
    text = programs[0].chunk.as_text()
    assert placements == {0: {0, 1}} and "all-reduce" in text and "f32[2,4]" in text
    assert weights(run) == pytest.approx(weights(tiny(recurrent=recurrent)), abs=1e-4)


@pytest.mark.slow
def test_a_split_run_resumes_on_another_number_of_devices():
    run = tiny(split_envs=True, callback=lambda seed, step, *_: step > 500)
    done = command("resume", str(run.path), env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"})
    assert "split over 4 devices" in done.stderr
    assert weights(run) == pytest.approx(weights(tiny()), abs=1e-4)


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "message"),
    [
        ("ppo", POLE, {"devices": 3}, "JAX finds 2"),
        ("ppo", toys.Sign, {"batch_seeds": True}, "for JAX environments"),
        ("dqn", POLE, {"split_envs": True}, "on-policy"),
        ("ppo", POLE, {"split_envs": True, "num_envs": 3}, "a multiple of the 2"),
    ],
)
def test_what_cannot_be_spread_is_refused(algorithm, env, settings, message):
    with pytest.raises(canter.UsageError, match=message):
        train(algorithm, env, **settings)


@pytest.mark.slow
def test_old_programs_make_room_for_new_ones(monkeypatch):
    def maps():
        return len(Path("/proc/self/maps").read_text().splitlines())

    for size in (3, 5):
        tiny(hidden_sizes=size)
    before = maps()
    monkeypatch.setattr(devices, "MOST_MAPS", 0)
    tiny(hidden_sizes=7)
    assert maps() < before
