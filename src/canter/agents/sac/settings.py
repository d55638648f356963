"""Settings of soft actor-critic."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from canter.agents.replay.settings import Mixing, Replaying, check_continuous
from canter.demos.settings import Needs
from canter.settings import setting

if TYPE_CHECKING:
    from canter.agents.protocol import Agent
    from canter.data.replay import Demos
    from canter.spaces import EnvSpec


@dataclass(frozen=True, kw_only=True)
class SAC(Mixing, Replaying):
    """Soft actor-critic: for continuous actions, when the environment's steps are costly."""

    search_space: ClassVar[Mapping[str, Any]] = {
        **Replaying.search_space,
        "learning_rate": {"low": 1e-4, "high": 3e-3, "log": True},
        "target_rate": {"low": 0.002, "high": 0.05, "log": True},
    }

    prioritized = False

    n_step: int = setting(1, "Rewards summed before bootstrapping.", at_least=1, at_most=100)
    learning_rate_schedule: Literal["constant", "linear", "cosine"] = setting(
        "constant", "How the learning rate falls to zero over the budget."
    )
    target_rate: float = setting(
        0.005,
        "How far the target critics move towards the critics at each step.",
        above=0,
        at_most=1,
    )
    initial_temperature: float = setting(
        0.1, "The first weight of the entropy, in typical rewards.", above=0, resumable=False
    )
    tune_temperature: bool = setting(True, "Move that weight so as to meet target_entropy.")
    target_entropy: float | None = setting(
        None, "With the bounds counted as -1 and 1. Auto: minus the action's dimensions."
    )

    @property
    def demo_needs(self) -> Needs | None:
        return Needs(transitions=True, rewards=True) if self.demos else None

    def suit(self, demos: Demos) -> Self:
        return self.with_floor(demos, self.n_step)

    def resolve(self, spec: EnvSpec, steps: int) -> Self:
        check_continuous(spec, "sac")
        pictures = any(map(self.picture, spec.observations))
        self = self.fill(
            num_envs=4,
            hidden_sizes=(256, 256),
            warmup_steps=min(1000, steps // 10),
            batch_size=16 if self.recurrent else 64 if pictures else 256,
            update_every=4 if pictures else 1,
            learning_rate=3e-4 if pictures else 1e-3,
            target_entropy=-spec.action_size,
        )
        assert self.num_envs and self.update_every
        burst = self.update_every * (1 if pictures else 8)
        return self.fill(rollout_length=max(1, burst // self.num_envs)).with_capacity(spec, steps)

    def build(self, spec: EnvSpec) -> Agent:
        from canter.agents.sac.agent import SACAgent

        return SACAgent(self, spec)
