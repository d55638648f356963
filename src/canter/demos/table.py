"""Demonstrations as rows, one per observation, and the checks on what is written to them.

A *column* is anything with a shape, a dtype and slices along its first axis. Columns are read a
few megabytes at a time, so that a file is never in memory beside its rows.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import psutil

from canter.data.replay import Demos, Layout
from canter.errors import UsageError
from canter.rows import TimeStep
from canter.spaces import Box, Choice, Entry, EnvSpec

CHUNK_NUMBERS = 2**19
MAX_ROWS = 2**31 - 2**16
ROW_OVERHEAD = 32  # Bytes of rewards, flags and indices.
# In half-widths of the action's bounds: an excess that is more than a little, and an absurd one.
NOTABLY_OUT, FAR_OUT, MOST_NOTABLY_OUT = 0.1, 10, 0.25

Place = Callable[[int], str]  # Names the episode and the step of a column's row.


def chunks(column: Any, length: int | None = None) -> Iterator[slice]:
    rows = max(1, CHUNK_NUMBERS // max(1, math.prod(column.shape[1:])))
    length = column.shape[0] if length is None else length
    return (slice(start, min(start + rows, length)) for start in range(0, length, rows))


def check_room(spec: EnvSpec, rows: int) -> None:
    shapes = ((e.space.shape, np.dtype(e.space.stored_dtype)) for e in spec.observations)
    each = sum(math.prod(shape) * dtype.itemsize for shape, dtype in shapes)
    needed = rows * (each + 4 * spec.action_size + spec.masked * spec.mask_size + ROW_OVERHEAD)
    if needed > (free := psutil.virtual_memory().available) or rows > MAX_ROWS:
        raise UsageError(
            f"its {rows:,} rows need {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is "
            "free. Keep fewer episodes."
        )


def check_column(name: str, column: Any, length: int, shape: tuple[int, ...], of: object) -> None:
    """From the header alone. Axes of length 1 may be added or left out."""
    if column.dtype.kind not in "biuf":
        raise UsageError(
            f"{name} holds {column.dtype}, and not plain numbers. Canter never unpickles, so save "
            "it as one array of numbers."
        )
    if column.shape[:1] != (length,):
        found = column.shape[0] if column.shape else 1
        raise UsageError(f"{name} has {found:,} rows, and should have {length:,}. Correct it.")
    if [n for n in column.shape[1:] if n != 1] != [n for n in shape if n != 1]:
        raise UsageError(
            f"{name} has rows of shape {tuple(column.shape[1:])}, which does not fit {of}. Use "
            "demonstrations from this environment, with the same wrappers."
        )


def _refuse(bad: np.ndarray, start: int, place: Place, name: str, fault: str) -> None:
    if bad.any():
        row = start + int(bad.reshape(len(bad), -1).any(1).argmax())
        raise UsageError(f"in {place(row)}, {name} {fault}. Correct it, or drop that episode.")


def read_flags(name: str, column: Any, length: int, place: Place) -> np.ndarray:
    check_column(name, column, length, (), "one flag a step")
    flags = np.asarray(column[0:length]).reshape(length)
    _refuse((flags != 0) & (flags != 1), 0, place, name, "is neither 0 nor 1")
    return flags != 0


def _aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that JAX can adopt without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


class Table:
    """Each `put` checks a column, and writes its rows to those that `rows` lists."""

    def __init__(self, spec: EnvSpec, rows: int) -> None:
        check_room(spec, rows)
        self.spec = spec
        self.observations = tuple(
            _aligned((rows, math.prod(e.space.shape)), e.space.stored_dtype)
            for e in spec.observations
        )
        self.action = _aligned((rows, spec.action_size), spec.action_dtype)
        self.reward = _aligned((rows,), np.float32)
        self.mask = np.ones((rows, spec.mask_size), bool) if spec.masked else None
        self.last, self.terminal = np.zeros((2, rows), bool)
        self._notably_out = 0
        self._rewarded = np.zeros(2, bool)  # In the file, and after the threshold.

    def put_observations(
        self, index: int, name: str, column: Any, rows: np.ndarray, place: Place
    ) -> None:
        """The rows of -1 are left out."""
        entry: Entry = self.spec.observations[index]
        space, table = entry.space, self.observations[index]
        check_column(name, column, len(rows), space.shape, space)
        for part in chunks(column):
            if not (wanted := rows[part] >= 0).any():
                continue
            given = np.asarray(column[part]).reshape(-1, *space.shape)
            given = given if entry.offset is None else given - entry.offset
            with np.errstate(invalid="ignore", over="ignore"):
                stored = given.astype(table.dtype, copy=False)
            bad = space.invalid(stored) | (table.dtype != np.float32 and stored != given)
            _refuse(bad, part.start, place, name, f"is NaN, infinite or outside {space}")
            table[rows[part][wanted]] = stored.reshape(len(stored), -1)[wanted]

    def put_actions(self, column: Any, rows: np.ndarray, place: Place) -> None:
        space = self.spec.action
        check_column("actions", column, len(rows), space.shape, space)
        for part in chunks(column):
            given = np.asarray(column[part], np.float64).reshape(-1, self.spec.action_size)
            _refuse(~np.isfinite(given), part.start, place, "actions", "is NaN or infinite")
            flat = space.encode(given)
            if isinstance(space, Box):
                out = space.excess(given)
                bad = out > FAR_OUT
                self._notably_out += int((out > NOTABLY_OUT).sum())
            else:
                sizes = np.array(space.sizes) if isinstance(space, Choice) else 2
                bad = (flat % 1 != 0) | (flat < 0) | (flat >= sizes)
            _refuse(bad, part.start, place, "actions", f"is outside {space}")
            self.action[rows[part]] = flat

    def put_rewards(self, column: Any, rows: np.ndarray, place: Place, above: float | None) -> None:
        check_column("rewards", column, len(rows), (), "one reward a step")
        given = np.asarray(column[0 : len(rows)]).reshape(-1)
        bad = ~(abs(given) <= np.finfo(np.float32).max)
        _refuse(bad, 0, place, "rewards", "is NaN or infinite")
        seen = given if above is None else given > above
        self.reward[rows[rows >= 0]] = seen[rows >= 0]
        self._rewarded |= (given.any(), seen.any())

    def put_masks(self, name: str, column: Any, rows: np.ndarray, place: Place) -> None:
        assert self.mask is not None
        check_column(name, column, len(rows), (self.spec.mask_size,), self.spec.action)
        for part in chunks(column):
            self.mask[rows[part]] = np.asarray(column[part]).reshape(-1, self.spec.mask_size) != 0
        self.mask[self.last] = True
        acted = ~self.last[rows]
        offsets = np.cumsum(self.spec.mask_parts) - self.spec.mask_parts
        allowed = self.mask[rows[:, None], self.action[rows] + offsets]
        _refuse(~allowed & acted[:, None], 0, place, "actions", f"is forbidden by {name}")

    def finish(self, reward_limit: float) -> Demos:
        steps = np.flatnonzero(~self.last).astype(np.int32)
        if not len(steps):
            raise UsageError(
                "it holds no whole step. Give episodes of two steps or more, or next_observations."
            )
        if (share := self._notably_out / steps.size / self.spec.action_size) > MOST_NOTABLY_OUT:
            raise UsageError(
                f"{min(share, 1):.0%} of the numbers in actions are well outside "
                f"{self.spec.action}. Give them in the environment's own units."
            )
        if self._rewarded[0] and not self._rewarded[1]:
            raise UsageError(
                "none of its rewards is above demo_reward_threshold, so all would be 0. Lower "
                "--demo-reward-threshold or, if they are already 0 and 1, leave it out."
            )
        if self._rewarded[1] and not self.reward.any():
            warnings.warn(
                "The demonstrations' only rewards are on steps that time out, which have nowhere "
                "to lead and are left out. Give next_observations, or mark them in terminals.",
                stacklevel=2,
            )
        np.clip(self.reward, -reward_limit, reward_limit, out=self.reward)
        flags = np.roll(self.last, 1), self.last, self.terminal
        rows = TimeStep(self.observations, self.mask, self.reward, *flags)
        entries = tuple(Entry(entry.path, entry.space) for entry in self.spec.observations)
        layout = Layout(entries, len(self.last), 1, 0, 0)
        return jax.device_put(Demos(rows, self.action, None, layout, steps), may_alias=True)
