"""Settings of Tandem DQN. Those that it shares with DQN hold for both learners."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from canter.agents.algorithm import View
from canter.agents.dqn.settings import ON_ATARI, PUBLISHED, Optimizer, QLearning
from canter.agents.replay.settings import MAX_CAPACITY
from canter.errors import UsageError
from canter.settings import setting

if TYPE_CHECKING:
    from canter.agents.protocol import Agent
    from canter.spaces import EnvSpec

type Loss = Literal[
    "double_q",
    "double_q_v",
    "double_q_p",
    "double_q_pv",
    "sarsa",
    "mc_return",
    "q_regression",
    "qr",
]
type Network = Literal["double_q", "qr"]
type Who = Literal["active", "passive"]

WHO: tuple[Who, Who] = ("active", "passive")


@dataclass(frozen=True, kw_only=True)
class Tandem(QLearning):
    """Tandem DQN: a second learner trains on the first one's data, and never collects any."""

    views: ClassVar[tuple[View, ...]] = (
        View("Active and passive returns", ("return", "passive_return"), "evals"),
        View("Active and passive values", ("value_active", "value_passive")),
        View("Share of states where the two disagree", ("frac_diff_argmax",)),
    )
    other_policies: ClassVar[tuple[str, ...]] = ("passive",)
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "atari": {
            **ON_ATARI,
            "steps": 50_000_000,
            "optimizer": "rmsprop",
            "shared_bias": True,
            "target_every": 30_000,
            "epsilon_end": 0.01,
            "eval_every": 250_000,
            "eval_at_start": True,
            "eval_episodes": 100,
        },
        "classic": {
            **PUBLISHED,
            "steps": 500_000,
            "hidden_sizes": (512, 512),
            "weight_init": "xavier",
            "learning_rate": 1e-3,
            "td_loss": "squared",
            "batch_size": 128,
            "replay_capacity": 50_000,
            "warmup_steps": 500,
            "target_every": 100,
            "epsilon_end": 0.01,
            "exploration_steps": 1,
            "eval_epsilon": 0.001,
            "eval_every": 10_000,
            "eval_at_start": True,
        },
    }

    dueling: bool = setting(False, "Learn a state's value and its actions' advantages apart.")
    n_step: int = setting(1, "Rewards summed before bootstrapping.", at_least=1, at_most=100)

    mode: Literal["active_passive", "active", "passive"] = setting(
        "active_passive", "Who learns. The active agent always acts.", resumable=True
    )
    loss_active: Loss | None = setting(None, "Auto: that of the network's name.")
    loss_passive: Loss | None = setting(None, "Auto: that of the network's name.")
    network_active: Network | None = setting(
        None, "Scalar values or quantiles. Auto fits the loss."
    )
    network_passive: Network | None = setting(None, "The same for the passive agent.")
    hidden_sizes_passive: tuple[int, ...] | None = setting(None, "Auto: hidden_sizes.", at_least=1)
    optimizer_active: Optimizer | None = setting(None, "Auto: optimizer.")
    optimizer_passive: Optimizer | None = setting(None, "Auto: optimizer.")
    learning_rate_passive: float | None = setting(
        None, "Auto: learning_rate if that is given, else the optimiser's usual one.", above=0
    )
    optimizer_epsilon_passive: float | None = setting(None, "Auto: likewise.", above=0)
    passive_seed: int = setting(
        1,
        "Picks the passive agent's first weights. 0: the active's.",
        at_least=0,
        at_most=2**31 - 1,
    )
    tied_layers: int = setting(
        0, "The passive network's first so many layers are the active one's.", at_least=0
    )

    passive_replay_capacity: int | None = setting(
        None,
        "The passive agent draws from this many latest rows.",
        at_least=2,
        at_most=MAX_CAPACITY,
    )
    self_data: float = setting(
        0.0,
        "Share of the passive agent's data that it collects itself, in environments of its own.",
        at_least=0,
        at_most=1,
        traced=False,
    )
    passive_updates: int = setting(
        1, "Passive gradient steps per active one, each on a fresh batch.", at_least=1, at_most=64
    )

    fork: Literal["none", "fixed_policy", "fixed_replay", "groundhog"] = setting(
        "none",
        "Train one agent until fork_at, then copy it. The active one then stays fixed, stops "
        "storing too, or keeps learning and returns to the fork.",
    )
    fork_at: int | None = setting(
        None,
        "Auto: a quarter of the budget.",
        at_least=0,
        at_most=10**9,
        traced=True,
        resumable=False,
    )
    fork_epsilon: float | None = setting(
        None, "Exploration after the fork. Auto: the schedule goes on.", at_least=0, at_most=1
    )
    groundhog_every: int | None = setting(
        None, "Steps between returns. Auto: 1/200 of the budget.", at_least=1, at_most=10**9
    )

    def rate_for(self, optimizer: str, spec: EnvSpec) -> float:
        if self.sees_an_image(spec):  # The paper's.
            return 5e-5 if optimizer == "adam" else 2.5e-4
        return super().rate_for(optimizer, spec)

    def loss_of(self, who: Who) -> str:
        return str(getattr(self, f"loss_{who}") or getattr(self, f"network_{who}") or "double_q")

    def optimizer_of(self, who: Who) -> str:
        return str(getattr(self, f"optimizer_{who}") or self.optimizer)

    def passive(self, name: str) -> Any:
        """The passive agent's value of one of DQN's settings.

        One that is left open stays so in a run's config, and follows later changes of the other.
        """
        own = getattr(self, f"passive_{name}" if name == "replay_capacity" else f"{name}_passive")
        return getattr(self, name) if own is None else own

    def resolve(self, spec: EnvSpec, steps: int) -> Self:
        active, passive = map(self.optimizer_of, WHO)
        usual = {
            "learning_rate": (self.rate_for(active, spec), self.rate_for(passive, spec)),
            "optimizer_epsilon": (self.epsilon_for(active), self.epsilon_for(passive)),
        }
        for name, (first, second) in usual.items():
            if getattr(self, name) is None:
                self = self.fill(
                    **{name: first, f"{name}_passive": None if first == second else second}
                )
        self = super().resolve(spec, steps).fill(atoms=201 if self.sees_an_image(spec) else 32)
        if self.fork != "none":
            self = self.fill(fork_at=min(steps // 4, 10**9))
        if self.fork == "groundhog":
            self = self.fill(groundhog_every=min(max(steps // 200, 1), 10**9))
        self._check(spec)
        if (self.fork_at or 0) >= steps:
            warnings.warn(
                f"The budget of {steps:,} steps ends before the fork at {self.fork_at:,}, so the "
                "agents stay equal. Raise --steps, or lower --fork-at.",
                stacklevel=2,
            )
        return self

    def _check(self, spec: EnvSpec) -> None:
        quantiles = [self.loss_of(who) == "qr" for who in WHO]
        for who, fitting in zip(WHO, quantiles, strict=True):
            if getattr(self, f"network_{who}") not in (None, "qr" if fitting else "double_q"):
                raise UsageError(
                    f"--network-{who} does not fit --loss-{who} {self.loss_of(who)}: the qr loss "
                    "and the qr network go together. Leave one of them out."
                )
        assert self.hidden_sizes is not None and self.replay_capacity
        sizes, capacity = self.passive("hidden_sizes"), self.passive("replay_capacity")
        pictures = [found for found in map(self.picture, spec.observations) if found]
        trunk = sum(1 + (3 if p.is_image else len(self.grid_channels)) for p in pictures)
        trunk = 1 if self.encoder else trunk
        alike = [a == b for a, b in zip(self.hidden_sizes, sizes, strict=False)]
        tieable = trunk + self.recurrent + [*alike, False].index(False)
        forks = self.fork != "none"
        if self.tied_layers > tieable:
            raise UsageError(
                f"tied_layers (--tied-layers) is {self.tied_layers}, and the networks have "
                f"{tieable} alike before their outputs. Lower it."
            )
        if self.tied_layers and any(quantiles):
            raise UsageError(
                "Tied layers need both networks to be double_q. Leave --tied-layers out, or use "
                "another loss than qr."
            )
        if capacity < self.replay_capacity:
            raise UsageError(
                "passive_replay_capacity (--passive-replay-capacity) must be at least "
                f"replay_capacity, {self.replay_capacity:,}."
            )
        if self.prioritized and (self.self_data or capacity != self.replay_capacity):
            raise UsageError(
                "Priorities follow the active agent's errors on its own data. Leave --prioritized "
                "out when the passive agent has other data."
            )
        if forks and (quantiles[0], self.hidden_sizes) != (quantiles[1], sizes):
            raise UsageError(
                "A fork copies the active network, so the passive one must have its kind and its "
                "hidden_sizes. Make them alike."
            )
        if forks and self.mode != "active_passive":
            raise UsageError(
                f"A fork decides who learns, so --mode {self.mode} cannot. Leave one of them out."
            )
        if not forks and (self.fork_at, self.fork_epsilon) != (None, None):
            raise UsageError(
                "--fork-at and --fork-epsilon need a fork. Add --fork fixed_policy, fixed_replay "
                "or groundhog."
            )
        if self.fork != "groundhog" and self.groundhog_every:
            raise UsageError("--groundhog-every needs --fork groundhog. Add that, or leave it out.")

    def build(self, spec: EnvSpec) -> Agent:
        from canter.agents.tandem.agent import TandemAgent

        return TandemAgent(self, spec)
