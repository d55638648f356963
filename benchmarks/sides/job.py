"""The work that every side of a race does, and how a side reports its progress."""

import json
import os
import sys
import time
from typing import Any

MARKS = sys.argv[-1]
WORK = {  # As `canter.train` takes it. A job's own settings beat these.
    "ppo": {
        "num_envs": 16,
        "rollout_length": 128,
        "epochs": 4,
        "minibatch_size": 512,
        "hidden_sizes": [64, 64],
        "memory_size": 64,
        "learning_rate": 3e-4,
        "entropy_coef": 0.01,
        "max_grad_norm": 0.5,
    },
    "dqn": {
        "preset": "plain",
        "num_envs": 4,
        "rollout_length": 16,
        "update_every": 4,
        "batch_size": 64,
        "replay_capacity": 100_000,
        "warmup_steps": 1000,
        "target_every": 500,
        "hidden_sizes": [64, 64],
        "learning_rate": 1e-3,
        "epsilon_end": 0.05,
    },
}
WORK["dreamer"] = {  # With a preset of V3, these are its own, but for a smaller replay.
    "num_envs": 16,
    "update_every": 32,
    "batch_size": 16,
    "window_length": 64,
    "warmup_steps": 1280,
    "replay_capacity": 20_000,
    "log_every": 64,
}
WORK["option-critic"] = {
    "num_options": 8,
    "num_envs": 16,
    "rollout_length": 8,
    "hidden_sizes": [64, 64],
    "learning_rate": 2e-3,
}
WORK["sac"] = {
    "num_envs": 1,
    "rollout_length": 1,
    "update_every": 1,
    "batch_size": 256,
    "replay_capacity": 100_000,
    "warmup_steps": 100,
    "hidden_sizes": [256, 256],
    "learning_rate": 1e-3,
}
WORK["a2c"] = {k: x for k, x in WORK["option-critic"].items() if k != "num_options"}
WORK["bc"] = {"batch_size": 256, "hidden_sizes": [256, 256]}
WORK["aquadem"] = WORK["bc"] | {
    "num_envs": 8,
    "rollout_length": 1,
    "update_every": 8,
    "replay_capacity": 100_000,
    "warmup_steps": 100,
    "pretrain_steps": 1,
}
WORK["tandem"] = WORK["dqn"] | {"preset": None}


def read() -> dict[str, Any]:
    """The job on the command line. Call this before importing a library that starts threads."""
    job = json.loads(sys.argv[1])
    algorithm = job["settings"].setdefault("algorithm", "ppo")
    job["settings"] = ({} if job["settings"].pop("defaults", False) else WORK[algorithm]) | job[
        "settings"
    ]
    if job.get("pinned"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    if job.get("threads") == 1:
        os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
    return job


def mark(steps: int) -> None:
    """Reports the real environment steps so far, over all seeds."""
    with open(MARKS, "a") as file:  # noqa: PTH123
        print(time.time(), steps, file=file)
