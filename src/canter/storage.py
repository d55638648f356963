"""Files of arrays with a JSON header, written whole or not at all. Reading runs no code."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from canter.errors import UsageError

PARTIAL = ".partial"


class Damaged(UsageError):
    """A file that is cut short or is of another kind."""


def write_whole(path: Path, data: bytes | memoryview, *, keep_as: Path | None = None) -> None:
    """Replaces `path` atomically. What it held moves to `keep_as`, if that is given."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if keep_as and path.exists():
            path.replace(keep_as)
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None


def encode(kind: str, version: int, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> bytes:
    text = json.dumps({"kind": kind, "format_version": version, **header})
    plain = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(plain, metadata={"canter": text})


def read(
    path: Path, kind: str, version: int, with_arrays: bool = True
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and arrays of a file that holds what `encode` made."""
    if not path.is_file():
        raise UsageError(f"There is no {kind} at {path}. Check the path.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {}).get("canter", "{}"))
            if not isinstance(header, dict) or header.get("kind") != kind:
                raise ValueError("its header is of another kind of file")
            names = file.keys() if with_arrays else []
            arrays = {name: file.get_tensor(name) for name in names}
    except (safetensors.SafetensorError, ValueError, TypeError) as error:
        raise Damaged(
            f"{path} is damaged, or is not a Canter {kind} ({error}). "
            "Check the path, or copy the file again from where it was made."
        ) from None
    check_version(path, header.get("format_version"), version)
    return header, arrays


def check_version(path: Path, found: object, supported: int) -> None:
    if found != supported:
        raise UsageError(
            f"{path} has format version {found}, and this Canter reads version {supported}. "
            "Upgrade Canter."
        )


def leaf_name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def to_arrays(tree: Any) -> dict[str, np.ndarray]:
    """A pytree's leaves, named by their paths."""
    return {
        leaf_name(path): np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def from_arrays[Tree](like: Tree, arrays: Mapping[str, Any], source: Path) -> Tree:
    """A pytree shaped as `like`, with the leaves that `to_arrays` named."""

    def leaf(path: jax.tree_util.KeyPath, wanted: Any) -> Any:
        found: Any = arrays.get(leaf_name(path))
        if found is not None and is_key(wanted):
            found = jax.random.wrap_key_data(found)
        if found is None or (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
            raise UsageError(
                f"{source} does not fit its own settings: {leaf_name(path)} should be "
                f"{wanted.dtype}{list(wanted.shape)}. If the agent, its encoder or the "
                "environment has changed since it was saved, change it back; otherwise the file "
                "is damaged."
            )
        return found

    return jax.tree.map_with_path(leaf, like)
