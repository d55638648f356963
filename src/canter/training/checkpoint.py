"""One seed's checkpoint, and the one before it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from canter import storage
from canter.errors import UsageError
from canter.training.directory import POLICY

KIND, FORMAT_VERSION = "checkpoint", 1
LATEST, PREVIOUS = "checkpoint.safetensors", "checkpoint.previous.safetensors"


class Checkpoint(NamedTuple):
    config: dict[str, Any]
    spec: dict[str, Any]
    ledger: dict[str, Any]
    log_sizes: dict[str, int]
    state: dict[str, np.ndarray]
    envs: dict[str, np.ndarray]


_ARRAYS = ("state", "envs")


def write_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    header = checkpoint._asdict()
    arrays = {f"{part}/{name}": x for part in _ARRAYS for name, x in header.pop(part).items()}
    data = storage.encode(KIND, FORMAT_VERSION, header, arrays)
    storage.write_whole(folder / LATEST, data, keep_as=folder / PREVIOUS)


def read_checkpoint(folder: Path, say: Callable[[str], None]) -> Checkpoint | None:
    """The newest one that opens, or None if the seed has not begun."""
    paths = [path for path in (folder / LATEST, folder / PREVIOUS) if path.exists()]
    if not paths and (folder / POLICY).exists():
        raise UsageError(
            f"{folder} has a policy but no {LATEST}, so it cannot continue. "
            "Restore that file, or start a new run."
        )
    if len(paths) == 2:
        try:
            return _read(paths[0])
        except storage.Damaged:
            earlier = _read(paths[1])
            say(f"{paths[0]} is damaged, so the checkpoint before it is used.")
            # Otherwise the next save would put the damaged file in the good one's place.
            paths[0].replace(paths[0].with_suffix(".damaged"))
            return earlier
    return _read(paths[0]) if paths else None


def _read(path: Path) -> Checkpoint:
    header, arrays = storage.read(path, KIND, FORMAT_VERSION)
    for part in _ARRAYS:
        prefix = f"{part}/"
        header[part] = {
            k.removeprefix(prefix): x for k, x in arrays.items() if k.startswith(prefix)
        }
    return Checkpoint(**{name: header[name] for name in Checkpoint._fields})
