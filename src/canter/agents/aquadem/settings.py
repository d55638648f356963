"""Settings of AQuaDem and its variants."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from canter.agents.algorithm import View
from canter.agents.dqn.settings import DQN
from canter.agents.replay.settings import Mixing, check_continuous
from canter.demos.settings import Needs
from canter.errors import UsageError
from canter.nets.settings import Activation
from canter.settings import setting

if TYPE_CHECKING:
    from canter.agents.protocol import Agent
    from canter.data.replay import Demos
    from canter.spaces import EnvSpec

MAX_DROPOUT = 0.99
USUAL_UPDATES = 100_000  # A smaller budget learns more often, to come nearer to so many.

_PAPER = {
    "head_sizes": (256,),
    "hidden_dropout": 0.1,
    "weight_init": "small",
    "pretrain_steps": 50_000,
    "pretrain_learning_rate": 3e-4,
    "hidden_sizes": (512, 512, 256),
    "learning_rate": 1e-4,
    "learning_rate_schedule": "constant",
    "num_envs": 1,
    "rollout_length": 8,
    "update_every": 1,
    "target_every": 100,
    "replay_capacity": 10**6,
    "warmup_steps": 1000,
    "epsilon_start": 0.01,
    "epsilon_end": 0.01,
    "demo_mixing": "batches",
    "max_reward": 100.0,
    "min_demo_reward": -100.0,  # No floor, since rewards are cut there anyway.
    "normalize_observations": False,
    "normalize_rewards": False,
}
_PLAY = {"demo_ratio": 0.0, "num_candidates": 30, "candidate_temperature": 1e-4}
_GAIL = {"imitate": True, "n_step": 1, "input_dropout": 0.0, "hidden_dropout": 0.0}
_CQL = {"offline": True, "steps": 10_000, "input_dropout": 0.0, "hidden_dropout": 0.0}


@dataclass(frozen=True, kw_only=True)
class AQuaDem(Mixing, DQN):
    """Q-learning over actions that demonstrations suggest: for continuous, sparse-reward tasks."""

    views: ClassVar[tuple[View, ...]] = (
        View("Candidate use", ("candidate_share_*",), kind="shares"),
        View(
            "Candidates' distance from the demonstrations",
            ("nearest_squared_distance",),
            "pretraining",
        ),
    )
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": _PAPER,
        "play": _PLAY,
        "gail": _GAIL,
        "cql": _CQL,
        "paper-play": {**_PAPER, **_PLAY, "pretrain_learning_rate": 1e-3},
        "paper-gail": {
            **_PAPER,
            **_GAIL,
            "learning_rate": 3e-5,
            "discriminator_learning_rate": 1e-6,
            "discriminator_dropout": 0.5,
        },
        "paper-cql": {
            **_PAPER,
            **_CQL,
            "discount": 0.995,
            "torso_sizes": (256, 256, 256),
            "pretrain_steps": 5 * 10**6,
            "steps": 10**6,
        },
    }

    num_candidates: int = setting(10, "Actions to choose among.", at_least=1, at_most=100)
    candidate_temperature: float = setting(
        1e-3, "Lower gives each demonstrated action to its nearest candidate alone.", above=0
    )
    torso_sizes: tuple[int, ...] = setting((256,), "Layers that candidates share.", at_least=1)
    head_sizes: tuple[int, ...] = setting((128,), "Layers of each candidate's own.", at_least=1)
    input_dropout: float = setting(
        0.1, "On the candidates' inputs, in pretraining.", at_least=0, at_most=MAX_DROPOUT
    )
    hidden_dropout: float = setting(0.0, "On their layers.", at_least=0, at_most=MAX_DROPOUT)
    pretrain_steps: int = setting(
        8000, "Gradient steps on the candidates, before the budget.", at_least=0, at_most=10**9
    )
    pretrain_batch_size: int = setting(256, "Rows in each.", at_least=1, at_most=2**20)
    pretrain_learning_rate: float = setting(1e-3, "Adam's step size in them.", above=0)

    imitate: bool = setting(False, "Learn from a discriminator's reward, not the environment's.")
    reward_balance: float = setting(
        0.5, "That reward is b ln p - (1 - b) ln(1 - p). This is b.", at_least=0, at_most=1
    )
    discriminator_size: int = setting(64, "Width of its hidden layer.", at_least=1)
    discriminator_dropout: float = setting(
        0.0, "On its inputs and that layer.", at_least=0, at_most=MAX_DROPOUT
    )
    discriminator_learning_rate: float = setting(1e-3, "Its Adam's step size.", above=0)
    offline: bool = setting(
        False, "Learn from the demonstrations alone, conservatively. Steps are gradient steps."
    )
    conservative_weight: float = setting(
        5.0, "How hard that holds down the values of other candidates.", at_least=0
    )
    max_reward: float | None = setting(
        None, "Cuts the n steps' reward to this size. Auto: no cut.", above=0, resumable=False
    )

    activation: Activation = setting("elu", "Activation of the Q-network's hidden layers.")
    layer_norm: bool = setting(True, "End its first hidden layer with LayerNorm and tanh.")
    td_loss: Literal["squared", "huber"] = setting("huber", "The loss on scalar values' errors.")
    dueling: bool = setting(False, "Learn a state's value and its actions' advantages apart.")
    double_q: bool = setting(False, "Choose the next action by the online network.")
    munchausen: bool = setting(True, "Add the action's scaled log-probability to its reward.")
    munchausen_clip: float = setting(1000.0, "The most that the term takes off.", at_least=0)
    epsilon_start: float = setting(
        0.1, "Chance of a random candidate during warm-up.", at_least=0, at_most=1
    )
    epsilon_end: float | None = setting(
        None, "The chance that it falls to. Auto: 0.1, or 0 if noisy.", at_least=0, at_most=1
    )

    @classmethod
    def carried_over(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The values are those of the candidates as they are, so those stay."""
        return super().carried_over(settings) | {"pretrain_steps": 0}

    @property
    def demo_needs(self) -> Needs:
        replayed = self.offline or (self.demo_ratio > 0 and not self.imitate)
        return Needs(transitions=replayed, rewards=replayed)

    def suit(self, demos: Demos) -> Self:
        return self.with_floor(demos, self.n_step)

    def resolve(self, spec: EnvSpec, steps: int) -> Self:
        from canter.spaces import Choice  # NumPy would slow down --help.

        check_continuous(spec, "aquadem")
        if self.imitate and (self.offline or self.n_step > 1):
            raise UsageError(
                "imitate (--imitate) rewards single steps in the environment. Use --preset gail, "
                "or --n-step 1 without --offline."
            )
        if not self.offline and (self.replay_capacity or math.inf) < (self.batch_size or 0):
            raise UsageError(
                f"replay_capacity is {self.replay_capacity}, less than a batch, as in an offline "
                "run's config. To go on from such a run, use --init in the place of --config."
            )
        if self.offline:  # Nothing is collected, so each update is one gradient step.
            self = self.replace(num_envs=1, rollout_length=1, update_every=1, warmup_steps=0)
            self = self.replace(replay_capacity=2 * (1 + sum(self.reach) + spec.stack_size))
        pictures = any(map(self.picture, spec.observations))
        self = self.fill(
            num_envs=8,
            hidden_sizes=(256, 256),
            batch_size=16 if self.recurrent else 64 if pictures else 256,
            update_every=min(max(steps // USUAL_UPDATES, 2), 8),
            learning_rate=3e-4 if pictures else 1e-3,
            optimizer_epsilon=1e-8 if self.optimizer == "adam" else None,
            epsilon_end=0 if self.noisy else 0.1,
        )
        assert self.update_every
        self = self.fill(target_every=100 * self.update_every)
        choice = Choice((), "int32", (self.num_candidates,), (0,))
        return super().resolve(dataclasses.replace(spec, action=choice), steps)

    def build(self, spec: EnvSpec) -> Agent:
        from canter.agents.aquadem.agent import AQuaDemAgent

        return AQuaDemAgent(self, spec)
