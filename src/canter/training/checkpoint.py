"""One seed's checkpoint, and the one before it."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from canter import storage
from canter.errors import UsageError
from canter.training import blocks
from canter.training.blocks import Blocks
from canter.training.directory import POLICY

KIND, FORMAT_VERSION = "checkpoint", 1
LATEST, PREVIOUS = "checkpoint.safetensors", "checkpoint.previous.safetensors"


class Checkpoint(NamedTuple):
    config: dict[str, Any]
    spec: dict[str, Any]
    ledger: dict[str, Any]
    log_sizes: dict[str, int]
    state: dict[str, Any]  # When read, a large array is left on the disk as `Blocks`.
    envs: dict[str, Any]


_ARRAYS = ("state", "envs")


def write_checkpoint(folder: Path, checkpoint: Checkpoint) -> float:
    """Returns the seconds that its large arrays took."""
    started = time.perf_counter()
    large = {
        name: Blocks.write(folder / blocks.FOLDER, array)
        for name, array in checkpoint.state.items()
        if array.nbytes >= blocks.LARGE_BYTES
    }
    seconds = time.perf_counter() - started if large else 0.0
    small = {name: array for name, array in checkpoint.state.items() if name not in large}
    header = checkpoint._replace(state=small)._asdict()
    header["blocks"] = {name: stored.to_json() for name, stored in large.items()}
    arrays = {f"{part}/{name}": x for part in _ARRAYS for name, x in header.pop(part).items()}
    data = storage.encode(KIND, FORMAT_VERSION, header, arrays)
    storage.write_whole(folder / LATEST, data, keep_as=folder / PREVIOUS)
    kept = list(large.values())
    with contextlib.suppress(UsageError):  # There may be none before it.
        kept += _blocks(folder, _header(folder / PREVIOUS)).values()
    blocks.remove_others(folder / blocks.FOLDER, kept)
    return seconds


def read_checkpoint(folder: Path, say: Callable[[str], None]) -> Checkpoint | None:
    """The newest one that opens, or None if the seed has not begun."""
    return _newest(folder, _read, say)


def read_summary(folder: Path, say: Callable[[str], None]) -> dict[str, Any] | None:
    """The same, without its arrays."""
    return _newest(folder, _header, say)


def _newest[Read](
    folder: Path, read: Callable[[Path], Read], say: Callable[[str], None]
) -> Read | None:
    paths = [path for path in (folder / LATEST, folder / PREVIOUS) if path.exists()]
    if not paths and (folder / POLICY).exists():
        raise UsageError(
            f"{folder} has a policy but no {LATEST}, so it cannot continue. "
            "Restore that file, or start a new run."
        )
    if len(paths) == 2:
        try:
            return read(paths[0])
        except storage.Damaged:
            earlier = read(paths[1])
            say(f"{paths[0]} is damaged, so the checkpoint before it is used.")
            # Otherwise the next save would put the damaged file in the good one's place.
            paths[0].replace(paths[0].with_suffix(".damaged"))
            return earlier
    return read(paths[0]) if paths else None


def _header(path: Path) -> dict[str, Any]:
    return storage.read(path, KIND, FORMAT_VERSION, with_arrays=False)[0]


def _blocks(folder: Path, header: dict[str, Any]) -> dict[str, Blocks]:
    listed = header.get("blocks", {}).items()
    return {name: Blocks.from_json(folder / blocks.FOLDER, data) for name, data in listed}


def _read(path: Path) -> Checkpoint:
    header, arrays = storage.read(path, KIND, FORMAT_VERSION)
    for part in _ARRAYS:
        prefix = f"{part}/"
        header[part] = {
            k.removeprefix(prefix): x for k, x in arrays.items() if k.startswith(prefix)
        }
    for name, stored in _blocks(path.parent, header).items():
        stored.verify()
        header["state"][name] = stored
    return Checkpoint(**{name: header[name] for name in Checkpoint._fields})
