"""Stable-Baselines3's PPO, until the judge is content or the budget ends."""

from typing import Any

import gymnasium
import torch
from gymnasium.wrappers import FilterObservation, FlattenObservation
from judge import JOB, Judge
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

torch.set_num_threads(1)  # Its fastest for networks of these sizes.
settings = dict(JOB.get("zoo", {}))


def make_env() -> gymnasium.Env:
    env = gymnasium.make(JOB["env"])
    if keys := JOB.get("observation_keys"):
        return FlattenObservation(FilterObservation(env, keys))
    return env


envs = make_vec_env(make_env, settings.pop("n_envs", 1), seed=JOB["seed"])
if normalized := settings.pop("normalize", False):
    envs = VecNormalize(envs, gamma=settings.get("gamma", 0.99))
for name in settings.pop("falling", ()):
    settings[name] = lambda left, start=settings[name]: left * start
if settings.pop("wide", False):
    settings["policy_kwargs"] = {
        "net_arch": {"pi": [256, 256], "vf": [256, 256]},
        "activation_fn": torch.nn.ReLU,
        "log_std_init": -2,
        "ortho_init": False,
    }
model = PPO("MlpPolicy", envs, seed=JOB["seed"], device="cpu", **settings)
judge = Judge(make_env)


def act(observation: Any, info: Any) -> Any:
    seen = envs.normalize_obs(observation) if normalized else observation
    return model.predict(seen, deterministic=True)[0]


class Judged(BaseCallback):
    due, ended = JOB.get("every", JOB["steps"]), False

    def _on_rollout_start(self) -> None:
        if (step := self.model.num_timesteps) >= self.due:
            self.due = (step // JOB["every"] + 1) * JOB["every"]
            self.ended = judge.ends(act, step, last=False)

    def _on_step(self) -> bool:
        return not self.ended


model.learn(JOB["steps"], callback=(judged := Judged()))
if not judged.ended:
    judge.ends(act, model.num_timesteps, last=True)
