from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pytest
from helpers import POLE, results, tiny

import canter
from canter import UsageError
from canter.settings import Settings
from canter.training.config import Config, read_toml
from canter.training.settings import RunSettings


@pytest.mark.parametrize("text", ["200000", "200_000", "2e5", "200k", "0.2M", "200K", 2e5])
def test_counts(text):
    assert RunSettings(steps=text).steps == 200_000


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"steps": "1.5"}, "steps .* takes a whole number"),
        ({"steps": "200,000"}, "takes a whole number"),
        ({"steps": 0}, "at least 1"),
        ({"discount": 99}, "at least 0 and at most 1, not 99"),
        ({"learning_rate": float("nan")}, "a finite number"),
        ({"learning_rate": True}, "a finite number"),
        ({"recurrent": "maybe"}, "true or false"),
        ({"hidden_sizes": "64,64"}, "separated by spaces"),
        ({"activation": "tan"}, "Did you mean tanh"),
        ({"learning_rat": 1}, "Did you mean learning_rate"),
        ({"gamma": 0.9}, "Did you mean discount"),
        ({"preset": "mujco"}, "Did you mean mujoco"),
        ({"algorithm": "pp0"}, "Did you mean ppo"),
        ({"seed": 2**31 - 1, "seeds": 2}, "last seed"),
    ],
)
def test_mistakes(settings, message):
    with pytest.raises(UsageError, match=message):
        Config.merge({}, {"algorithm": "ppo", "env": POLE, **settings})


def test_flags_beat_the_file_which_beats_the_preset_which_beats_the_defaults():
    stored = {"algorithm": "ppo", "env": POLE, "preset": "mujoco", "epochs": 3, "num_envs": 2}
    chosen = Config.merge(stored, {"epochs": 5}).algorithm
    assert (chosen.epochs, chosen.num_envs, chosen.rollout_length) == (5, 2, 2048)
    assert chosen.discount == 0.99


def test_a_runs_config_repeats_it():
    run = tiny("toys:Counter-v0", env_args={"length": 4}, wrappers=["toys:Tax(rate=5)"], seed=2)
    again = canter.train(config=run.path / "config.toml", progress=False)
    assert results(again, 2) == results(run, 2)
    assert again.config == run.config


def test_a_file_saved_on_windows_reads_the_same():
    Path("a.toml").write_bytes('\ufeff# café\r\nlearning-rate = 3e-4\r\nsteps = "2k"'.encode())
    assert read_toml(Path("a.toml")) == {"learning_rate": 3e-4, "steps": "2k"}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"steps = 200k", "not valid TOML.*line 1"),
        ("steps = 1".encode("utf-16"), "UTF-8"),
        (b"a_b = 1\na-b = 2", "twice"),
        (b"format_version = 99", "Upgrade Canter"),
        (b"#" * 2**21, "too large"),
    ],
    ids=range(5),
)
def test_unreadable_files(data, message):
    Path("a.toml").write_bytes(data)
    with pytest.raises(UsageError, match=message):
        read_toml(Path("a.toml"))


def test_a_typed_setting_wins_even_if_it_equals_its_default():
    given = {"algorithm": canter.PPO(clip_values=False), "env": POLE, "preset": "mujoco"}
    chosen = Config.merge({}, given).algorithm
    assert (chosen.clip_values, chosen.normalize_rewards) == (False, True)


type Side = Literal["left", "right"]
type Sides = tuple[Side, ...] | None


def test_a_setting_may_have_an_alias_for_its_type():
    @dataclass(frozen=True, kw_only=True)
    class Own(Settings):
        sides: Sides = None

    assert Own(sides="left").sides == ("left",) and Own(sides="auto").sides is None
    with pytest.raises(UsageError, match="Did you mean right"):
        Own(sides="rigt")
