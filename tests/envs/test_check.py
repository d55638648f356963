import numpy as np
import pytest
import toys
from gymnasium.spaces import Box
from helpers import POLE

import canter


def altered(base=toys.Lottery, **members):
    return type("Altered", (base,), members)


def stepping(*values):
    return altered(step=lambda self, action: (self.observe(), *values))


class Remembering(toys.Counter):
    episodes = 0

    def start(self):
        self.episodes += 1

    def move(self, action):
        return self.episodes, False, self.time == 3


class Sharing(toys.Counter):
    def start(self):
        Sharing.total = 0

    def move(self, action):
        Sharing.total += 1
        return Sharing.total, False, self.time == 3


@pytest.mark.parametrize("env", ["CartPole-v1", "Taxi-v4", POLE, "shop:Shop-v0"])
def test_a_sound_environment_passes_and_is_timed(env):
    report = canter.check(env)
    assert (report.errors, report.warnings) == ([], [])
    assert f"{report.steps_per_second:,.0f} steps/s" in str(report)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (stepping(1.0, False, {}), "single `done` flag"),
        (stepping(None, False, False, {}), "reward = None"),
        (altered(reset=lambda self, seed: np.ones(1)), "must return (observation, info)"),
        (altered(reset=lambda self: (np.ones(1), {})), "super().reset(seed=seed)"),
        (altered(observation_space=Box(0, 1, (2,))), "has the shape (1,)"),
        (altered(observation_space=Box(2, 3, (1,))), "outside the bounds"),
        (altered(observation_space=None), "Set self.observation_space"),
        (altered(toys.Shifted, observe=lambda self: 12), "outside its space"),
        (lambda: toys.Faulty("reward"), "reward at step"),
        (lambda: toys.Faulty("observation"), "NaN"),
        (lambda: toys.Faulty("mask"), "allows nothing"),
        (altered(info=lambda self: {"action_mask": [1, 1, 1]}), "has 3 entries"),
        (altered(info=lambda self: {"action_mask": [1, 1]} if self.time else {}), "at some steps"),
    ],
)
def test_errors(env, message):
    report = canter.check(env)
    assert not report.ok
    assert message in report.errors[0]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (lambda: toys.Counter(length=0), "No episode ended"),
        (toys.Counter, "return truncated=True"),
        (lambda: toys.Counter(reuse=True), "reuses the array"),
        (lambda: toys.Steady(reward=0), "Every reward"),
        (toys.Steady, "never changed"),
        (toys.Unseeded, "a different episode"),
        (Remembering, "depends on those before it"),
        (Sharing, "affect each other"),
        (altered(observe=lambda self: np.array([self.ticket])), "dtype float64"),
        (lambda: toys.Bounded(high=(np.inf, 1)), "unbounded"),
    ],
)
def test_warnings(env, message):
    report = canter.check(env)
    assert report.ok
    assert message in "\n".join(report.warnings)
