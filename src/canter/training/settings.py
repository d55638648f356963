"""The settings of a run that do not belong to its algorithm."""

from dataclasses import dataclass
from typing import Literal

from canter.errors import UsageError
from canter.settings import Duration, Settings, setting

MAX_SEED = 2**31 - 1
# They suit a run to where it is, and are no part of the method.
OF_THE_MACHINE = (
    "devices",
    "batch_seeds",
    "split_envs",
    "env_workers",
    "loggers",
    "checkpoint_every",
)
# They decide what the stored data means, so a run cannot change them.
FIXED_FOR_A_RUN = (
    "seed",
    "observation_keys",
    "reward_clip",
    "end_on_life_loss",
    "log_info",
    "init",
)


@dataclass(frozen=True, kw_only=True)
class PolicyChoice(Settings):
    best: bool = setting(False, "Of a run with eval_every, take the policy that scored best.")
    model_seed: int | None = setting(
        None, "Which of a run's seeds. Auto: the first or, for `canter eval`, all.", at_least=0
    )


@dataclass(frozen=True, kw_only=True)
class EvaluationSettings(Settings):
    episodes: int = setting(10, "Episodes for each policy.", at_least=1, at_most=10**7)
    seed: int = setting(0, "Picks the episodes.", at_least=0, at_most=MAX_SEED)
    deterministic: bool = setting(
        True, "Take the best action instead of sampling one. For a run: its eval_deterministic."
    )
    max_steps: int | None = setting(
        None,
        "Cut episodes at this length. Auto: 30,000, or the environment's limit if longer.",
        at_least=1,
    )
    log_info: tuple[str, ...] | None = setting(
        None, "Fields of info to report, such as fill_rate lost_sales:sum. Auto: as in training."
    )


@dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    steps: int = setting(
        200_000,
        "Each seed's budget of environment steps, such as 200k, 2e5 or 1.5M.",
        at_least=1,
        at_most=10**14,
    )
    seed: int = setting(0, "The first seed.", at_least=0, at_most=MAX_SEED)
    seeds: int = setting(1, "How many consecutive seeds to train.", at_least=1, at_most=10_000)
    observation_keys: tuple[str, ...] = setting(
        (), "The entries of a Dict observation to learn from, if not all."
    )
    env_workers: int | None = setting(
        None,
        "Worker processes per seed for Gymnasium environments; 0 keeps them in this process. "
        "Auto decides from the environment's speed. Results do not depend on it.",
        at_least=0,
        at_most=1024,
    )
    devices: int | None = setting(
        None,
        "Local devices to spread over. Auto: all accelerators, or one CPU that threads share.",
        at_least=1,
    )
    batch_seeds: bool | None = setting(
        None,
        "Train all seeds as one batch, sharded over the devices. Auto: on accelerators, for a JAX "
        "environment and an agent with a small state.",
    )
    split_envs: bool = setting(
        False, "Split each seed's JAX environments and minibatches over the devices."
    )
    log_every: int | None = setting(
        None, "Steps between rows of metrics.csv. Auto: a fiftieth of the budget.", at_least=1
    )
    loggers: tuple[Literal["tensorboard", "wandb"], ...] = setting(
        (), "Where else to send metrics and evaluations."
    )
    checkpoint_every: float = setting(60.0, "Seconds between checkpoints.", at_least=0)
    eval_every: int = setting(
        0,
        "Steps between rows of evals.csv, which also keep the best policy. "
        "0: none or, with stop_at_return, a twentieth of the budget.",
        at_least=0,
    )
    eval_at_start: bool = setting(False, "With eval_every, also evaluate before any step.")
    eval_episodes: int = setting(
        10, "Episodes in each evaluation, and in the final one.", at_least=1, at_most=10**7
    )
    eval_deterministic: bool = setting(True, "Evaluate the best action instead of sampling one.")
    stop_at_return: float | None = setting(
        None, "End a seed once an evaluation's mean return reaches this. Auto or none: never."
    )
    time_limit: Duration | None = setting(
        None, "End training after this long, such as 90s, 10m or 2h. Auto or none: never.", above=0
    )
    init: str = setting("", "A run or a policy file to start from, for fine-tuning.")
    log_info: tuple[str, ...] = setting(
        (), "Fields of info to log per episode: fill_rate for the last value, lost_sales:sum."
    )
    reward_clip: float | None = setting(
        None,
        "The learner sees rewards cut to this size; logs keep the raw ones. 0: not cut. "
        "Auto: 1 for Atari, and otherwise 0.",
        at_least=0,
    )
    end_on_life_loss: bool = setting(
        False, "The learner sees an ending where info['lives'] falls; the game and its log go on."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.seed_range[-1] > MAX_SEED:
            raise UsageError(f"The last seed would be over {MAX_SEED:,}. Lower --seed.")

    @property
    def evaluation(self) -> EvaluationSettings:
        return EvaluationSettings(
            episodes=self.eval_episodes, deterministic=self.eval_deterministic
        )

    @property
    def seed_range(self) -> range:
        return range(self.seed, self.seed + self.seeds)
