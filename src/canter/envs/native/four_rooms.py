"""The four rooms of Sutton, Precup and Singh (1999)."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete

from canter.envs.native.drawing import cells
from canter.errors import UsageError
from canter.settings import EnvArguments, setting

SIDE, SLIP = 13, 1 / 3
MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))  # Up, down, left, right.
DOORS = ((3, 6), (6, 2), (7, 9), (10, 6))

FLOOR = np.pad(np.ones((SIDE - 2, SIDE - 2), bool), 1)
FLOOR[:, 6] = FLOOR[6, :6] = FLOOR[7, 6:] = False
FLOOR[tuple(np.transpose(DOORS))] = True
PLACES = [tuple(place) for place in np.argwhere(FLOOR).tolist()]  # By cell number.
NEIGHBOURS = np.array(
    [
        [PLACES.index((r + dr, c + dc) if FLOOR[r + dr, c + dc] else (r, c)) for dr, dc in MOVES]
        for r, c in PLACES
    ],
    np.int32,
)


@dataclass(frozen=True, kw_only=True)
class FourRooms(EnvArguments):
    """State: the numbers of the agent's cell and of the goal's. Only the first is observed."""

    observation_space = Discrete(len(PLACES))
    action_space = Discrete(len(MOVES))

    goal: tuple[int, ...] = setting((7, 9), "Its row and column.")
    move_at: int | None = setting(None, "The run's step at which it moves.", at_least=0)
    new_goal: tuple[int, ...] = setting((10, 9), "Where it moves to.")
    max_episode_steps: int | None = setting(None, "The time limit.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("goal", "new_goal"):
            if getattr(self, name) not in PLACES:
                raise UsageError(
                    f"{name}={getattr(self, name)} is not a cell of the rooms. Give a row and a "
                    f"column from 1 to {SIDE - 2} that miss the walls, such as {name}=10,9."
                )
        if self.move_at is None and "new_goal" in self.given():
            raise UsageError("new_goal needs a step to move at, such as --env-arg move_at=100k.")
        if self.move_at is not None and self.new_goal == self.goal:
            raise UsageError("The goal would move to where it is. Name another new_goal.")

    def goal_at(self, training_step: Any) -> Any:
        """The number of the goal's cell."""
        if self.move_at is None:
            return PLACES.index(self.goal)
        if training_step is None:
            raise UsageError(
                "move_at counts a run's steps, which an environment behind Gymnasium's API is not "
                "told. Train on canter/FourRooms-v0 without wrappers, or set a fixed goal."
            )
        moved = training_step >= float(self.move_at)
        return jnp.where(moved, PLACES.index(self.new_goal), PLACES.index(self.goal))

    def render(self, state: Any) -> np.ndarray:
        return cells(FLOOR, PLACES[int(state[1])], PLACES[int(state[0])])

    def reset(self, key: jax.Array, training_step: Any = None) -> tuple[Any, Any, dict[str, Any]]:
        goal = jnp.int32(self.goal_at(training_step))
        cell = jax.random.randint(key, (), 0, len(PLACES) - 1, jnp.int32)
        cell += cell >= goal
        return (cell, goal), cell, {}

    def step(self, state: Any, action: jax.Array, key: jax.Array) -> tuple[Any, ...]:
        (cell, goal), luck = state, jax.random.uniform(key) / SLIP
        turn = jnp.where(luck < 1, 1 + (3 * luck).astype(jnp.int32), 0)  # Any other way, evenly.
        cell = jnp.asarray(NEIGHBOURS)[cell, (action + turn) % len(MOVES)]
        return (cell, goal), cell, cell == goal, cell == goal, False, {}
