"""Stable-Baselines3, sb3-contrib or SBX, with no normalisers, logs or checkpoints."""

import importlib
import time
from typing import Any

import job

work = job.read()
settings = work["settings"]

import torch  # noqa: E402
from stable_baselines3.common.callbacks import BaseCallback  # noqa: E402
from stable_baselines3.common.env_util import make_atari_env, make_vec_env  # noqa: E402
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack  # noqa: E402

MODULES = {"stable-baselines3": "stable_baselines3", "sbx-rl": "sbx", "sb3-contrib": "sb3_contrib"}


class Marks(BaseCallback):
    """The first comes after an update, in which SBX compiles. A job may end after `seconds`."""

    rollout = settings["num_envs"] * settings["rollout_length"]
    due = settings["warmup_steps"] + 2 * rollout if "warmup_steps" in settings else 1
    deadline, ended = float("inf"), False

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps >= self.due:
            job.mark(self.model.num_timesteps)
            self.due, self.deadline = float("inf"), time.time() + work.get("seconds", float("inf"))
        self.ended = time.time() > self.deadline

    def _on_step(self) -> bool:
        return not self.ended


def make_env() -> Any:
    common = {"seed": 0, "vec_env_cls": SubprocVecEnv if work.get("processes") else DummyVecEnv}
    env, count = settings["env"], settings["num_envs"]
    if not env.startswith("ALE/"):
        return make_vec_env(env, count, env_kwargs=settings.get("env_args"), **common)
    wrapper = {"terminal_on_life_loss": False}
    games = make_atari_env(
        f"ale_py:{env}", count, env_kwargs={"frameskip": 1}, wrapper_kwargs=wrapper, **common
    )
    return VecFrameStack(games, 4)


def main() -> None:
    if threads := work.get("threads"):
        torch.set_num_threads(threads)
    library, sizes = importlib.import_module(MODULES[work["library"]]), settings["hidden_sizes"]
    policy = "CnnPolicy" if work.get("pictures") or not sizes else "MlpPolicy"
    policy = "MultiInputPolicy" if settings.get("env_args", {}).get("keys") else policy
    common = {"learning_rate": settings["learning_rate"], "seed": 0, "device": "cpu"}
    if settings["algorithm"] in ("dqn", "sac"):
        ticks = settings["rollout_length"]
        if settings["algorithm"] == "dqn":
            common["target_update_interval"] = settings["target_every"]
            common["exploration_final_eps"] = settings["epsilon_end"]
        model = getattr(library, settings["algorithm"].upper())(
            policy,
            make_env(),
            train_freq=ticks,
            gradient_steps=ticks * settings["num_envs"] // settings["update_every"],
            batch_size=settings["batch_size"],
            buffer_size=settings["replay_capacity"],
            learning_starts=settings["warmup_steps"],
            policy_kwargs={"net_arch": sizes},
            **common,
        )
    elif settings["algorithm"] in ("a2c", "option-critic"):  # It has no options, so does less.
        shape = {"n_steps": settings["rollout_length"], "policy_kwargs": {"net_arch": sizes}}
        model = library.A2C(policy, make_env(), **shape, **common)
    else:
        network = {"net_arch": {"pi": sizes, "vf": sizes}}
        if settings.get("recurrent"):
            policy, network["lstm_hidden_size"] = "MlpLstmPolicy", settings["memory_size"]
        model = (library.RecurrentPPO if settings.get("recurrent") else library.PPO)(
            policy,
            make_env(),
            n_steps=settings["rollout_length"],
            n_epochs=settings["epochs"],
            batch_size=settings["minibatch_size"],
            ent_coef=settings["entropy_coef"],
            max_grad_norm=settings["max_grad_norm"],
            policy_kwargs=network,
            **common,
        )
    model.learn(settings["steps"], callback=(marks := Marks()))
    job.mark(model.num_timesteps - marks.ended * settings["num_envs"])
    model.env.close()


if __name__ == "__main__":
    main()
