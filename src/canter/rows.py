"""The data that flows from environments to agents: one row per observation.

An episode's final observation has a row of its own, and the next tick resets. The transition
from that row to the reset is not a real step: nothing may learn from it or count it.
"""

from typing import Any, NamedTuple

import numpy as np

from canter.spaces import Array, EnvSpec


class TimeStep(NamedTuple):
    """What environments show at one tick. Every array has leading batch axes."""

    observation: tuple[Array, ...]
    mask: Array | None  # Allowed actions, if the environment has masks.
    reward: Array  # Received on arriving here; zero at `first`.
    first: Array  # An episode starts here.
    last: Array  # An episode ends here, and the next tick resets.
    terminal: Array  # No future reward follows. A time limit is `last` without `terminal`.
    info: Array | None = None  # The spec's logged fields, NaN where absent. The loop removes it.


class Rollout(NamedTuple):
    """T ticks of N environments. The last row is also the next rollout's first."""

    rows: TimeStep  # [T + 1, N, ...]
    action: Array  # [T, N, action_size]; `action[t]` leads from row t to row t + 1.
    extras: Any  # [T, N, ...]; whatever the agent attached when it acted.
    memory: Array  # [N, memory_size]; the memory that row 0 was seen with.

    @property
    def real(self) -> Array:
        """[T, N]: which transitions are environment steps, as opposed to resets."""
        return ~self.rows.last[:-1]


def before_start(spec: EnvSpec, count: int) -> TimeStep:
    """Empty rows marked `last`, so that the first tick resets every environment."""
    spaces = [entry.space for entry in spec.observations]
    return TimeStep(
        observation=tuple(np.zeros((count, *s.shape), s.stored_dtype) for s in spaces),
        mask=np.ones((count, spec.mask_size), bool) if spec.masked else None,
        reward=np.zeros(count, np.float32),
        first=np.zeros(count, bool),
        last=np.ones(count, bool),
        terminal=np.zeros(count, bool),
    )
