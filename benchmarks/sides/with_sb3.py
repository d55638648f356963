"""Canter's policies beside Stable-Baselines3's, in one process."""

import tempfile
import timeit

import gymnasium
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import canter

CALLS = 2000


def microseconds(call: object) -> float:
    return min(timeit.repeat(call, number=CALLS, repeat=2)) / CALLS * 1e6


def act(env: str, folder: str) -> None:
    policy = canter.train("ppo", env, steps=5000, out=f"{folder}/{env}", progress=False).policy()
    model, observation = (
        stable_baselines3.PPO("MlpPolicy", env, device="cpu"),
        gymnasium.make(env).reset()[0],
    )
    mine, theirs, most = [], [], torch.get_num_threads()
    for threads in (most, 1) * 5:  # In turn, since the machine's speed drifts.
        torch.set_num_threads(threads)
        mine.append(microseconds(lambda: policy.act(observation)))
        theirs.append(microseconds(lambda: model.predict(observation, deterministic=True)))
    torch.set_num_threads(most)
    ours = min(mine)
    print(
        f"| One action, `{env}` | {ours:.0f} µs | {min(theirs):.0f} µs by `predict` "
        f"| **{min(theirs) / ours:.1f}x** |"
    )


def evaluate(folder: str) -> None:
    """A task that needs memory, in four environments whose episodes end at different times."""
    env = "canter/CartPoleNoVel-v1"
    policy = canter.train(
        "ppo", env, steps=12_000, recurrent=True, out=f"{folder}/memory", progress=False
    ).policy()
    envs = make_vec_env(lambda: gymnasium.make(env), 4, seed=0)
    theirs = evaluate_policy(policy, envs, 200, return_episode_rewards=True)[0]
    ours = canter.evaluate(policy, episodes=200).returns
    error = np.hypot(np.std(theirs), ours.std()) / 200**0.5
    assert abs(np.mean(theirs) - ours.mean()) <= 4 * error
    print(
        f"| A recurrent policy's return | {ours.mean():.0f} "
        f"| {np.mean(theirs):.0f} by `evaluate_policy` | ±{error:.0f} |"
    )


with tempfile.TemporaryDirectory() as temporary:
    act("CartPole-v1", temporary)
    act("Pendulum-v1", temporary)
    evaluate(temporary)
