import functools

import numpy as np
import pytest
import toys
from helpers import tiny, train

import canter
from canter import TrainingError


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ("reward", "a reward that is NaN"),
        ("observation", "an observation"),
        ("mask", "an action mask"),
    ],
)
def test_a_fault_is_named_with_its_step_and_the_checkpoint_is_kept(fault, named):
    with pytest.raises(TrainingError, match=f"At step 500 of seed 0, environment 0 gave {named}"):
        settings = {"num_envs": 1, "minibatch_size": 16, "checkpoint_every": 0}
        tiny(functools.partial(toys.Faulty, fault), out="run", **settings)
    policy = canter.load_policy("run")
    assert 450 < policy.origin["step"] < 500
    assert np.isfinite(canter.load_run("run").episodes()["return"]).all()


def test_a_jax_environments_nan_is_found():
    with pytest.raises(TrainingError, match=r"At step 1 .* a reward that is NaN"):
        tiny(toys.JaxCounter(reward=np.nan))


def test_an_exception_in_the_environment_keeps_its_traceback():
    with pytest.raises(ZeroDivisionError) as caught:
        tiny(lambda: toys.Faulty("exception", 100))
    assert caught.traceback[-1].name == "move"


def test_an_observation_of_the_wrong_size_is_never_broadcast():
    class Shrinking(toys.Faulty):
        observation_space = toys.Box(0, 9, (3,))

        def observe(self):
            return np.ones(1 if self.fails("size") else 3, np.float32)

    with pytest.raises(canter.UsageError, match=r"has the shape \(1,\)"):
        tiny(lambda: Shrinking("size", 100))


def test_a_run_that_cannot_fit_is_refused_before_it_starts(tmp_path):
    with pytest.raises(canter.UsageError, match="of memory"):
        train("ppo", "canter/CartPole-v1", hidden_sizes=(10**6, 10**6))
    assert not list(tmp_path.iterdir())
