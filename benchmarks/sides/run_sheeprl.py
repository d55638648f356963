"""SheepRL's DreamerV3 of the Nature paper, through its own command line, without logs or videos."""

import os
import sys
from typing import Any

import job

task = job.read()
settings = task["settings"]

import gymnasium  # noqa: E402
from sheeprl.cli import run  # noqa: E402

taken = 0
original = gymnasium.vector.SyncVectorEnv.step


def step(envs: Any, actions: Any) -> Any:
    global taken
    taken += envs.num_envs
    if taken > settings["warmup_steps"] + 4 * settings["update_every"]:  # It has compiled by then.
        job.mark(taken)
    return original(envs, actions)


gymnasium.vector.SyncVectorEnv.step = step
overrides = {
    "exp": "dreamer_v3_5",
    "algo": f"dreamer_v3_5_{settings['preset'].removeprefix('v3-').upper()}",
    "env": "gym",
    "env.id": settings["env"],
    "env.num_envs": settings["num_envs"],
    "env.sync_env": True,
    "env.capture_video": False,
    "algo.total_steps": settings["steps"],
    "algo.learning_starts": settings["warmup_steps"],
    "algo.replay_ratio": 1 / settings["update_every"],
    "algo.per_rank_batch_size": settings["batch_size"],
    "algo.per_rank_sequence_length": settings["window_length"],
    "algo.cnn_keys.encoder": [],
    "algo.mlp_keys.encoder": "[state]",
    "algo.run_test": False,
    "algo.compile.enabled": task.get("compiled", False),
    "buffer.size": settings["replay_capacity"],
    "buffer.memmap": False,
    "checkpoint.every": 0,
    "checkpoint.save_last": False,
    "metric.log_level": 0,
    "num_threads": task.get("threads") or len(os.sched_getaffinity(0)),
}
sys.argv[1:] = [f"{name}={value}" for name, value in overrides.items()]
run()
