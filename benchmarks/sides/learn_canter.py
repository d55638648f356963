"""Canter's default PPO, until the judge is content or the budget ends."""

from typing import Any

import gymnasium
from judge import JOB, Judge

import canter

judge = Judge(lambda: gymnasium.make(JOB["env"]))


def judged(seed: int, step: int, metrics: Any, policy: Any) -> bool:
    def act(observation: Any, info: Any) -> Any:
        masks = info.get("action_mask")
        return policy.predict(observation, deterministic=True, action_masks=masks)[0]

    return judge.ends(act, step, last=step >= JOB["steps"])


given = {name: JOB[name] for name in ("steps", "seed", "observation_keys") if name in JOB}
canter.train("ppo", JOB["env"], log_every=JOB.get("every"), callback=judged, out="run", **given)
