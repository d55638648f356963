"""What training and evaluation ask of a batch of environments, of whichever kind."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np

from canter.rows import TimeStep
from canter.spaces import Array

SUCCESS_KEYS = ("success", "is_success")
UNREPORTED = -1  # Success is 0 or 1 where `info` reports it.


@dataclass(frozen=True)
class EpisodeSeeds:
    """A seed for every episode, unrelated to those of any other run seed or purpose."""

    seed: int
    purpose: Literal["training", "evaluation"]

    def __post_init__(self) -> None:
        entropy = [self.seed, self.purpose == "evaluation"]
        start, stride = np.random.SeedSequence(entropy).generate_state(2).tolist()
        # An odd stride visits every value once before it repeats.
        object.__setattr__(self, "_walk", (start, stride | 1))

    def __call__(self, episode: int) -> int:
        start, stride = self.__dict__["_walk"]
        return (start + episode * stride) % 2**31


class Stepper(Protocol):
    """The compiled side of a batch. Equal steppers share a compiled program."""

    @property
    def on_host(self) -> bool:
        """Whether steps have effects outside the program, and so must happen only once."""

    def __hash__(self) -> int: ...

    def init(self, key: Array) -> Any:
        """The state before the first tick."""

    def prepare(
        self, state: Any, handle: Array, key: Array, ticks: int, training_step: Array
    ) -> tuple[Any, Any]:
        """The state for a rollout, and the stacked inputs of its ticks, made at once for speed."""

    def step(self, state: Any, last: Array, action: Array, inputs: Any) -> tuple[Any, TimeStep]:
        """Resets the environments whose row was `last`, and steps the others."""


class Batch(Protocol):
    """The Python side of a batch of environments."""

    @property
    def handle(self) -> int:
        """Tells a compiled program, at run time, which batch to step."""

    def serve[Result](self, program: Callable[[], Result]) -> tuple[Result, BaseException | None]:
        """Runs a compiled program to its end, and returns what an environment raised, if any."""

    def snapshot(self) -> dict[str, np.ndarray]:
        """What `restore` needs beyond the stepper's state."""

    def restore(self, snapshot: Mapping[str, np.ndarray], rows: TimeStep) -> np.ndarray:
        """Returns to `rows`. Marks the environments that could not, which will reset instead."""

    def begin(self, first_episode: int, training_step: int) -> TimeStep:
        """Starts one episode in each environment, to be played through `advance`."""

    def advance(self, action: np.ndarray) -> tuple[TimeStep, np.ndarray]:
        """The next rows and success flags. They are meaningless after an episode's end."""

    def close(self) -> None: ...
