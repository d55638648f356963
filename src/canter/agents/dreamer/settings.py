"""Settings of Dreamer. The defaults are DreamerV3's rules, at a size that suits a CPU."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from canter.agents.algorithm import Algorithm, View
from canter.agents.dreamer.presets import PRESETS
from canter.errors import UsageError
from canter.nets.settings import Activation, ObservationSettings
from canter.settings import setting

if TYPE_CHECKING:
    from canter.agents.protocol import Agent
    from canter.spaces import EnvSpec

USUAL_CAPACITY, SPARE_BYTES = 5 * 10**6, 3 * 10**7


def _count(default: int | None, help: str, at_least: int = 1, at_most: int = 2**16) -> Any:
    return setting(default, help, at_least=at_least, at_most=at_most)


@dataclass(frozen=True, kw_only=True)
class ModelSettings(ObservationSettings):
    """The networks, and the world model's loss."""

    memory_size: int | None = _count(None, "Units of the recurrent state.")
    hidden_sizes: tuple[int, ...] | None = setting(
        None,
        "Hidden layers of the actor, the critic and the decoder. The others take the first width.",
        at_least=1,
        at_most=2**16,
    )
    encoder_layers: int = _count(1, "Hidden layers over vector observations.", 0, 16)
    prior_layers: int = _count(2, "Hidden layers that predict the latents.", 0, 16)
    posterior_layers: int = _count(1, "Hidden layers that infer the latents.", 1, 16)
    head_layers: int = _count(1, "Hidden layers that predict rewards, endings and masks.", 0, 16)
    activation: Activation = setting("silu", "Activation of the hidden layers.")
    rms_norm: bool = setting(True, "Normalise each hidden layer by its root mean square.")
    core: Literal["block", "gru"] = setting("block", "The recurrent cell: V3's, or a plain GRU.")
    blocks: int = _count(1, "Parts of the block core's state, each with weights of its own.")
    grid_channels: tuple[int, ...] = setting(
        (), "Channels of each 3x3 convolution over a grid. None reads it as a vector.", at_least=1
    )
    image_network: Literal["patches", "pooled"] = setting(
        "patches", "Over images: convolutions that do not overlap, or V3's far slower 5x5 ones."
    )
    image_depth: int = _count(8, "Sets the channels of the convolutions over images.", 1, 1024)

    latent_kind: Literal["categorical", "gaussian"] = setting(
        "categorical", "The distribution of each latent variable."
    )
    latents: int | None = _count(None, "Latent variables.", 1, 256)
    classes: int | None = _count(None, "Values of a categorical one.", 2, 256)
    unimix: float = setting(
        0.01, "The share of its distribution that is uniform.", at_least=0, at_most=1, traced=False
    )
    std_activation: Literal["softplus", "sigmoid", "sigmoid2"] = setting(
        "sigmoid2", "Gives a Gaussian latent's deviation. Sigmoid2 is 2 sigmoid(x / 2)."
    )
    min_std: float = setting(
        0.1, "Added to the deviations of latents and rewards.", above=0, traced=False
    )

    kl_prior_weight: float = setting(1.0, "Moves the prior to the posterior.", at_least=0)
    kl_posterior_weight: float = setting(0.1, "Moves the posterior to the prior.", at_least=0)
    kl_base_weight: float = setting(
        0.0, "Moves the posterior to a uniform or standard distribution.", at_least=0
    )
    free_nats: float | None = setting(
        None, "The first two cost nothing below this. Auto: 0.1, or 1 with a picture.", at_least=0
    )
    observation_weight: float = setting(1.0, "Weight of the observation's loss.", at_least=0)
    reward_weight: float = setting(1.0, "Weight of the reward's loss.", at_least=0)
    continue_weight: float = setting(1.0, "Weight of the loss on endings.", at_least=0)
    recall_weight: float | None = setting(
        None,
        "Trains the memory to keep past surprises. Auto: 0.1, or 0 with a grid or an image.",
        at_least=0,
        traced=False,
    )
    recall_decay: float = setting(
        0.95, "How a surprise fades with each step.", at_least=0, at_most=1
    )
    binary_observations: bool | None = setting(
        None, "Decode every Box as zeros and ones, or none. Auto: those whose dtype is bool."
    )
    symlog: bool = setting(
        True, "Compress numbers by symlog and take squared errors, not a unit Gaussian's loss."
    )
    two_hot: bool = setting(True, "Predict rewards and values as shares of bins.")
    bins: int = _count(63, "Their number, which is odd.", 3, 4095)
    bin_limit: float | None = setting(
        None,
        "The symlog of the highest bin. Auto: 20, or less if rewards are normalised.",
        above=0,
        at_most=40,
        traced=False,
    )
    learn_reward_variance: bool = setting(False, "Without bins, also predict a reward's deviation.")
    normalize_rewards: bool = setting(
        True, "Learn in units of the typical reward, so rewards may have any scale."
    )
    heads_read: Literal["arrival", "departure"] = setting(
        "arrival",
        "Predict a step's reward and ending from the state that it reaches, as V3 does, or from "
        "the latents before it and the memory after it, as V2 does.",
    )

    @property
    def units(self) -> int:
        assert self.hidden_sizes
        return self.hidden_sizes[0]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden_sizes == ():
            raise UsageError("hidden_sizes (--hidden-sizes) needs at least one width, such as 128.")
        if self.bins % 2 == 0:
            raise UsageError(
                f"bins (--bins) must be odd, so that one is zero. Use {self.bins + 1}."
            )
        if self.learn_reward_variance and self.two_hot:
            raise UsageError(
                "learn_reward_variance (--learn-reward-variance) is for Gaussian rewards. "
                "Add --no-two-hot, or leave it out."
            )


