"""The settings half of an agent."""

import abc
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

from canter.settings import Settings, setting

if TYPE_CHECKING:
    from canter.agents.protocol import Agent
    from canter.data.replay import Demos
    from canter.demos.settings import Needs
    from canter.spaces import EnvSpec

# These follow from a run's own budget and data.
_PACED = {
    *("num_envs", "rollout_length", "epochs", "minibatch_size", "update_every", "target_every"),
    *("replay_capacity", "passive_replay_capacity", "warmup_steps", "exploration_steps"),
    *("fork_at", "groundhog_every", "demos", "demo_reward_threshold", "min_demo_reward"),
}


class View(NamedTuple):
    """A chart of an agent's own, for reports."""

    title: str
    columns: tuple[str, ...] = ()  # Of the log. A * stands for any text.
    log: Literal["metrics", "evals", "pretraining"] = "metrics"
    kind: Literal["lines", "shares", "predictions"] = "lines"  # The last is of a world model.


@dataclass(frozen=True, kw_only=True)
class Algorithm(Settings, abc.ABC):
    """An algorithm's settings. Each field is also a flag, a TOML key and a keyword of `train`.

    Unless `setting` is told otherwise, floats are inputs of the compiled program: changing one
    compiles nothing, and is allowed on `resume`. Everything else fixes the program. None means
    that `resolve` chooses.
    """

    # A preset may also hold settings of the run and, under "on_atari", those that only games get.
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    run_defaults: ClassVar[Mapping[str, Any]] = {}  # Where those of `RunSettings` do not suit.
    other_policies: ClassVar[tuple[str, ...]] = ()  # Each is saved and evaluated too.
    views: ClassVar[tuple[View, ...]] = ()
    # What a sweep searches by default. Traced numbers alone let its trials share a program.
    search_space: ClassVar[Mapping[str, Any]] = {
        "learning_rate": {"low": 1e-4, "high": 1e-2, "log": True},
        "discount": [0.9, 0.95, 0.98, 0.99, 0.995, 0.999],
    }

    num_envs: int | None = setting(
        None, "Parallel environments per seed.", at_least=1, at_most=2**20
    )

    @classmethod
    def carried_over(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Of an earlier run's settings, those that fine-tuning starts from."""
        return {name: value for name, value in settings.items() if name not in _PACED}

    @property
    def offline(self) -> bool:
        """Whether it never steps an environment. Its steps are then gradient steps."""
        return False

    @property
    def demo_needs(self) -> Needs | None:
        """What it reads of the setting `demos`, if it is to read them at all."""
        return None

    def suit(self, demos: Demos) -> Self:
        """After `resolve`, fills in what follows from the demonstrations."""
        return self

    def resolve(self, spec: EnvSpec, steps: int) -> Self:
        """Fills in what was left open, from the spaces and the budget alone."""
        return self.replace(num_envs=self.num_envs or 16)

    @abc.abstractmethod
    def build(self, spec: EnvSpec) -> Agent:
        """The agent for these resolved settings."""
