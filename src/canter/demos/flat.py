"""D4RL's layout: an array for each field, with a row per step and the episodes end to end."""

import contextlib
import math
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from canter import storage
from canter.demos.settings import Needs
from canter.demos.table import Place, Table, check_column, check_room, chunks, read_flags
from canter.errors import UsageError
from canter.imports import import_extra
from canter.spaces import MASK_KEY, Entry, EnvSpec

FORMAT_VERSION, VERSION_KEY = 1, "metadata/canter_format_version"
HDF5_SUFFIXES = (".hdf5", ".h5")
ENDINGS = (("terminals", "terminations"), ("timeouts", "truncations"))


class _Member:
    """An array in an .npz file, of which only the header has been read."""

    def __init__(self, file: IO[bytes]) -> None:
        old = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        self.shape, self._by_columns, self.dtype = read(file)
        self._file, self._start, self._whole = file, file.tell(), None

    def __getitem__(self, rows: slice) -> np.ndarray:
        if self._by_columns:  # As pandas gives it. Its rows do not lie together.
            if self._whole is None:
                self._whole = np.frombuffer(self._file.read(), self.dtype)  # type: ignore[assignment]
            return np.reshape(self._whole, self.shape, order="F")[rows]  # type: ignore[call-overload]
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._file.seek(self._start + rows.start * size)
        data = self._file.read((rows.stop - rows.start) * size)
        return np.frombuffer(data, self.dtype).reshape(rows.stop - rows.start, *self.shape[1:])


@contextlib.contextmanager
def open_columns(path: Path) -> Iterator[dict[str, Any]]:
    if path.suffix.lower() not in HDF5_SUFFIXES:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name.endswith(".npy")]
            yield {name.removesuffix(".npy"): _Member(archive.open(name)) for name in names}
        return
    h5py = import_extra("h5py", "demos", "An HDF5 file")
    with h5py.File(path, "r") as file:
        file.visit((names := []).append)
        yield {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}


def field_name(field: str, entry: Entry) -> str:
    return "/".join(map(str, (field, *entry.path)))


def _need(columns: Mapping[str, Any], name: str) -> Any:
    if name not in columns:
        known = ", ".join(sorted(columns)[:12]) or "nothing"
        raise UsageError(f"it has no array {name!r}, which this agent needs. It holds: {known}.")
    return columns[name]


def _jumps(now: Any, then: Any, length: int) -> np.ndarray:
    """The steps whose next observation is not the following row's."""
    jumps, before = np.zeros(length, bool), None
    for part in chunks(now):
        with np.errstate(over="ignore"):
            here, there = (np.asarray(x[part], np.float32) for x in (now, then))
        here, there = (x.reshape(len(x), -1) for x in (here, there))
        jumps[part][:-1] = (abs(there[:-1] - here[1:]) > 0).any(1)  # A NaN is reported later.
        if before is not None:
            jumps[part.start - 1] = (abs(before - here[0]) > 0).any()
        before = there[-1]
    return jumps


def _placer(ends: np.ndarray) -> Place:
    def place(row: int) -> str:
        earlier = np.flatnonzero(ends[:row])
        step = row - (earlier[-1] + 1 if len(earlier) else 0)
        return f"episode {len(earlier)}, step {step} (row {row:,})"

    return place


def _endings(
    columns: Mapping[str, Any], spec: EnvSpec, needs: Needs, length: int, limit: int | None
) -> tuple[np.ndarray, np.ndarray, bool]:
    """The steps that end an episode, those that terminate one, and whether successors are given."""
    found = [next((name for name in names if name in columns), None) for names in ENDINGS]
    if needs.transitions and not found[0]:
        _need(columns, "terminals")
    terminal, timeout = (
        read_flags(name, columns[name], length, "row {:,}".format)
        if name
        else np.zeros(length, bool)
        for name in found
    )
    ends = terminal | timeout
    ends[-1] = True
    has_next = field_name("next_observations", spec.observations[0]) in columns
    for entry in spec.observations if has_next else ():
        name = field_name("next_observations", entry)
        check_column(name, _need(columns, name), length, entry.space.shape, entry.space)
        ends |= _jumps(columns[field_name("observations", entry)], columns[name], length)
    if limit and not (has_next or found[1]):
        numbers = np.arange(length, dtype=np.int32)
        began = np.maximum.accumulate(np.where(np.roll(ends, 1), numbers, 0))
        ends |= (numbers - began + 1) % limit == 0
    return ends, terminal, has_next


def read_flat(
    columns: Mapping[str, Any], spec: EnvSpec, needs: Needs, limit: int | None, above: float | None
) -> Table:
    """Without `timeouts` or `next_observations`, episodes are cut at the time `limit`."""
    if VERSION_KEY in columns:
        version = np.asarray(columns[VERSION_KEY][0:1]).item()
        storage.check_version(Path("it"), version, FORMAT_VERSION)
    names = [field_name("observations", entry) for entry in spec.observations]
    if not (length := (*_need(columns, "actions").shape, 0)[0]):
        raise UsageError("actions is empty. Give at least one episode.")
    for name, entry in zip(names, spec.observations, strict=True):
        check_column(name, _need(columns, name), length, entry.space.shape, entry.space)
    check_room(spec, length)
    rewards = _need(columns, "rewards") if needs.rewards else None
    ends, terminal, has_next = _endings(columns, spec, needs, length, limit)

    # Where a cut episode's final observation is unknown, its last row takes that part. Otherwise
    # a row is added, which repeats the last observation if nothing will read it.
    extended = ends & (terminal | has_next | (not needs.transitions))
    rows = np.arange(length, dtype=np.int32) + np.cumsum(extended, dtype=np.int32) - extended
    table, place = Table(spec, length + int(extended.sum())), _placer(ends)
    table.last[(rows + extended)[ends]] = True
    table.terminal[rows[terminal] + 1] = True
    for index, (name, entry) in enumerate(zip(names, spec.observations, strict=True)):
        table.put_observations(index, name, columns[name], rows, place)
        if has_next:
            name, finals = field_name("next_observations", entry), np.where(ends, rows + 1, -1)
            table.put_observations(index, name, columns[name], finals, place)
        else:
            table.observations[index][rows[extended] + 1] = table.observations[index][
                rows[extended]
            ]
    table.put_actions(columns["actions"], rows, place)
    if rewards is not None:
        table.put_rewards(rewards, np.where(ends & ~extended, -1, rows + 1), place, above)
    masks = [name for name in (f"observations/{MASK_KEY}", f"infos/{MASK_KEY}") if name in columns]
    if spec.masked and masks:
        table.put_masks(masks[0], columns[masks[0]], rows, place)
    return table
