"""Settings of option-critic."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from canter.agents.actor_critic.settings import ClippedUpdate
from canter.agents.algorithm import View
from canter.errors import UsageError
from canter.settings import flag, setting

if TYPE_CHECKING:
    from canter.agents.protocol import Agent
    from canter.spaces import EnvSpec


@dataclass(frozen=True, kw_only=True)
class OptionCritic(ClippedUpdate):
    """Learns options, which are policies that stop by themselves, and which one to run when."""

    search_space: ClassVar[Mapping[str, Any]] = {
        **ClippedUpdate.search_space,
        "deliberation_cost": {"low": 1e-3, "high": 0.1, "log": True},
    }

    views: ClassVar[tuple[View, ...]] = (
        View("Option use", ("option_share_*",), kind="shares"),
        View("Steps that an option lasts", ("option_length",)),
    )
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "atari": {
            "on_atari": {"repeat_action_probability": 0.0, "end_on_life_loss": True},
            "image_channels": (16, 32),
            "image_features": 256,
            "weight_init": "xavier",
            "num_envs": 16,
            "rollout_length": 30,
            "gae_lambda": 1.0,
            "termination_gain": 1.0,
            "entropy_coef": 0.01,
            "value_coef": 0.5,
            "optimizer": "rmsprop",
            "optimizer_epsilon": 0.1,
            "learning_rate": 7e-4,
            "loss_scale": 5.0,
            "max_grad_norm": 28.28,
            "clip_towers_apart": False,
            "normalize_observations": False,
            "normalize_rewards": False,
            "normalize_values": False,
            "eval_deterministic": False,
        },
    }

    num_options: int = setting(8, "How many options to learn.", at_least=1, at_most=64)
    deliberation_cost: float = setting(
        0.01,
        "What each stop of an option costs, in typical rewards. Higher makes options last longer.",
        at_least=0,
    )
    margin: float = setting(
        0.0, "A further cost that only the terminations see, and not the returns.", at_least=0
    )
    option_epsilon: float = setting(
        0.1, "Chance that a new option is drawn at random.", at_least=0, at_most=1
    )
    termination_pairing: Literal["current", "arrival"] = setting(
        "current", "Train an option's termination where it acted, or where that led."
    )
    termination_gain: float | None = setting(
        None,
        "Multiplies the terminations' logits. Under 1 they learn more slowly than the policies, "
        "which keeps one option from taking over at the start.",
        above=0,
        resumable=False,
    )
    min_segment: int = setting(
        5, "Steps after which a stop cuts a return.", at_least=1, at_most=2**20, traced=True
    )
    max_segment: int = setting(
        30, "Steps after which a return is cut anyway.", at_least=1, at_most=2**20, traced=True
    )
    update: Literal["a2c", "ppo"] = setting(
        "a2c", "One gradient step on each rollout, or ppo's epochs of clipped steps."
    )

    weight_init: Literal["orthogonal", "xavier"] = setting("orthogonal", "How weights start.")
    optimizer: Literal["rmsprop", "adam"] | None = setting(
        None, "Auto: rmsprop, or adam with --update ppo."
    )
    optimizer_epsilon: float | None = setting(  # type: ignore[assignment]
        None, "Added to the optimiser's denominator; for rmsprop, inside the root.", above=0
    )
    loss_scale: float = setting(1.0, "Multiplies the gradient before it is clipped.", above=0)
    max_grad_norm: float = setting(
        0.5, "Longer gradients are scaled to this norm. 0: never.", at_least=0
    )
    clip_mode: Literal["global", "unit"] = setting(
        "global", "Clip the whole gradient, or that of each unit's weights and of each bias."
    )
    normalize_advantages: bool | None = setting(  # type: ignore[assignment]
        None, "Standardise each rollout's advantages. Auto: with --update ppo."
    )
    normalize_rewards: bool = setting(
        True, "Learn in units of the typical reward, so the cost means the same at any scale."
    )

    @property
    def clipped(self) -> bool:
        return self.update == "ppo"

    def resolve(self, spec: EnvSpec, steps: int) -> Self:
        self = super().resolve(spec, steps)
        self = self.fill(
            optimizer="adam" if self.clipped else "rmsprop",
            normalize_advantages=self.clipped,
            termination_gain=1.0 if self.clipped else 0.1,
        )
        self = self.fill(optimizer_epsilon=1e-5 if self.optimizer == "adam" else 1e-10)
        if self.clipped:
            return self.as_ppo(spec, steps)
        for name in ("epochs", "minibatch_size", "clip_range", "clip_schedule", "clip_values"):
            if getattr(self, name) != self.fields()[name].default:
                raise UsageError(
                    f"{name} ({flag(name)}) is a setting of the clipped update. Add --update ppo, "
                    "or leave it out."
                )
        return self.fill(
            rollout_length=8,
            learning_rate=7e-4 if self.sees_an_image(spec) else 2e-3,
            entropy_coef=0.003 if spec.mask_parts else 0,
        )

    def build(self, spec: EnvSpec) -> Agent:
        from canter.agents.option_critic.agent import OptionCriticAgent

        return OptionCriticAgent(self, spec)
