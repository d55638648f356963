import json
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
import toys
from helpers import command, tiny, train

import canter
from canter.demos.loading import fingerprint, load_demos
from canter.demos.settings import Needs
from canter.envs.environment import open_environment
from canter.envs.source import EnvSource


class Noise(toys.Toy):
    """What JPEG would blur, and numbers that float32 would round."""

    observation_space = gymnasium.spaces.Dict(
        image=gymnasium.spaces.Box(0, 255, (40, 40, 3), np.uint8),
        fine=gymnasium.spaces.Box(0, 1, (2,), np.float64),
    )
    action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float64)

    def observe(self):
        image = self.np_random.integers(256, size=(40, 40, 3), dtype=np.uint8)
        return {"image": image, "fine": self.np_random.random(2)}

    def move(self, action):
        return action.sum(), self.time == 3, False


def test_minari_reads_a_recording_and_it_replays_exactly(monkeypatch):
    canter.record("random", "sets/noise-v0", env=Noise, episodes=4)
    monkeypatch.setenv("MINARI_DATASETS_PATH", "sets")
    dataset, env = minari.load_dataset("noise-v0"), Noise()
    assert (dataset.total_episodes, dataset.total_steps) == (4, 12)
    for episode, facts in zip(dataset, dataset.storage.get_episode_metadata(range(4)), strict=True):
        steps = [env.reset(seed=facts["seed"]), *map(env.step, episode.actions)]
        for name, values in episode.observations.items():
            assert np.array_equal(values, [step[0][name] for step in steps])
        assert episode.rewards.tolist() == [step[1] for step in steps[1:]]
        assert episode.terminations.tolist() == [False, False, True]


@pytest.mark.parametrize(
    "env", [Noise, toys.Lamp, toys.MaskedCue, toys.ShiftedMany, toys.Switches, "Blackjack-v1"]
)
def test_every_format_gives_the_same_rows(env):
    spec, found = open_environment(EnvSource.of(env)).spec, set()
    for out in ("a.npz", "a.hdf5", "a-v0"):
        recording = canter.record("random", out, env=env, episodes=5)
        demos = load_demos(out, spec, Needs(True, True))
        assert len(demos.steps) == recording.lengths.sum()
        assert demos.rows.reward.sum() == pytest.approx(recording.returns.sum(), abs=1e-5)
        assert not spec.masked or not demos.rows.mask.all()
        found.add(fingerprint(demos))
    assert len(found) == 1


def test_a_run_records_the_episodes_that_evaluation_plays():
    run = tiny("CartPole-v1")
    done = command("record", str(run.path), "--episodes", "6", "--out", "pole.npz", "--json")
    wanted = canter.evaluate(run, "CartPole-v1", episodes=6).returns.tolist()
    assert json.loads(done.stdout)["returns"] == wanted
    policy = run.path / "seed-0/policy.safetensors"
    assert canter.record(policy, "b.npz", episodes=6).returns.tolist() == wanted
    assert np.load("pole.npz")["rewards"].sum() == sum(wanted)


def test_a_function_of_the_users_is_recorded_and_cloned():
    Path("mine.py").write_text("def lean(x):\n    return int(x[2] + x[3] > 0)\n")
    canter.record("mine:lean", "lean.npz", env="CartPole-v1", episodes=5)
    assert train("bc", "CartPole-v1", demos="lean.npz", steps=500, hidden_sizes=32).returns[0] > 400


def test_an_endless_episode_is_cut_and_marked():
    canter.record("random", "a.npz", env=lambda: toys.Counter(0), episodes=2, max_steps=3)
    assert np.load("a.npz")["timeouts"].tolist() == [False, False, True] * 2


@pytest.mark.parametrize(
    ("policy", "out", "message"),
    [
        ("random", "taken.npz", "already exists"),
        ("random", "a.csv", r"Name an \.npz"),
        ("randm", "a.npz", "no run or policy file 'randm'"),
        (lambda _: 7, "a.npz", "7 is not an action"),
        (lambda _: 7, "a-v0", "7 is not an action"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(policy, out, message):
    Path("taken.npz").write_text("mine")
    with pytest.raises(canter.UsageError, match=message):
        canter.record(policy, out, env="CartPole-v1")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("taken.npz", "mine")]


def test_an_interruption_keeps_the_episodes_that_had_ended():
    def tiring(observation, calls=iter(range(7))):  # noqa: B008
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return 0

    with pytest.raises(KeyboardInterrupt), pytest.warns(UserWarning, match="the 2 episodes"):
        canter.record(tiring, "a.npz", env=toys.Counter)
    assert len(np.load("a.npz")["actions"]) == 6


def test_rewards_are_never_all_lost_in_silence():
    spec = open_environment(EnvSource.of(toys.Counter)).spec
    ends = np.array([0, 0, 1] * 2)
    columns = {"observations": np.ones((6, 1)), "actions": ends, "rewards": ends}
    np.savez("late.npz", **columns, terminals=0 * ends, timeouts=ends)
    with pytest.warns(UserWarning, match="steps that time out"):
        load_demos("late.npz", spec, Needs(True, True))
    np.savez("sparse.npz", **columns, terminals=ends)
    with pytest.raises(canter.UsageError, match="already 0 and 1"):
        load_demos("sparse.npz", spec, Needs(True, True), None, 15)
