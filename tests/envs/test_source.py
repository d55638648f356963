import gymnasium
import pytest
import toys
from gymnasium.spaces import Dict, Discrete
from helpers import POLE, spy_on, tiny

import canter
from canter.envs.source import EnvSource, parse_args


def test_arguments_are_literals_or_words():
    texts = ["a=900", "b = 1e-3", "c=false", "d=hard", "e='7'", "f=[1, 2]", "g=None", "h=x=y"]
    wanted = [900, 0.001, False, "hard", "7", [1, 2], None, "x=y"]
    assert list(parse_args(texts).values()) == wanted


def test_logged_returns_are_those_that_leave_the_last_wrapper():
    wrappers = ["toys:Tax(rate=5)", lambda env: gymnasium.wrappers.TransformReward(env, abs)]
    run = spy_on("toys:Counter-v0", env_args={"length": 2}, wrappers=wrappers)[0]
    assert set(run.episodes()["return"]) == {8}
    env = run.make_env()
    env.reset()
    assert env.step(env.action_space.sample())[1] == 4


def test_observation_keys_pick_entries_also_for_the_policy():
    run = tiny(toys.Mission, observation_keys=["side"])
    assert run.policy().act({"side": 1, "mission": "go"})[0] in (0, 1)
    assert 0 <= run.returns[0] <= 1


class DictActions(toys.Counter):
    action_space = Dict(a=Discrete(2))


SHARED = toys.Counter()


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPol-v1", {}, "Did you mean CartPole-v1"),
        ("canter/Cartpole-v1", {}, "Did you mean canter/CartPole-v1"),
        ("Zebra-v0", {}, "my_module:Zebra-v0"),
        ("absent:Zebra-v0", {}, "no module 'absent'"),
        ("toys.py:Counter-v0", {}, "without a folder or '.py'"),
        (toys.Counter(), {}, "a function that makes one"),
        (lambda: 3, {}, "returned 3"),
        (lambda: SHARED, {}, "the same environment each time"),
        (toys.Mission, {}, "--observation-keys side"),
        (toys.Mission, {"observation_keys": ["sid"]}, "Did you mean side"),
        (DictActions, {}, "action space Dict.* is not supported"),
        ("toys:Counter-v0", {"env_args": {"lenght": 2}}, "arguments do not fit.*lenght"),
        ("toys:Counter-v0", {"env_args": ["length"]}, "name=value"),
        ("toys:Counter-v0", {"env_args": ["length=open('x', 'w')"]}, "not a literal"),
        ("toys:Counter-v0", {"wrappers": ["toys:Tax(rate=exit())"]}, "literal values only"),
        ("toys:Counter-v0", {"wrappers": ["toys:Tx"]}, "Did you mean Tax"),
        (POLE, {"env_workers": 2}, "Leave the setting out"),
    ],
)
def test_mistakes_are_named_and_leave_no_run(env, settings, message, tmp_path):
    with pytest.raises(canter.UsageError, match=message):
        tiny(env, out="run", **settings)
    assert not list(tmp_path.iterdir())


def test_a_jax_environments_version_may_be_left_out():
    assert EnvSource.of("canter/CartPole").env == POLE


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "runs").touch()
    with pytest.raises(canter.UsageError, match="Choose a folder with --out"):
        tiny()
