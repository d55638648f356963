"""Settings of DQN, and how the open ones follow from the spaces and the budget."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from canter.agents.replay.settings import Replaying
from canter.errors import UsageError
from canter.settings import setting

if TYPE_CHECKING:
    from canter.agents.protocol import Agent
    from canter.spaces import EnvSpec

type Optimizer = Literal["adam", "rmsprop"]
type WeightInit = Literal["orthogonal", "fan_in", "xavier", "small", "lecun"]
type Values = Literal["scalar", "quantile", "categorical"]

MAX_ACTIONS = 2**14

NO_PARTS = {"dueling": False, "n_step": 1, "prioritized": False, "noisy": False}
PUBLISHED = {  # What the papers' settings have in common.
    **NO_PARTS,
    "num_envs": 1,
    "rollout_length": 4,
    "update_every": 4,
    "learning_rate_schedule": "constant",
    "normalize_observations": False,
    "normalize_rewards": False,
    "max_grad_norm": 0,
    "eval_deterministic": False,
}
ON_ATARI = {
    **PUBLISHED,
    "on_atari": {"repeat_action_probability": 0.0, "end_on_life_loss": True},
    "batch_size": 32,
    "replay_capacity": 10**6,
    "warmup_steps": 50_000,
    "exploration_steps": 10**6,
    "td_loss": "huber",
    "weight_init": "fan_in",
}


@dataclass(frozen=True, kw_only=True)
class QLearning(Replaying):
    """What `dqn` and `tandem` share."""

    search_space: ClassVar[Mapping[str, Any]] = {
        **Replaying.search_space,
        "learning_rate": {"low": 5e-5, "high": 3e-3, "log": True},
        "epsilon_end": {"low": 0.005, "high": 0.2, "log": True},
    }

    weight_init: WeightInit = setting(
        "fan_in",
        "How weights start. Fan_in is uniform within 1/sqrt(inputs), biases too. "
        "Small is within 0.58 of that, and lecun is a cut normal of that deviation.",
    )
    shared_bias: bool = setting(False, "Give all outputs one bias.")

    target_every: int | None = setting(
        None, "Steps between copies to the target network.", at_least=1, traced=True
    )
    td_loss: Literal["squared", "huber"] = setting("squared", "The loss on scalar values' errors.")
    huber_threshold: float = setting(1.0, "Where Huber's loss turns linear.", above=0)

    optimizer: Optimizer = setting("adam", "Rmsprop is the centred form.")
    optimizer_epsilon: float | None = setting(
        None, "Added to the optimiser's denominator; for rmsprop, inside the root.", above=0
    )
    max_grad_norm: float = setting(
        0.0, "Longer gradients are scaled to this norm. 0: never.", at_least=0, traced=False
    )

    epsilon_start: float = setting(
        1.0, "Chance of a random action during warm-up.", at_least=0, at_most=1
    )
    epsilon_end: float | None = setting(
        None, "The chance that it falls to. Auto: 0.02, or 0 if noisy.", at_least=0, at_most=1
    )
    exploration_steps: int | None = setting(
        None, "Steps that it falls over. Auto: a tenth of the budget.", at_least=1, traced=True
    )
    eval_epsilon: float = setting(
        0.01, "Chance of a random action when the saved policy samples.", at_least=0, at_most=1
    )

    dueling: bool = setting(True, "Learn a state's value and its actions' advantages apart.")
    noisy: bool = setting(False, "Explore by learned noise on the dense layers' weights.")
    noise_scale: float = setting(0.5, "The noise's first size.", above=0, resumable=False)
    prioritized: bool = setting(False, "Replay rows with large errors more often.")
    priority_exponent: float = setting(
        0.5, "How much more often. 0 is uniform.", at_least=0, at_most=2
    )
    importance_exponent: float = setting(
        0.4, "How far weights undo that at the start. It rises to 1.", at_least=0, at_most=1
    )
    atoms: int | None = setting(
        None, "Quantiles or categories of each action's value.", at_least=2, at_most=1024
    )

    def rate_for(self, optimizer: str, spec: EnvSpec) -> float:
        if self.sees_an_image(spec):
            return 2.5e-4
        return 5e-4 if any(map(self.picture, spec.observations)) else 2e-3

    def epsilon_for(self, optimizer: str) -> float:
        return 0.01 / 32 if optimizer == "adam" else 0.01 / 32**2

    def resolve(self, spec: EnvSpec, steps: int) -> Self:
        _check_actions(spec)
        image, pictures = self.sees_an_image(spec), any(map(self.picture, spec.observations))
        self = self.fill(
            num_envs=4,
            hidden_sizes=() if self.sees_one_picture(spec) else (128, 128),
            warmup_steps=min(5000 if pictures else 1000, steps // 10),
            batch_size=16 if self.recurrent else 32 if pictures else 64,
            update_every=16 if self.recurrent else 4,
            target_every=2000 if image else 1000 if pictures else 250,
            learning_rate=self.rate_for(self.optimizer, spec),
            optimizer_epsilon=self.epsilon_for(self.optimizer),
            epsilon_end=0 if self.noisy else 0.02,
            exploration_steps=max(steps // 10, 1),
        )
        assert self.num_envs and self.update_every and self.warmup_steps is not None
        burst = self.update_every * (1 if image else 4 if self.recurrent else 16)
        self = self.fill(rollout_length=max(1, min(burst // self.num_envs, 256)))
        assert self.num_envs and self.rollout_length
        self = self.with_capacity(spec, steps)
        self._warn_if_short(steps)
        return self

    def _warn_if_short(self, steps: int) -> None:
        assert self.warmup_steps is not None and self.exploration_steps
        if self.epsilon_start > 0.5 and 0 < steps - self.warmup_steps < self.exploration_steps / 2:
            warnings.warn(
                f"The budget of {steps:,} steps ends while the agent still acts mostly at random. "
                f"Raise --steps, or lower --exploration-steps from {self.exploration_steps:,}.",
                stacklevel=2,
            )


def _check_actions(spec: EnvSpec) -> None:
    if not spec.mask_parts:
        raise UsageError(
            f"Q-learning chooses among discrete actions, and this environment's are continuous: "
            f"{spec.action}. Use ppo, sac or aquadem, or make them discrete with a wrapper "
            "(--wrapper)."
        )
    if (count := math.prod(spec.mask_parts)) > MAX_ACTIONS:
        raise UsageError(
            f"Q-learning needs a value for each of the {count:,} combinations of {spec.action}, "
            f"and takes at most {MAX_ACTIONS:,}. Use ppo."
        )


@dataclass(frozen=True, kw_only=True)
class DQN(QLearning):
    """Deep Q-learning: for discrete actions, when the environment's steps are costly."""

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "plain": {**NO_PARTS, "double_q": False, "munchausen": False},
        "nature": {
            **ON_ATARI,
            "double_q": False,
            "munchausen": False,
            "optimizer": "rmsprop",
            "learning_rate": 2.5e-4,
            "target_every": 10_000,
            "epsilon_end": 0.1,
            "eval_epsilon": 0.05,
        },
        "rainbow": {
            **ON_ATARI,
            "double_q": True,
            "munchausen": False,
            "dueling": True,
            "n_step": 3,
            "prioritized": True,
            "noisy": True,
            "epsilon_start": 0,
            "value_kind": "categorical",
            "image_features": 1024,
            "learning_rate": 6.25e-5,
            "optimizer_epsilon": 1.5e-4,
            "max_grad_norm": 10,
            "target_every": 8000,
            "warmup_steps": 20_000,
            "eval_epsilon": 0.001,
        },
    }

    layer_norm: bool = setting(False, "End the first hidden layer with LayerNorm and tanh.")
    double_q: bool = setting(True, "Choose the next action by the online network.")
    value_kind: Values = setting("scalar", "Learn the mean return, or its distribution.")
    value_min: float | None = setting(
        None,
        "The lowest category, in typical rewards if those are normalised. Auto: -value_max.",
        resumable=False,
    )
    value_max: float | None = setting(
        None,
        "The highest category. Auto: 10 for pictures, else 1 / (1 - discount) up to 1000.",
        resumable=False,
    )
    munchausen: bool = setting(False, "Add the action's scaled log-probability to its reward.")
    munchausen_scale: float = setting(0.9, "The weight of that term.", at_least=0, at_most=1)
    munchausen_temperature: float = setting(0.03, "Temperature of its softmax policy.", above=0)
    munchausen_clip: float = setting(1.0, "The most that the term takes off.", at_least=0)

    def resolve(self, spec: EnvSpec, steps: int) -> Self:
        self = super().resolve(spec, steps)
        pictures = any(map(self.picture, spec.observations))
        highest = 10 if pictures else round(1 / max(1 - self.discount, 1e-3))
        self = self.fill(atoms=51 if self.value_kind == "categorical" else 32, value_max=highest)
        assert self.value_max is not None
        self = self.fill(value_min=-abs(self.value_max))
        assert self.value_min is not None and self.value_max is not None
        if self.value_min >= self.value_max:
            raise UsageError(
                f"value_min (--value-min) is {self.value_min:g}. Set it below value_max "
                f"(--value-max), which is {self.value_max:g}."
            )
        return self

    def build(self, spec: EnvSpec) -> Agent:
        from canter.agents.dqn.agent import DQNAgent

        return DQNAgent(self, spec)
