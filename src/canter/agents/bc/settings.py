"""Settings of behavioural cloning."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from canter.agents.algorithm import Algorithm, View
from canter.demos.settings import DemoSettings, Needs
from canter.nets.settings import Activation, NetworkSettings
from canter.settings import setting

if TYPE_CHECKING:
    from canter.agents.protocol import Agent
    from canter.spaces import EnvSpec


@dataclass(frozen=True, kw_only=True)
class BC(DemoSettings, NetworkSettings, Algorithm):
    """Behavioural cloning: copies demonstrations, and takes no step in the environment."""

    views: ClassVar[tuple[View, ...]] = (View("Loss on the demonstrations", ("loss",)),)
    run_defaults: ClassVar[Mapping[str, Any]] = {"steps": 10_000}
    rollout_length = 1

    activation: Activation = setting(
        "relu", "Activation of the hidden layers. Convolutions always use relu."
    )
    batch_size: int | None = setting(
        None, "Rows per gradient step or, with --recurrent, windows.", at_least=1, at_most=2**20
    )
    learning_rate: float = setting(1e-3, "Adam's step size at the start.", above=0)
    learning_rate_schedule: Literal["constant", "linear", "cosine"] = setting(
        "linear", "How the learning rate falls to zero over the budget."
    )
    window_length: int = setting(
        32,
        "With --recurrent, the rows of a window that are learned from.",
        at_least=1,
        at_most=2**12,
    )
    burn_in: int = setting(
        8, "Rows before those, which only fill the memory.", at_least=0, at_most=2**12
    )

    @property
    def offline(self) -> bool:
        return True

    @property
    def demo_needs(self) -> Needs:
        return Needs(transitions=False, rewards=False)

    def resolve(self, spec: EnvSpec, steps: int) -> Self:
        pictures = any(map(self.picture, spec.observations))
        return self.replace(num_envs=1).fill(
            hidden_sizes=() if self.sees_one_picture(spec) else (256, 256),
            batch_size=16 if self.recurrent else 32 if pictures else 256,
        )

    def build(self, spec: EnvSpec) -> Agent:
        from canter.agents.bc.agent import BCAgent

        return BCAgent(self, spec)
