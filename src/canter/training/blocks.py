"""A checkpoint's large arrays, such as replay, as files of a few megabytes named by their hash.

A save writes only the blocks that have changed, straight from the array's own memory. The latest
checkpoint and the one before it share the rest.
"""

import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import xxhash

from canter import storage

FOLDER = "blocks"
LARGE_BYTES, BLOCK_BYTES = 2**24, 2**22


@functools.partial(jax.jit, donate_argnums=0)
def _place(array: jax.Array, block: jax.Array, start: int) -> jax.Array:
    return jax.lax.dynamic_update_slice_in_dim(array, block, start, 0)


@dataclass(frozen=True)
class Blocks:
    """One stored array, cut along its first axis."""

    folder: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    hashes: tuple[str, ...]

    @classmethod
    def write(cls, folder: Path, array: np.ndarray) -> Self:
        folder.mkdir(exist_ok=True)
        rows, hashes = max(1, BLOCK_BYTES // array[0].nbytes), []
        for start in range(0, len(array), rows):
            data = np.ascontiguousarray(array[start : start + rows]).data.cast("B")
            hashes.append(xxhash.xxh3_128_hexdigest(data))
            if not (folder / hashes[-1]).exists():
                storage.write_whole(folder / hashes[-1], data)
        return cls(folder, array.shape, array.dtype, tuple(hashes))

    def to_json(self) -> dict[str, Any]:
        return {"shape": self.shape, "dtype": self.dtype.name, "hashes": self.hashes}

    @classmethod
    def from_json(cls, folder: Path, data: dict[str, Any]) -> Self:
        hashes = tuple(re.sub("[^0-9a-f]", "", name) for name in data["hashes"])  # Never a path.
        return cls(folder, tuple(data["shape"]), np.dtype(data["dtype"]), hashes)

    def _read(self) -> Iterator[np.ndarray]:
        for name in self.hashes:
            path = self.folder / name
            data = path.read_bytes() if path.is_file() else b""
            if xxhash.xxh3_128_hexdigest(data) != name:
                path.unlink(missing_ok=True)  # Or a later save would count it as written.
                raise storage.Damaged(
                    f"{path}, a part of the checkpoint, is missing or damaged. "
                    "Copy the run's whole folder again from where it was made."
                )
            yield np.frombuffer(data, self.dtype).reshape(-1, *self.shape[1:])

    def verify(self) -> None:
        for _ in self._read():
            pass

    def load(self) -> jax.Array:
        """Fills the array in place, so that it is never in memory twice."""
        array, start = jnp.zeros(self.shape, self.dtype), 0
        for block in self._read():
            array = _place(array, block, start).block_until_ready()
            start += len(block)
        return array


def remove_others(folder: Path, kept: Iterable[Blocks]) -> None:
    names = {name for blocks in kept for name in blocks.hashes}
    for path in folder.glob("*"):
        if path.name not in names:
            path.unlink()
