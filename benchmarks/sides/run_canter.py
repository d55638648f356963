"""Canter through `canter.train`, with its normalisers, logs and checkpoints on."""

from typing import Any

import job

import canter

settings = job.read()["settings"]
taken: dict[int, int] = {}


def report(seed: int, step: int, *_: Any) -> None:
    taken[seed] = step
    if step > settings.get("warmup_steps", 0):
        job.mark(sum(taken.values()))


canter.train(out="run", callback=report, **settings)
job.mark(sum(taken.values()))  # After the last checkpoint.
