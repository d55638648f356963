"""Settings of PPO and A2C, and how the open ones follow from the spaces and the budget."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from canter.agents.algorithm import Algorithm
from canter.errors import UsageError
from canter.nets.settings import NetworkSettings
from canter.settings import divisor_near, setting

if TYPE_CHECKING:
    from canter.agents.protocol import Agent
    from canter.spaces import EnvSpec

type Schedule = Literal["constant", "linear", "cosine"]

SHORT_BUDGET = 100_000

# Common to the published presets: one clipped gradient, and the critic in the rewards' own units.
_PUBLISHED = {"clip_towers_apart": False, "normalize_values": False, "initial_log_std": 0.0}


def _is_jointed(spec: EnvSpec) -> bool:
    """With unit noise on every joint, a body flails, and may settle for moving on its back."""
    return not spec.mask_parts and spec.action_size > 1


@dataclass(frozen=True, kw_only=True)
class ActorCritic(NetworkSettings, Algorithm):
    search_space: ClassVar[Mapping[str, Any]] = {
        **Algorithm.search_space,
        "gae_lambda": [0.8, 0.9, 0.95, 0.98, 1.0],
        "entropy_coef": {"low": 1e-5, "high": 0.05, "log": True},
    }

    rollout_length: int | None = setting(
        None, "Steps per environment between updates.", at_least=1, at_most=2**20
    )
    learning_rate: float | None = setting(None, "The optimiser's step size at the start.", above=0)
    learning_rate_schedule: Schedule = setting(
        "linear", "How the learning rate falls to zero over the budget."
    )
    discount: float = setting(0.99, "Weight of each later step's reward.", at_least=0, at_most=1)
    gae_lambda: float = setting(
        0.95, "Trace decay of the advantages. 1 gives plain returns.", at_least=0, at_most=1
    )
    entropy_coef: float | None = setting(
        None, "Weight of the entropy bonus, which keeps the policy exploring.", at_least=0
    )
    entropy_schedule: Schedule = setting("constant", "How the entropy bonus falls to zero.")
    value_coef: float = setting(0.5, "Weight of the critic's loss.", at_least=0)
    max_grad_norm: float = setting(0.5, "Longer gradients are scaled to this norm.", above=0)
    clip_towers_apart: bool = setting(
        True,
        "If actor and critic share no weights, clip each one's gradient by its own norm. "
        "They can then learn on two cores.",
    )
    optimizer_epsilon: float = setting(1e-5, "Added to the optimiser's denominator.", above=0)
    normalize_advantages: bool = setting(True, "Standardise each rollout's advantages.")
    normalize_values: bool = setting(
        True, "Have the critic predict standardised returns, so rewards may have any scale."
    )
    normalize_rewards: bool = setting(
        False, "Divide rewards by the running deviation of their discounted sum, and clip to 10."
    )
    initial_log_std: float | None = setting(
        None,
        "Log of the first noise on Box actions, whose bounds count as -1 and 1.",
        resumable=False,
    )
    aux_loss_only: bool = setting(
        False, "Drop the policy loss, and learn from the entropy bonus and the critic's loss alone."
    )

    @property
    def clipped(self) -> bool:
        """Whether the update is PPO's."""
        return False

    def resolve(self, spec: EnvSpec, steps: int) -> Self:
        return self.fill(
            num_envs=16,
            hidden_sizes=() if self.sees_one_picture(spec) else (64, 64),
            initial_log_std=-0.5 if self.clipped and _is_jointed(spec) else 0.0,
        )

    def build(self, spec: EnvSpec) -> Agent:
        from canter.agents.actor_critic.agent import ActorCriticAgent

        return ActorCriticAgent(self, spec)


