"""Plays either side's policy on the same episodes, while that side's clock stands still."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

JOB, VERDICT = json.loads(sys.argv[1]), Path(sys.argv[2])
FIRST_SEED = 10**6
GLANCE, EPISODES = 3, 30  # A policy that is far off at a glance plays no more.
FINAL_EPISODES = 50

Act = Callable[[Any, Any], Any]  # From a batch's observations and info to the best actions.


class Judge:
    def __init__(self, make_env: Callable[[], gymnasium.Env]) -> None:
        self._make_env, self._paused = make_env, 0.0
        self._deadline = time.time() + JOB.get("patience", np.inf)
        self._envs: dict[int, Any] = {}

    def _mean(self, act: Act, count: int) -> float:
        if count not in self._envs:
            self._envs[count] = gymnasium.vector.SyncVectorEnv([self._make_env] * count)
        observation, info = self._envs[count].reset(seed=FIRST_SEED * count)
        returns, playing = np.zeros(count), np.ones(count, bool)
        while playing.any():
            observation, reward, *ended, info = self._envs[count].step(act(observation, info))
            returns += playing * reward
            playing &= ~np.logical_or(*ended)
        return float(returns.mean())

    def ends(self, act: Act, step: int, last: bool) -> bool:
        """Whether it passed the threshold or ran out of time. Without one, the `last` plays."""
        began, goal = time.time(), JOB.get("threshold")
        if goal is None:
            score, passed = self._mean(act, FINAL_EPISODES) if last else None, False
        else:
            score = self._mean(act, GLANCE)
            near = score >= goal - abs(goal) / 2
            passed = near and (score := self._mean(act, EPISODES)) >= goal
        found = {"step": step, "return": score, "passed": passed}
        VERDICT.write_text(json.dumps(found | {"clock": began - self._paused}))
        self._paused += time.time() - began
        return passed or time.time() - self._paused > self._deadline
