"""Settings of replay, and of mixing demonstrations into its batches."""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Self

from canter.agents.algorithm import Algorithm
from canter.demos.settings import DemoSettings
from canter.errors import UsageError
from canter.nets.settings import Activation, NetworkSettings
from canter.settings import setting

if TYPE_CHECKING:
    from canter.data.replay import Demos
    from canter.spaces import EnvSpec

MAX_CAPACITY = 10**9
USUAL_CAPACITY, USUAL_BYTES, SPARE_BYTES = 10**6, 2 * 10**9, 10**8
SPARSE_BONUS = 0.01


@dataclass(frozen=True, kw_only=True)
class Replaying(NetworkSettings, Algorithm):
    activation: Activation = setting(
        "relu", "Activation of the hidden layers. Convolutions always use relu."
    )
    replay_capacity: int | None = setting(
        None,
        "Rows kept. Auto: the budget, up to a million rows or 2 GB.",
        at_least=2,
        at_most=MAX_CAPACITY,
    )
    warmup_steps: int | None = setting(
        None, "Steps before learning starts.", at_least=0, at_most=10**9, traced=True
    )
    batch_size: int | None = setting(
        None, "Rows per gradient step or, with --recurrent, windows.", at_least=1, at_most=2**20
    )
    update_every: int | None = setting(
        None, "Steps, over all environments, per gradient step.", at_least=1, at_most=10**6
    )
    rollout_length: int | None = setting(
        None,
        "Steps per environment between bursts of gradient steps. Longer is faster.",
        at_least=1,
        at_most=2**20,
    )
    discount: float = setting(0.99, "Weight of each later step's reward.", at_least=0, at_most=1)
    normalize_rewards: bool = setting(
        True, "Learn values in units of the typical reward, so rewards may have any scale."
    )
    learning_rate: float | None = setting(None, "The optimiser's step size at the start.", above=0)
    learning_rate_schedule: Literal["constant", "linear", "cosine"] = setting(
        "linear", "How the learning rate falls to zero over the budget."
    )
    n_step: int = setting(3, "Rewards summed before bootstrapping.", at_least=1, at_most=100)
    window_length: int = setting(
        16,
        "With --recurrent, the rows of a window that are learned from.",
        at_least=1,
        at_most=2**12,
    )
    burn_in: int = setting(
        4, "Rows before those, which only refresh the stored memory.", at_least=0, at_most=2**12
    )

    @property
    def reach(self) -> tuple[int, int]:
        """The rows that a sample reads before and after its start."""
        if self.recurrent:
            return self.burn_in, self.window_length - 1 + self.n_step
        return 0, self.n_step

    def with_capacity(self, spec: EnvSpec, steps: int) -> Self:
        """The last step of `resolve`."""
        assert self.num_envs and self.rollout_length
        affordable = max(min(USUAL_CAPACITY, USUAL_BYTES // spec.frame_bytes), 1000)
        spare = min(100_000, SPARE_BYTES // spec.frame_bytes)  # For a run that is later extended.
        least = self.num_envs * (self.rollout_length + sum(self.reach) + spec.stack_size)
        self = self.fill(replay_capacity=max(min(max(steps, spare), affordable), 2 * least))
        if (self.replay_capacity or 0) < least:
            raise UsageError(
                f"replay_capacity (--replay-capacity) is {self.replay_capacity:,}, and these "
                f"settings need at least {least:,} rows. Raise it, or lower num_envs, "
                "rollout_length or n_step."
            )
        if steps <= (self.warmup_steps or 0):
            warnings.warn(
                f"The budget of {steps:,} steps ends within the warm-up of {self.warmup_steps:,}, "
                "so nothing is learned yet. Raise --steps, or lower --warmup-steps.",
                stacklevel=2,
            )
        return self


@dataclass(frozen=True, kw_only=True)
class Mixing(DemoSettings):
    demo_ratio: float = setting(
        0.25, "Share of what is learned from that is demonstrations.", at_least=0, at_most=1
    )
    demo_mixing: Literal["rows", "batches"] = setting(
        "rows", "Make them that share of each batch, or whole batches with that chance."
    )
    demo_n_step: int = setting(1, "Their own n_step, up to the replay's.", at_least=1)
    min_demo_reward: float | None = setting(
        None,
        "Raises their rewards to this. Auto: if most are 0 and none is lower, a hundredth of the "
        "highest.",
        resumable=False,
    )

    def with_floor(self, demos: Demos, n_step: int) -> Self:
        import numpy as np  # It would slow down --help.

        if self.demo_n_step > n_step:
            raise UsageError(f"demo_n_step (--demo-n-step) may be at most n_step, {n_step}.")
        rewards = np.asarray(demos.rows.reward)
        sparse = rewards.min() == 0 < np.count_nonzero(rewards) < len(demos.steps) / 2
        return self.fill(min_demo_reward=SPARSE_BONUS * float(rewards.max()) if sparse else None)


def check_continuous(spec: EnvSpec, name: str) -> None:
    from canter.spaces import Box  # NumPy would slow down --help.

    if not isinstance(spec.action, Box):
        raise UsageError(
            f"{name} is for continuous actions, and this environment's are {spec.action}. "
            "Use dqn or ppo, or bc for demonstrations."
        )
    if not spec.action.bounded:
        raise UsageError(
            f"The actions of {name} lie between two bounds, and {spec.action} has an infinite one. "
            "Give the action space finite bounds, or use ppo."
        )
