"""The work that every side of a race does, and how a side reports its progress."""

import json
import os
import sys
import time
from typing import Any

NUM_ENVS, ROLLOUT_LENGTH, EPOCHS, MINIBATCH_SIZE = 16, 128, 4, 512
HIDDEN_SIZES, MEMORY_SIZE = (64, 64), 64
LEARNING_RATE, ENTROPY_COEF, MAX_GRAD_NORM = 3e-4, 0.01, 0.5


def read() -> dict[str, Any]:
    """The job on the command line. Call this before importing a library that starts threads."""
    job = json.loads(sys.argv[1])
    if job.get("pinned"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    if job.get("threads") == 1:
        os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
    return job


def mark(steps: int) -> None:
    """Reports the real environment steps so far, over all seeds."""
    with open(sys.argv[2], "a") as file:  # noqa: PTH123
        print(time.time(), steps, file=file)
