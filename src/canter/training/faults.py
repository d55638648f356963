"""Finds the first thing that went wrong in a chunk, and says where it came from."""

import numpy as np

from canter.envs.records import EMPTY_MASK as EMPTY_MASK_TEXT
from canter.errors import Diverged, TrainingError
from canter.training.loop import BAD_OBSERVATION, EMPTY_MASK, FIRST, Trace

KEPT = "The last good checkpoint is kept."


def diverged(what: str, seed: int, step: int) -> TrainingError:
    return TrainingError(
        f"Learning diverged by step {step:,} of seed {seed}: {what} became NaN or infinite. "
        "Lower --learning-rate, keep the normalisers on, and keep rewards and observations under "
        f"1e15. {KEPT}"
    )


def _real_steps(flags: np.ndarray) -> int:
    return int(np.count_nonzero(~flags & FIRST))


def raise_first(trace: Trace, raised: BaseException | None, seed: int, step: int) -> None:
    """`trace` starts at `step`, and `raised` is what stalled the environments, if anything."""
    if not trace.updates:
        return
    # A chunk stops at a fault, so only its last update can hold one.
    flags, rewards = trace.flags[-1].ravel(), trace.rewards[-1].ravel()
    metrics = trace.metrics[-1, 0]
    bad = (flags >= BAD_OBSERVATION) | (~np.isfinite(rewards) & (raised is None))
    if not (bad.any() or raised or not np.isfinite(metrics).all()):
        return
    step += _real_steps(trace.flags[:-1])
    if bad.any():
        row = int(bad.argmax())
        if flags[row] & BAD_OBSERVATION:
            what = "an observation that is NaN, infinite or outside its Discrete space. Correct it."
        elif flags[row] & EMPTY_MASK:
            what = EMPTY_MASK_TEXT
        else:
            value = "NaN" if np.isnan(rewards[row]) else "infinite in float32"
            what = f"a reward that is {value}. Correct how it computes rewards."
        step += _real_steps(flags[: row + 1])
        raise TrainingError(
            f"At step {step:,} of seed {seed}, environment {row % trace.flags.shape[-1]} gave "
            f"{what} {KEPT}"
        )
    if isinstance(raised, Diverged):
        raise diverged(raised.what, seed, step)
    if raised:
        raise raised
    names = [
        name for name, value in zip(trace.names, metrics, strict=False) if not np.isfinite(value)
    ]
    raise diverged(", ".join(names), seed, step + _real_steps(flags))
