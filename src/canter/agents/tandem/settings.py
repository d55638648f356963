"""Settings of Tandem DQN. Those that it shares with DQN hold for both learners."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeAlias

from canter.agents.dqn.settings import MAX_CAPACITY, ON_ATARI, PUBLISHED, Optimizer, QLearning
from canter.errors import UsageError
from canter.settings import flag, setting

if TYPE_CHECKING:
    from canter.agents.protocol import Agent
    from canter.spaces import EnvSpec

Loss: TypeAlias = Literal[
    "double_q",
    "double_q_v",
    "double_q_p",
    "double_q_pv",
    "sarsa",
    "mc_return",
    "q_regression",
    "qr",
]
Network: TypeAlias = Literal["double_q", "qr"]


@dataclass(frozen=True, kw_only=True)
class Tandem(QLearning):
    """Tandem DQN: a second learner trains on the first one's data, and never collects any."""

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

    def rate_for(self, optimizer: str, spec: "EnvSpec") -> float:
        if self.sees_an_image(spec):  # The paper's.
            return 5e-5 if optimizer == "adam" else 2.5e-4
        return super().rate_for(optimizer, spec)

    def resolve(self, spec: "EnvSpec", steps: int) -> Self:
        self = self.fill(optimizer_active=self.optimizer, optimizer_passive=self.optimizer)
        assert self.optimizer_active and self.optimizer_passive
        self = self.fill(
            learning_rate=self.rate_for(self.optimizer_active, spec),
            optimizer_epsilon=self.epsilon_for(self.optimizer_active),
            learning_rate_passive=self.learning_rate or self.rate_for(self.optimizer_passive, spec),
            optimizer_epsilon_passive=self.optimizer_epsilon
            or self.epsilon_for(self.optimizer_passive),
        )
        self = super().resolve(spec, steps)._pair("active")._pair("passive")
        self = self.fill(
            atoms=201 if self.sees_an_image(spec) else 32,
            hidden_sizes_passive=self.hidden_sizes,
            passive_replay_capacity=self.replay_capacity,
        )
        if self.fork != "none":
            self = self.fill(fork_at=min(steps // 4, 10**9))
        if self.fork == "groundhog":
            self = self.fill(groundhog_every=min(max(steps // 200, 1), 10**9))
        self._check(spec)
        return self

    def _pair(self, who: str) -> Self:
        loss, network = f"loss_{who}", f"network_{who}"
        self = self.fill(**{loss: getattr(self, network) or "double_q"})
        fitting = "qr" if getattr(self, loss) == "qr" else "double_q"
        if getattr(self, network) not in (None, fitting):
            raise UsageError(
                f"{flag(loss)} {getattr(self, loss)} needs the network {fitting}: the qr loss and "
                f"the qr network go together. Leave {flag(network)} out."
            )
        return self.fill(**{network: fitting})

    def _check(self, spec: "EnvSpec") -> None:
        assert self.hidden_sizes is not None and self.hidden_sizes_passive is not None
        assert self.replay_capacity and self.passive_replay_capacity
        pictures = [found for found in map(self.picture, spec.observations) if found]
        trunk = sum(1 + (3 if p.is_image else len(self.grid_channels)) for p in pictures)
        trunk += self.recurrent
        pairs = zip(self.hidden_sizes, self.hidden_sizes_passive, strict=False)
        tieable = trunk + [*(a == b for a, b in pairs), False].index(False)
        alike = (self.network_active, self.hidden_sizes)
        problems = {
            f"tied_layers (--tied-layers) is {self.tied_layers}, and the networks have {tieable} "
            "alike before their outputs. Lower it.": self.tied_layers > tieable,
            "Tied layers need both networks to be double_q. Leave --tied-layers out, or use "
            "another loss than qr.": self.tied_layers
            and "qr" in (self.network_active, self.network_passive),
            "A fork copies the active network, so the passive one must have its kind and its "
            "hidden_sizes. Make them alike.": self.fork != "none"
            and alike != (self.network_passive, self.hidden_sizes_passive),
            f"passive_replay_capacity (--passive-replay-capacity) must be at least replay_capacity,"
            f" {self.replay_capacity:,}.": self.passive_replay_capacity < self.replay_capacity,
            "Priorities follow the active agent's errors on its own data. Leave --prioritized out "
            "when the passive agent has other data.": self.prioritized
            and (self.self_data or self.passive_replay_capacity != self.replay_capacity),
            "--fork-at and --fork-epsilon need a fork. Add --fork fixed_policy, fixed_replay or "
            "groundhog.": self.fork == "none" and (self.fork_at, self.fork_epsilon) != (None, None),
            f"A fork decides who learns, so --mode {self.mode} cannot. Leave one of them out.": (
                self.fork != "none" and self.mode != "active_passive"
            ),
            "--groundhog-every needs --fork groundhog. Add that, or leave it out.": (
                self.fork != "groundhog" and self.groundhog_every
            ),
        }
        if problem := next((text for text, found in problems.items() if found), None):
            raise UsageError(problem)

    def build(self, spec: "EnvSpec") -> "Agent":
        from canter.agents.tandem.agent import TandemAgent

        return TandemAgent(self, spec)