@dataclass(frozen=True, kw_only=True)
class ClippedUpdate(ActorCritic):
    epochs: int | None = setting(None, "Passes over each rollout.", at_least=1, at_most=10_000)
    minibatch_size: int | None = setting(
        None,
        "Rows per gradient step. It divides num_envs x rollout_length and, with --recurrent, "
        "is a multiple of rollout_length.",
        at_least=1,
    )
    clip_range: float = setting(
        0.2, "How far an action's probability ratio may move from 1 in an update.", above=0
    )
    clip_schedule: Schedule = setting("constant", "How the clip range falls to zero.")
    clip_values: bool = setting(False, "Also hold the critic's changes within the clip range.")

    @property
    def clipped(self) -> bool:
        return True

    def as_ppo(self, spec: EnvSpec, steps: int) -> Self:
        """Fills in PPO's defaults, with a rollout and a minibatch that fit each other."""
        assert self.num_envs
        has_image, most_rows = self.sees_an_image(spec), 1024 if _is_jointed(spec) else 2048
        self = self.fill(
            rollout_length=self._choose_rollout(self.num_envs, steps, most_rows),
            epochs=4 if has_image else 8,
            learning_rate=3e-4 if has_image else 1e-3,
            entropy_coef=0.01 if spec.mask_parts else 0.0,
        )
        assert self.num_envs and self.rollout_length
        rows = self.num_envs * self.rollout_length
        unit = self.rollout_length if self.recurrent else 1
        # Continuous control needs more gradient steps than a short run would otherwise get.
        short = steps <= SHORT_BUDGET and not (spec.mask_parts or has_image or self.recurrent)
        wanted = self.minibatch_size or min(32 if short else 256, rows / 4)
        fitting = unit * divisor_near(rows // unit, wanted / unit)
        if self.minibatch_size not in (None, fitting):
            whole = f"be a multiple of rollout_length ({unit}) and " if self.recurrent else ""
            raise UsageError(
                f"minibatch_size (--minibatch-size) must {whole}divide the {rows} rows of a "
                f"rollout (num_envs {self.num_envs} x rollout_length {self.rollout_length}), and "
                f"{self.minibatch_size} does not. The nearest that does is {fitting}."
            )
        return self.fill(minibatch_size=fitting)

    def _choose_rollout(self, count: int, steps: int, most: int) -> int:
        """Rollouts of 256 to `most` rows: the longest that leaves a hundred updates."""
        rows = 256
        while rows < most and 2 * rows * 100 <= steps:
            rows *= 2
        length = max(16, 2 ** (rows // count).bit_length() // 2)
        if self.recurrent:
            length = min(length, 64)
        if size := self.minibatch_size:  # The user's minibatch has to fit.
            options = range(1, size + 1) if self.recurrent else range(1, length + size + 1)
            fitting = [
                n for n in options if n * count % size == 0 and not (self.recurrent and size % n)
            ]
            length = min(fitting, key=lambda n: max(n / length, length / n))
        return length


@dataclass(frozen=True, kw_only=True)
class PPO(ClippedUpdate):
    """Proximal policy optimisation: the first thing to try, for any kind of action."""

    search_space: ClassVar[Mapping[str, Any]] = {
        **ActorCritic.search_space,
        "clip_range": [0.1, 0.2, 0.3],
    }

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "mujoco": {
            **_PUBLISHED,
            "num_envs": 1,
            "rollout_length": 2048,
            "epochs": 10,
            "minibatch_size": 64,
            "learning_rate": 3e-4,
            "entropy_coef": 0.0,
            "clip_values": True,
            "normalize_rewards": True,
        },
        "atari": {
            **_PUBLISHED,
            "num_envs": 8,
            "rollout_length": 128,
            "epochs": 4,
            "minibatch_size": 256,
            "learning_rate": 2.5e-4,
            "clip_range": 0.1,
            "clip_values": True,
        },
    }

    def resolve(self, spec: EnvSpec, steps: int) -> Self:
        return super().resolve(spec, steps).as_ppo(spec, steps)


@dataclass(frozen=True, kw_only=True)
class A2C(ActorCritic):
    """Advantage actor-critic: one gradient step on each short rollout."""

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "classic": {
            **_PUBLISHED,
            "num_envs": 16,
            "rollout_length": 5,
            "learning_rate": 7e-4,
            "learning_rate_schedule": "constant",
            "gae_lambda": 1.0,
            "entropy_coef": 0.01,
            "normalize_observations": False,
        },
    }

    normalize_advantages: bool = setting(False, "Standardise each rollout's advantages.")

    def resolve(self, spec: EnvSpec, steps: int) -> Self:
        return (
            super()
            .resolve(spec, steps)
            .fill(
                rollout_length=8, learning_rate=1e-3, entropy_coef=0.001 if spec.mask_parts else 0
            )
        )