@dataclass(frozen=True, kw_only=True)
class Dreamer(ModelSettings, Algorithm):
    """Learns a world model and practises inside it: for environments whose steps are expensive."""

    search_space: ClassVar[Mapping[str, Any]] = {
        **Algorithm.search_space,
        "learning_rate": {"low": 4e-5, "high": 3e-3, "log": True},
        "entropy_coef": {"low": 1e-4, "high": 0.03, "log": True},
    }

    views: ClassVar[tuple[View, ...]] = (
        View("Errors of the world model", ("observation_loss", "reward_loss", "continue_loss")),
        View("Predictions beside what happened", kind="predictions"),
    )
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = PRESETS

    replay_capacity: int | None = _count(
        None, "Rows kept. Auto: the budget, up to 5M rows or replay_gigabytes.", 2, 10**9
    )
    replay_gigabytes: float = setting(
        1.0, "The most that an automatic capacity takes. 0: no limit.", at_least=0, traced=False
    )
    warmup_steps: int | None = setting(
        None, "Random steps before learning starts.", at_least=0, at_most=10**9, traced=True
    )
    update_every: int = _count(4, "Steps, over all environments, per gradient step.", 1, 10**6)
    rollout_length: int | None = _count(
        None, "Steps per environment between bursts of gradient steps."
    )
    batch_size: int = _count(16, "Windows per gradient step.")
    window_length: int = _count(16, "Rows of a window.", 2, 2**12)
    carry_memory: bool = setting(
        True,
        "Windows start from stored memory and cross episodes. Otherwise they start blank, and "
        "the model learns up to their first ending.",
    )
    fresh_first: bool = setting(True, "Replay each new window once before drawing old ones.")
    favor_endings: bool = setting(False, "Move a window back until its first ending closes it.")

    imagined_rows: int | None = _count(
        4, "Imagination starts from this many of each window's last rows. Auto: all.", 2, 2**12
    )
    horizon: int = _count(15, "Imagined steps from each start.", 1, 2**10)
    discount: float = setting(1 - 1 / 333, "Weight of each later reward.", above=0, at_most=1)
    return_lambda: float = setting(0.95, "The lambda of the returns.", at_least=0, at_most=1)
    bootstrap_from: Literal["online", "target"] = setting(
        "online", "The critic that completes returns, and is the actor's baseline."
    )
    target_every: int = setting(
        1, "Steps between moves of the target critic.", at_least=1, traced=True
    )
    target_rate: float = setting(0.02, "How far it moves. 1 copies.", above=0, at_most=1)
    target_weight: float = setting(1.0, "Holds the critic near its target.", at_least=0)
    replay_value_weight: float = setting(
        0.3, "Weight of the critic's loss on real steps. 0: none.", at_least=0, traced=False
    )
    normalize_returns: bool = setting(
        True, "Divide advantages by the range of the middle 90% of returns, if it is over 1."
    )
    policy_weight: float = setting(1.0, "Weight of the policy gradient.", at_least=0)
    entropy_coef: float | None = setting(
        None, "The bonus for a varied policy. Auto: 0.003, or 0.01 with a picture.", at_least=0
    )
    actor_output_scale: float = setting(
        0.01, "Scales the actor's last weights at the start.", at_least=0, traced=False
    )

    optimizer: Literal["laprop", "adam"] = setting(
        "laprop", "Laprop normalises each gradient before it adds momentum."
    )
    learning_rate: float = setting(1e-3, "The optimiser's step size.", above=0)
    actor_learning_rate: float | None = setting(None, "Auto: learning_rate.", above=0)
    critic_learning_rate: float | None = setting(None, "Auto: learning_rate.", above=0)
    learning_rate_schedule: Literal["constant", "linear", "cosine"] = setting(
        "linear", "How the rates fall to zero over the budget."
    )
    learning_rate_warmup: int = setting(
        100, "Gradient steps over which the rates rise from zero.", at_least=0, traced=True
    )
    optimizer_epsilon: float = setting(1e-20, "Added to the optimiser's denominator.", above=0)
    weight_decay: float = setting(
        0.0, "The share of every weight that each step removes.", at_least=0, at_most=1
    )
    relative_clip: float = setting(
        0.3,
        "A tensor's gradient is cut to this share of its norm. 0: never.",
        at_least=0,
        traced=False,
    )
    max_grad_norm: float = setting(
        0.0,
        "The gradients of model, actor and critic are each cut to this norm. 0: never.",
        at_least=0,
        traced=False,
    )

    @property
    def span(self) -> int:
        """The rows that a window reads. A departure's reward is on the row after it."""
        return self.window_length + (self.heads_read == "departure")

    def row_bytes(self, spec: EnvSpec) -> int:
        memory = 2 * (self.memory_size or 0) * self.carry_memory
        return spec.frame_bytes + memory + spec.mask_size + 4 * spec.action_size + 16

    def resolve(self, spec: EnvSpec, steps: int) -> Self:
        self._check_spaces(spec)
        pictures = any(map(self.picture, spec.observations))
        longest = 25 / max(1 - self.discount, 1e-7)  # A generous return, in typical rewards.
        self = self.fill(
            num_envs=1,
            memory_size=128,
            hidden_sizes=(128, 128) if pictures else (64, 64),
            latents=16,
            recall_weight=0 if pictures else 0.1,
            free_nats=1 if pictures else 0.1,
            entropy_coef=1e-2 if pictures else 3e-3,
            classes=16 if pictures else 8,
            bin_limit=round(math.log(longest)) if self.normalize_rewards else 20,
            warmup_steps=min(500, steps // 10),
        )
        assert self.num_envs and self.memory_size
        self = self.replace(
            imagined_rows=min(self.imagined_rows or self.window_length, self.window_length),
            normalize_observations=self.normalize_observations and not self.binary_observations,
        ).fill(rollout_length=max(1, min(self.update_every // self.num_envs, 256)))
        self._check_sizes(steps)
        return self._with_capacity(spec, steps)

    def _with_capacity(self, spec: EnvSpec, steps: int) -> Self:
        assert self.num_envs and self.rollout_length and self.memory_size
        least = self.num_envs * (self.rollout_length + 2 * self.span + spec.stack_size)
        row = self.row_bytes(spec)
        most = min(USUAL_CAPACITY, int(self.replay_gigabytes * 1e9 / row) or USUAL_CAPACITY)
        wanted = max(steps, min(100_000, SPARE_BYTES // row))  # A short run is often extended.
        self = self.fill(replay_capacity=max(min(wanted, most), least))
        if (self.replay_capacity or 0) < least:
            raise UsageError(
                f"replay_capacity (--replay-capacity) is {self.replay_capacity:,}, and these "
                f"settings need at least {least:,} rows. Raise it, or lower num_envs or "
                "window_length."
            )
        return self

    def _check_spaces(self, spec: EnvSpec) -> None:
        from canter.spaces import Box

        action = spec.action
        if isinstance(action, Box) and not action.bounded:
            raise UsageError(
                f"Dreamer's actions lie between two bounds, and {action} has an infinite one. "
                "Give the action space finite bounds, or use ppo."
            )
        for entry in spec.observations if self.binary_observations else ():
            space = entry.space
            if isinstance(space, Box) and (min(space.low) < 0 or max(space.high) > 1):
                raise UsageError(
                    f"binary_observations (--binary-observations) needs values from 0 to 1, and "
                    f"{entry.name} is {space}. Leave the setting out."
                )

    def _check_sizes(self, steps: int) -> None:
        assert self.memory_size and self.num_envs and self.warmup_steps is not None
        if self.core == "block" and self.memory_size % self.blocks:
            raise UsageError(
                f"memory_size (--memory-size) is {self.memory_size}. Make it a multiple of "
                f"blocks (--blocks), which is {self.blocks}."
            )
        if steps < (wait := max(self.warmup_steps, self.num_envs * self.span)):
            warnings.warn(
                f"The budget of {steps:,} steps ends within the {wait:,} that come before the "
                "first update, so nothing is learned yet. Raise --steps.",
                stacklevel=2,
            )

    def build(self, spec: EnvSpec) -> Agent:
        from canter.agents.dreamer.agent import DreamerAgent

        return DreamerAgent(self, spec)
