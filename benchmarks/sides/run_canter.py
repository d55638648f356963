"""Canter through `canter.train`, with its normalisers, logs and checkpoints on."""

from typing import Any

import job

import canter

work = job.read()
taken: dict[int, int] = {}


def report(seed: int, step: int, *_: Any) -> None:
    taken[seed] = step
    job.mark(sum(taken.values()))


settings = {
    "num_envs": job.NUM_ENVS,
    "rollout_length": job.ROLLOUT_LENGTH,
    "epochs": job.EPOCHS,
    "minibatch_size": job.MINIBATCH_SIZE,
    "hidden_sizes": job.HIDDEN_SIZES,
    "memory_size": job.MEMORY_SIZE,
    "learning_rate": job.LEARNING_RATE,
    "entropy_coef": job.ENTROPY_COEF,
    "max_grad_norm": job.MAX_GRAD_NORM,
}
canter.train("ppo", out="run", callback=report, **settings | work["settings"])
job.mark(sum(taken.values()))  # After the last checkpoint.
